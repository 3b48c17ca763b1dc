import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from absl import flags
from absl.testing import flagsaver

from cl_jax.errors import UserError
from cl_jax.report.results import Results
from launch import command, ngram
from n_gram.presets import BOOKS

ROOT = Path(__file__).parents[2]
SMALL = ["order=3", "memory_bytes=60000"]


def made_up(letters, seed, words):
    random = np.random.default_rng(seed)
    vocabulary = ["".join(random.choice(list(letters), 5)) for _ in range(150)]
    return "\n".join(map(" ".join, random.choice(vocabulary, (words // 10, 10))))


@pytest.fixture
def texts(tmp_path):
    contents = {"a.txt": made_up("abcdéè", 0, 900), "<b>.txt": made_up("жзий你好", 1, 900)}
    for name, content in contents.items():
        (tmp_path / name).write_text(content, "utf-8")
    return [str(tmp_path / name) for name in contents]


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "start_jax", lambda: None)
    flags.FLAGS.mark_as_parsed()

    def launch(out="out", **values):
        with flagsaver.flagsaver(out=str(tmp_path / out), **values):
            ngram.main()
        return None if values.get("list") else Results.load(tmp_path / out)

    return launch


def test_own_texts_give_results_and_a_report(launch, texts, tmp_path, capsys):
    results = launch(texts=texts, strategy=["flat", "dual"], seeds=2, set=SMALL)
    assert (results.metric, results.tasks) == ("bits_per_char", ["a.txt", "<b>.txt"])
    flat, dual = results["flat"], results["dual"]
    assert dual.settings["smoothing"] == "kneser_ney"
    assert dual.memory_bytes <= 60_000
    assert (dual.matrix[:, 0] > 8).all() and (dual.matrix[:, 1, 0] < 3).all()
    assert (flat.matrix[:, 2, 0] > dual.matrix[:, 2, 0]).all()
    rise = flat.matrix[:, 2, 0] - flat.matrix[:, 1, 0]
    np.testing.assert_allclose(flat.extras["total_forgetting"], rise)
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "is 21x" in page and "&lt;b&gt;.txt" in page and "<b>.txt" not in page
    assert "total forgetting" in capsys.readouterr().out


def test_a_sweep_varies_only_the_policies_that_it_names(launch, texts):
    sweep = ["dual.vigilance=0,0.5"]
    results = launch(texts=texts, strategy=["flat", "dual"], set=SMALL, sweep=sweep)
    assert results.labels == ["flat", "dual (vigilance=0)", "dual (vigilance=0.5)"]
    assert not np.array_equal(results.runs[1].matrix, results.runs[2].matrix)


def test_books_are_read_from_the_data_folder_with_the_studies(launch, tmp_path):
    (tmp_path / "text").mkdir()
    for seed, (name, _) in enumerate(BOOKS.values()):
        (tmp_path / "text" / name).write_text(made_up("ABCdefgh", seed, 30_000))
    options = {"strategy": ["dual"], "studies": ["ablation", "capacity"], "set": ["order=3"]}
    options["set"] += ["memory_bytes=9000"]
    results = launch(preset="books", data_dir=str(tmp_path), seeds=1, **options)
    assert (results.tasks, results["dual"].steps) == (list(BOOKS), 450_000)
    np.testing.assert_allclose(results["dual"].matrix[0, 0], np.log2(27), rtol=1e-5)
    sections = {section.title: section.blocks for section in results.sections}
    rows = {label: list(map(float, cells)) for label, *cells in sections["Ablation"][0].rows}
    assert rows["dual"][2] == pytest.approx(results.interval("dual").mean, abs=1e-3)
    assert len(rows) == 11 and rows["dual"] != rows["dual_full"] != rows["dual_full - two speeds"]
    (line,) = sections["Quality against capacity"][0].series
    assert line.y[0] == pytest.approx(results.interval("dual").mean)
    assert len(line.x) == 3 and line.y[-1] < line.y[0]


def test_the_default_needs_no_files(launch):
    results = launch(strategy=["dual"], seeds=1, set=SMALL)
    assert len(results.tasks) == 3
    assert results.interval("dual", "diagonal").mean < 6


def test_list(launch, capsys):
    launch(list=True, preset="books")
    listed = capsys.readouterr().out
    assert all(word in listed for word in ("one_book", "dual.vigilance", "alphabet=letters"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"strategy": ["duel"]}, "Did you mean 'dual'"),
        ({"preset": "book"}, "Did you mean 'books'"),
        ({"preset": "books", "texts": ["a.txt"]}, "either"),
        ({"texts": ["nowhere.txt"]}, "Cannot read nowhere.txt"),
        ({"texts": []}, "needs 1 to 200 texts"),
        ({"set": ["order=40"]}, "from 1 to 16"),
        ({"set": ["salience.birth=1"]}, "leaves out salience"),
        ({"set": ["order=3"], "sweep": ["order=2,4"]}, "both --set and --sweep"),
        ({"encoding": "cp1252"}, "--texts, which is not given"),
        ({"distributed": True}, "one process"),
    ],
)
def test_mistakes_are_named(launch, values, message):
    with pytest.raises(UserError, match=message):
        launch(**values)


def test_a_short_or_undecodable_text_is_named_and_leaves_the_folder_free(launch, texts):
    options = {"texts": texts, "strategy": ["flat"], "set": SMALL}
    Path(texts[0]).write_text("Too short.")
    with pytest.raises(UserError, match="a.txt is too short"):
        launch(**options)
    Path(texts[0]).write_text("café " * 99, "cp1252")
    with pytest.raises(UserError, match="a.txt is not utf-8"):
        launch(**options)
    assert launch(**options | {"texts": texts[:1]}, encoding="cp1252").tasks == ["a.txt"]


def test_help_does_not_import_jax():
    arguments = [sys.executable, "-X", "importtime", "-m", "launch.ngram", "--help"]
    done = subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True)
    assert "--texts" in done.stdout and "--strategy" in done.stdout
    assert " jax" not in done.stderr


