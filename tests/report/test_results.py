import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cl_jax.errors import UserError
from cl_jax.report.results import Results, Run


def test_saving_writes_two_files_of_which_the_json_is_strict(tmp_path, make_run, make_results):
    run = make_run(notes={"strided": np.arange(6.0).reshape(2, 3).T, "bad": np.float32("inf")})
    run.matrix[1, 2] = np.nan, np.inf
    make_results(run, config={"data": Path("digits.npz")}).save(tmp_path / "new")
    assert sorted(file.name for file in (tmp_path / "new").iterdir()) == [
        "report.html",
        "results.json",
    ]
    stored = json.loads((tmp_path / "new/results.json").read_text(), parse_constant=pytest.fail)
    assert (stored["format"], stored["config"]) == (1, {"data": "digits.npz"})
    assert stored["runs"][0]["matrix"][1][2] == [None, None]
    assert stored["runs"][0]["notes"] == {"strided": [[0, 3], [1, 4], [2, 5]], "bad": None}
    loaded = Results.load(tmp_path / "new")["naive"]
    assert loaded.diverged_seeds == [1]
    np.testing.assert_array_equal(loaded.matrix[[0, 2]], run.matrix[[0, 2]])


def test_a_run_survives_the_standard_json_module(make_run):
    run = make_run("ewc", {"ewc.strength": np.float32(0.5)}, examples_seen=np.array([3, 4]))
    again = Run.from_json(json.loads(json.dumps(run.to_json(), allow_nan=False)))
    assert (again.settings, again.extras) == ({"ewc.strength": 0.5}, {"examples_seen": [3, 4]})
    np.testing.assert_array_equal(again.matrix, run.matrix)


def test_format_1_opens_and_loses_nothing(stored_file):
    results = Results.load(stored_file)
    assert results.interval("naive", "forgetting").mean == pytest.approx(0.635)
    assert json.loads(results.to_json_bytes()) == json.loads(stored_file.read_bytes())


def test_a_file_with_only_the_required_keys_and_a_byte_order_mark_opens(tmp_path, make_run):
    stored = {"format": 1, "metric": "mse", "tasks": ["A", "B"], "runs": [make_run().to_json()]}
    (tmp_path / "results.json").write_text(json.dumps(stored), encoding="utf-8-sig")
    assert Results.load(tmp_path).labels == ["naive"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[]", "is not a results file"),
        (lambda text: text.replace('"format":1', '"format":2'), "format 2.*Upgrade"),
        (lambda text: text.replace('"seeds"', '"sedes"'), "lacks 'seeds'"),
        (lambda text: text.replace('"tasks":["A",', '"tasks":['), "matrix of run 'naive'"),
        (lambda text: text.replace('"accuracy"', '"acuracy"'), "Did you mean 'accuracy'"),
        (lambda text: text.replace('"actual"', '"other"'), "interference' lacks 'actual'"),
        (lambda text: text.replace('"Bars"', '"Pie"'), "Unknown kind of block 'Pie'"),
        (lambda text: text.replace("iVBOR", "AAAAA"), "not a valid PNG"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(tmp_path, stored_file, change, message):
    compact = json.dumps(json.loads(stored_file.read_bytes()), separators=(",", ":"))
    (tmp_path / "results.json").write_text(change(compact))
    with pytest.raises(UserError, match=message):
        Results.load(tmp_path)


def test_a_folder_without_results_is_named(tmp_path):
    with pytest.raises(UserError, match="Cannot read .*results.json: No such file"):
        Results.load(tmp_path)


def test_a_full_disk_leaves_the_old_files(tmp_path, make_run, make_results, monkeypatch):
    make_results(make_run()).save(tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        make_results(make_run("ewc")).save(tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_labels_hold_only_the_settings_that_tell_namesakes_apart(make_run, make_results):
    results = make_results(
        make_run("replay", {"replay.capacity": 500}),
        *(make_run("ewc", {"ewc.strength": s, "ewc.fisher": "exact"}) for s in (0.1, 100.0)),
        make_run("twin"),
        make_run("twin"),
    )
    assert results.labels == [
        *("replay", "ewc (strength=0.1)", "ewc (strength=100)", "twin", "twin #2")
    ]
    assert results["ewc (strength=100)"] is results.runs[2]
    with pytest.raises(UserError, match=r"Several runs are named 'ewc'.*strength=0\.1"):
        results["ewc"]
    results.runs[1].extras["chosen"] = True
    assert results["ewc"] is results.runs[1]
    with pytest.raises(UserError, match="Did you mean 'replay'"):
        results["repaly"]
    with pytest.raises(UserError, match="Did you mean 'forgetting'"):
        results.interval("replay", "forgeting")


def test_the_terminal_names_a_diverged_seed_and_leaves_it_out(make_run, make_results):
    broken = make_run(seeds=[5, 6, 7])
    broken.matrix[1, 1, 0] = np.nan
    text = str(make_results(broken))
    assert "naive: 1 of 3 seeds diverged" in text and "(seed 6)" in text
    clean = str(make_results(make_run(seeds=[5, 7])))
    assert text.splitlines()[2].split()[4:] == clean.splitlines()[2].split()[2:]


@pytest.mark.parametrize(
    ("metric", "ending"),
    [("accuracy", "+20.00 ± 0.00 better"), ("bits_per_char", "+0.200 ± 0.000 worse")],
)
def test_differences_are_from_naive_and_judged_by_the_metric(
    make_run, make_results, metric, ending
):
    results = make_results(make_run("ewc", level=0.7), make_run(), metric=metric)
    row = str(results).partition("Paired difference from naive\n")[2].splitlines()[2]
    assert " ".join(row.split()).endswith(ending)
    assert results.difference("ewc", "naive").mean == pytest.approx(0.2)


def test_without_naive_differences_are_from_the_first_strategy(make_run, make_results):
    sweep = [make_run("ewc", {"s": s}, chosen=s == 2) for s in (1, 2)]
    assert "difference from replay\n" in str(make_results(make_run("replay"), *sweep))
    assert "difference from ewc (s=2)\n" in str(make_results(*sweep, make_run("replay")))


def test_saving_imports_no_heavy_library(tmp_path, stored_file):
    program = (
        "import sys, cl_jax; sys.modules.pop('jax', None);"  # the package itself sets JAX up
        "from cl_jax.report.results import Results;"
        "Results.load(sys.argv[1]).save(sys.argv[2]);"
        "print([m for m in ('jax', 'pandas', 'matplotlib', 'scipy.stats') if m in sys.modules])"
    )
    command = [sys.executable, "-c", program, stored_file, tmp_path]
    assert subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True) == "[]\n"
