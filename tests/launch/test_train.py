import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from absl import flags
from absl.testing import flagsaver

from cl_jax.errors import UserError
from cl_jax.learner import Learner
from cl_jax.report.results import Results
from launch import train
from launch.presets import PRESETS
from launch.train_experiment import plan

ROOT = Path(__file__).parents[2]
QUICK = ["--set=steps=20", "--set=model.hidden=8", "--seeds=3"]
pytestmark = pytest.mark.usefixtures("hasty")


@pytest.fixture
def command(tmp_path):
    """Calls the real main with these flags."""

    def call(*arguments):
        with flagsaver.flagsaver():
            flags.FLAGS(["cl-train", f"--out={tmp_path / 'out'}", *arguments])
            train.main()
        return tmp_path / "out"

    return call


def test_it_writes_results_and_keeps_them(command, capsys, compiled):
    arguments = [*QUICK, "--strategy=naive,replay+ewc", "--set=ewc.strength=2", "--first_seed=5"]
    out = command(*arguments)
    text = (out / "results.json").read_text()
    stored = json.loads(text)
    naive, chained = stored["runs"]
    assert (stored["format"], stored["metric"], len(stored["tasks"])) == (1, "accuracy", 5)
    assert (chained["name"], chained["seeds"]) == ("replay+ewc", [5, 6, 7])
    assert chained["settings"]["ewc.strength"] == 2
    assert np.shape(naive["matrix"]) == (3, 6, 5)
    assert (naive["steps"], naive["memory_bytes"]) == (100, 0)
    assert naive["parameters"] == 144 * 8 + 8 + 8 * 10 + 10
    assert chained["memory_bytes"] == 500 * (144 + 8) + 4 + 2 * 4 * naive["parameters"]
    assert set(naive["seconds"]) == {"compile", "train", "evaluate"}
    assert "replay+ewc" in capsys.readouterr().out
    assert "<svg" in (out / "report.html").read_text()

    compiled.clear()
    command(*arguments)
    with pytest.raises(UserError, match="another experiment, which differs in: .*seeds"):
        command(*arguments, "--seeds=2")
    assert json.loads((out / "results.json").read_text()) == stored
    assert not compiled


def test_a_sweep_is_chosen_on_validation_data(command):
    with pytest.warns(UserWarning, match="learning_rate .* at the edge"):
        out = command(*QUICK, "--strategy=naive", "--sweep=learning_rate=0,0.02", "--scenario=task")
    results = Results.load(out)
    assert results.labels == ["naive (learning_rate=0)", "naive (learning_rate=0.02)"]
    assert results["naive"].settings == {"learning_rate": 0.02}


def test_each_run_keeps_its_own_learner_and_the_analysis_can_be_left_out(command):
    arguments = ["--tasks=2", "--scenario=task", "--set=sensitivity=false"]
    out = command(*QUICK, *arguments, "--strategy=naive,progressive")
    assert "sensitivity" not in Results.load(out)["progressive"].extras
    saved = [Learner.load(out / "learners" / position).strategy.name for position in "01"]
    assert saved == ["naive", "progressive"]


def test_a_strategy_that_takes_no_steps_has_no_transfer_score(command):
    sizes = ["--set=class_density.clusters=1", "--set=class_density.rank=1"]
    arguments = ["--tasks=2", "--scenario=task", "--strategy=separate,class_density", *sizes]
    results = Results.load(command(*QUICK, *arguments))
    assert ["transfer" in run.extras for run in results.runs] == [True, False]


