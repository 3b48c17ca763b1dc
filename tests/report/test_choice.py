import numpy as np
import pytest

from cl_jax.report.choice import mark_best


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("metric", "sign"), [("accuracy", 1), ("mse", -1)])
def test_the_best_finite_validation_score_of_each_name_is_chosen(make_run, metric, sign):
    scores = np.nan, 0.2, 0.9, 0.4, np.inf
    sweep = [
        make_run("ewc", {"strength": at, "hidden": [100, 100]}, validation=sign * score)
        for at, score in enumerate(scores)
    ]
    alone = make_run()
    mark_best([alone, *sweep], metric)
    assert [run.extras["chosen"] for run in sweep] == [False, False, True, False, False]
    assert "chosen" not in alone.extras


def test_a_choice_at_the_edge_of_the_grid_is_reported(make_run):
    sweep = [make_run("ewc", {"strength": s}, validation=s) for s in (1.0, 10.0, 100.0)]
    with pytest.warns(match="best strength for 'ewc', 100, is at the edge"):
        mark_best(sweep, "accuracy")
