import json

import numpy as np
import pytest
from absl import flags
from absl.testing import flagsaver

from cl_jax.errors import UserError
from cl_jax.report.results import Results
from launch import rl, rl_experiment
from launch.rl_presets import PRESETS


def command(*arguments):
    with flagsaver.flagsaver():
        flags.FLAGS(["rl", *arguments])
        rl.main()


def test_the_default_preset_learns_catch_and_reports(tmp_path, capsys):
    arguments = ["--strategy=separate", "--seeds=2", "--set=steps=512", f"--out={tmp_path}"]
    command(*arguments)
    stored = json.loads((tmp_path / "results.json").read_text())
    (run,) = stored["runs"]
    assert (stored["metric"], stored["tasks"][0]) == ("return", "Catch-bsuite")
    assert np.shape(run["transfer"]) == (2, 6)
    assert np.array(run["matrix"])[:, 1:, 0].min() > 0.9
    assert "The trained agent" in (tmp_path / "report.html").read_text()
    printed = capsys.readouterr().out
    command(*arguments)
    assert capsys.readouterr().out == printed
    with pytest.raises(UserError, match="another experiment"):
        command(*arguments, "--set=ppo.clip=0.1")


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_can_be_planned(name):
    if name == "atari":
        pytest.importorskip("ale_py")
    preset = PRESETS[name]
    runs = rl_experiment.choose(preset, list(preset.strategies), [], [])
    ((course, variants),) = rl_experiment.plan(preset, runs)
    assert len(course.names) == len(preset.games)
    assert (variants[0].name == "separate") == (len(preset.games) > 1)
    for variant in variants:
        rate = variant.optimizer.keywords["learning_rate"]
        assert rate == preset.rates.get(variant.name, rate)


def test_a_sweep_of_the_schedule_has_a_baseline_at_each_point():
    preset = PRESETS["catch_soup"]
    runs = rl_experiment.choose(preset, ["naive"], [], ["epochs=1,2", "learning_rate=0.1,0.2"])
    trials = rl_experiment.plan(preset, runs)
    assert [course.schedule.epochs for course, _ in trials] == [1, 2]
    assert all([v.name for v in own] == ["separate"] * 2 + ["naive"] * 2 for _, own in trials)


def test_a_sweep_of_sources_gives_a_source_by_target_matrix(tmp_path):
    sweep = "--sweep=source=Catch-bsuite:white,Catch-bsuite:hflip"
    short = ["--set=steps=512", "--set=first_steps=512"]
    command("--strategy=separate", "--seeds=2", sweep, *short, f"--out={tmp_path}")
    results = Results.load(tmp_path)
    matrix = results.sections[0].blocks[0]
    assert (matrix.rows, matrix.values.shape) == (["white", "hflip"], (2, 6))
    assert results.tasks[0] == "source"


def test_the_list_shows_presets_and_settings(capsys):
    command("--list", "--preset=maze")
    printed = capsys.readouterr().out
    assert all(word in printed for word in (*PRESETS, "Settings of maze", "ppo.clip=0.2", "lora"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--preset=mase"], "Did you mean 'maze'"),
        (["--games=Cartpole"], "Did you mean 'CartPole-v1'"),
        (["--games="], "1 to 64 tasks"),
        (["--games=CartPole-v1", "--branch"], "at least one"),
        (["--strategy=replay"], "current policy"),
        (["--set=learning_rate=-1"], "learning_rate must be"),
        (["--set=model.channels=8"], "one value for each convolution"),
        (["--set=model=cnn"], "module:name"),
        (["--set=model=cl_jax.rl:Agent", "--sweep=model.hidden=8,16"], "would change nothing"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(UserError, match=message):
        command(*arguments, f"--out={tmp_path / 'out'}")
    assert not (tmp_path / "out").exists()