def test_a_model_and_a_strategy_by_import_path(command, tmp_path, monkeypatch):
    source = """
import cl_jax as cl, flax.linen as nn
class Net(nn.Module):
    width: int = 3
    @nn.compact
    def __call__(self, x):
        return nn.Dense(10)(nn.Dense(self.width)(x.reshape(len(x), -1)))
class Lazy(cl.Strategy):
    effort: float = 1.0
    def emphasis(self, ctx, memory):
        return self.effort
"""
    (tmp_path / "own_code.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    arguments = ["--model=own_code:Net", "--strategy=own_code.py:Lazy", "--set=lazy.effort=0"]
    arguments += ["--set=model.width=2", "--set=steps=3"]
    run = Results.load(command(*arguments))["lazy"]
    assert run.parameters == 144 * 2 + 2 + 30
    np.testing.assert_array_equal(run.matrix[:, 0], run.matrix[:, -1])
    (tmp_path / "own_code.py").write_text(source + "# changed")
    with pytest.raises(UserError, match="differs in: own_code"):
        command(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--strategy=replya"], "Did you mean 'replay'"),
        (["--preset=online_splt"], "Did you mean 'online_split'"),
        (["--set=ewc.strenght=1"], "Did you mean 'ewc.strength'"),
        (["--scenario=klass"], "Did you mean 'class'"),
        (["--model=cn"], "Did you mean 'cnn'"),
        (["--set=ewc.strength=-1"], "ewc.strength must be a number of 0 or more"),
        (["--set=batch_size=1.5"], "batch_size must be a whole number"),
        (["--set=si.strength=1"], "no run has 'si'"),
        (["--set=momentum=0.9"], "a setting of sgd"),
        (["--sweep=tasks=2,5"], "cannot be swept"),
        (["--strategy=naive,xdg"], "'xdg' cannot serve the class scenario"),
        (["--tasks=11"], "10 classes cannot be split into 11 tasks"),
        (["--strategy=no_such_module:Thing"], "Cannot import"),
        (["--label_column=y"], "--data, which is not given"),
    ],
)
def test_a_mistake_is_named_before_anything_compiles(command, compiled, arguments, message):
    with pytest.raises(UserError, match=message):
        command(*arguments)
    assert not compiled


@pytest.mark.parametrize("name", PRESETS)
def test_every_setting_of_a_preset_exists(name):
    from launch import builders, choices
    from launch.presets import DEFAULTS

    preset = PRESETS[name]
    settings, runs = plan(preset, preset.strategies)
    known = {*DEFAULTS, *choices.strategy_defaults(), *builders.model_defaults(settings["model"])}
    assert {key for own in (preset.settings, *preset.by_strategy.values()) for key in own} <= known
    for run in runs:
        run.strategy.check(settings["scenario"], "classification")


def test_a_flag_beats_the_presets_own_choice():
    def rates(*sets):
        runs = plan(PRESETS["online_split"], ["naive", "replay+ewc"], sets)[1]
        return [run.settings["learning_rate"] for run in runs]

    assert rates() == [0.03, 0.1]
    assert rates("learning_rate=0.5") == [0.5, 0.5]


def start(*arguments):
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    command = [sys.executable, *arguments]
    return subprocess.Popen(command, cwd=ROOT, env=env, stderr=subprocess.PIPE, text=True)


def test_a_mistake_ends_without_a_traceback():
    process = start("-m", "launch.train", "--strategy=replya")
    error = process.communicate(timeout=300)[1]
    assert process.returncode == 1
    assert "Error: Unknown strategy 'replya'" in error and "Traceback" not in error


def test_a_repeated_command_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(cache := tmp_path / "cache"))
    arguments = [*QUICK, "--strategy=separate", "--tasks=2", "--scenario=task"]
    programs = []
    for hash_seed in "12":  # Sets then differ in order.
        monkeypatch.setenv("PYTHONHASHSEED", hash_seed)
        process = start("-m", "launch.train", *arguments, f"--out={tmp_path / hash_seed}")
        error = process.communicate(timeout=300)[1]
        assert process.returncode == 0, error
        programs.append(set(cache.iterdir()))
    assert programs[0] and programs[0] == programs[1]


def test_two_processes_equal_one_and_survive_a_death(command, tmp_path):
    # Every task boundary is saved, and the second process dies at the fourth.
    doomed = """
import itertools, os, sys
from cl_jax.training.checkpoint import Checkpoints
from launch import train
calls, dies = itertools.count(), sys.argv.pop() == "dies"
def due(self, boundary):
    return os._exit(9) if dies and boundary and next(calls) == 3 else boundary
Checkpoints.due = due
train.run()
"""
    arguments = [*QUICK, "--strategy=replay"]

    def pair(fate):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            address = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
        shared = ["-c", doomed, *arguments, address, "--processes=2", f"--out={tmp_path / 'two'}"]
        processes = [
            start(*shared, "--process_id=0", "lives"),
            start(*shared, "--process_id=1", fate),
        ]
        try:
            errors = [process.communicate(timeout=600)[1] for process in processes]
        finally:
            for process in processes:
                process.kill()
        return [process.returncode for process in processes], errors

    statuses, errors = pair("dies")
    assert statuses == [1, 9], errors
    assert "The same command resumes" in errors[0]
    assert any((tmp_path / "two" / "checkpoints").rglob("manifest.ocdbt"))
    statuses, errors = pair("lives")
    assert statuses == [0, 0], errors
    alone = Results.load(command(*arguments))["replay"]
    np.testing.assert_allclose(
        Results.load(tmp_path / "two")["replay"].matrix, alone.matrix, atol=0.011
    )