# The script, but one seed stalls at a step, and it dies once a checkpoint holds that seed's table
# and the finished seeds before it.
KILLED = """
import os, signal, time, numpy
from cl_jax.training.checkpoint import Checkpoints
from launch import ngram
from n_gram import experiment, table, trial

seed = numpy.uint32([{finished}])
save, advance = Checkpoints.save, trial.Trial.advance
def save_and_die(self, arrays, finished):
    save(self, arrays, finished)
    if arrays.get("{finished}/steps", 0) > {step} and len(finished) >= {finished}:
        os.kill(os.getpid(), signal.SIGKILL)
def stalling(self):
    for ends_task in advance(self):
        yield ends_task
        if self.learners.steps > {step} and self.learners.salt[0] == table.scramble(seed + 1):
            time.sleep(100)
Checkpoints.save, Checkpoints.due = save_and_die, lambda *_, **__: True
trial.Trial.advance = stalling
devices = experiment._devices
experiment._devices = lambda configs: devices(configs)[:1]
experiment.SNAPSHOT_SECONDS, experiment.WATCH_SECONDS = 0, 0.05
ngram.run()
"""


def test_a_killed_run_resumes_with_the_same_results(launch, texts, tmp_path, monkeypatch):
    arguments = [f"--texts={','.join(texts)}", "--strategy=dual", "--seeds=2"]
    arguments += [f"--out={tmp_path / 'killed'}", *(f"--set={setting}" for setting in SMALL)]
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path / "compiled"))
    for finished, step in [(0, 2000), (1, 9000)]:
        script = KILLED.format(finished=finished, step=step)
        done = subprocess.run([sys.executable, "-c", script, *arguments], cwd=ROOT, timeout=120)
        assert done.returncode == -signal.SIGKILL
    assert list((tmp_path / "killed" / "checkpoints").iterdir())

    def runs(out):
        launch(out, texts=texts, strategy=["dual"], seeds=2, set=SMALL)
        stored = json.loads((tmp_path / out / "results.json").read_bytes())
        return [run | {"seconds": None} for run in stored["runs"]]

    assert runs("killed") == runs("whole")
