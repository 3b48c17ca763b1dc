import numpy as np
import pytest

from cl_jax.errors import UserError
from cl_jax.report.results import Results
from cl_jax.report.sections import Section


def test_different_runs_sit_side_by_side(make_run, make_results):
    section = Section("Notes", "The same in both.")
    merged = Results.merge(
        [
            make_results(make_run(name), config={"command": name, "lr": 0.1}, sections=[section])
            for name in ("naive", "ewc")
        ]
    )
    assert merged.labels == ["naive", "ewc"]
    assert merged.config == {"lr": 0.1, "command": "naive; ewc"}
    assert len(merged.sections) == 1


def test_further_seeds_are_pooled_and_none_counts_twice(make_run, make_results):
    def part(seeds):
        curve = {"steps": [0], "score": [[seed] for seed in seeds]}
        run = make_run(seeds=seeds, training_curve=curve, validation=seeds[0], own=seeds)
        return make_results(run, config={"first_seed": seeds[0]})

    first = part([0, 1, 2])
    (run,) = Results.merge([first, part([2, 3, 4]), first]).runs
    assert run.seeds == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(run.matrix, make_run(seeds=run.seeds).matrix)
    assert run.extras["training_curve"]["score"].ravel().tolist() == run.seeds
    assert run.seconds == {"train": 5.0}
    assert "own" not in run.extras
    assert first.runs[0].seeds == [0, 1, 2]


def test_runs_under_different_configs_are_not_pooled(make_run, make_results):
    parts = [
        make_results(make_run(seeds=[seed]), config={"optimizer": {"lr": lr}})
        for seed, lr in enumerate([0.1, 0.2])
    ]
    assert Results.merge(parts).labels == ["naive (optimizer.lr=0.1)", "naive (optimizer.lr=0.2)"]


def test_twins_that_disagree_on_a_seed_are_both_kept(make_run, make_results):
    parts = [make_results(make_run(level=level)) for level in (0.2, 0.8)]
    assert Results.merge(parts).labels == ["naive", "naive #2"]


@pytest.mark.parametrize(("metric", "best"), [("accuracy", 10), ("mse", 1)])
def test_joined_sweeps_have_one_choice_by_validation(make_run, make_results, metric, best):
    runs = [make_run("ewc", {"s": s}, level=1 / s, validation=s / 20, chosen=True) for s in (1, 10)]
    with pytest.warns(match="edge of the grid"):
        merged = Results.merge([make_results(run, metric=metric) for run in runs])
    assert merged["ewc"].settings == {"s": best}
    assert all(run.extras["chosen"] for run in runs)


def test_other_tasks_or_another_metric_are_refused(make_run, make_results):
    first = make_results(make_run())
    with pytest.raises(UserError, match="differ in their tasks"):
        Results.merge([first, make_results(make_run(tasks=3))])
    with pytest.raises(UserError, match="differ in their metric"):
        Results.merge([first, make_results(make_run(), metric="mse")])


def test_a_baseline_is_not_told_apart_by_the_settings_of_other_runs(make_run, make_results):
    parts = [
        make_results(make_run(), make_run("ewc", {"ewc.s": s}), config={"settings": {"ewc.s": s}})
        for s in (1, 2)
    ]
    assert Results.merge(parts).labels == ["naive", "ewc (s=1)", "ewc (s=2)"]


def test_a_baseline_that_both_experiments_ran_appears_once(make_run, make_results):
    parts = [
        make_results(make_run(), make_run(name), config={"digest": name}) for name in ("ewc", "si")
    ]
    assert Results.merge(parts).labels == ["naive", "ewc", "si"]
