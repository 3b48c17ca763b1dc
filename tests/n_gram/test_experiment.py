import numpy as np
import pytest

import n_gram
from n_gram import experiment
from n_gram.text import ALPHABETS
from n_gram.trial import Trial

SETTINGS = {"alphabet": "letters", "order": 4, "memory_bytes": 12_000, "smoothing": "add_alpha"}
MEASURES = ("matrix", "running_cost", "holdings", "kept")


def register(name, letters, seed):
    random = np.random.default_rng(seed)
    vocabulary = ["".join(random.choice(list(letters), 5)) for _ in range(25)]
    return n_gram.Task(name, " ".join(random.choice(vocabulary, 500)))


TASKS = [register("A", "abcdefghi", 0), register("B", "jklmnopqr", 1), register("C", "stuvwx", 2)]


def test_an_outcome_is_what_a_model_measures():
    (outcome,) = n_gram.run(TASKS, [n_gram.configure("flat", **SETTINGS)], seeds=[4])
    model = n_gram.Model("flat", seed=4, **SETTINGS)
    parts = [task.split("letters", 4, validation=False) for task in TASKS]
    texts = [[ALPHABETS["letters"].spell(symbols).decode() for symbols in part] for part in parts]
    matrix = np.zeros((3, 3))
    for stage, (train, _) in enumerate(texts):
        cost = model.learn(train)
        assert outcome.running_cost[0, 8 * stage :][:8].mean() == pytest.approx(cost, rel=0.01)
        matrix[stage] = [model.score(test) for _, test in texts]
        assert outcome.holdings[0, 8 * stage + 7].sum() == model.contexts
    np.testing.assert_allclose(outcome.matrix[0], [[np.log2(27)] * 3, *matrix], rtol=1e-5)
    forgetting = matrix[2, 0] - matrix[0, 0] + matrix[2, 1] - matrix[1, 1]
    assert outcome.forgetting[0] == pytest.approx(forgetting)


def test_freeze_keeps_what_flat_loses():
    configs = [n_gram.configure(name, **SETTINGS) for name in ("flat", "freeze")]
    flat, freeze = n_gram.run(TASKS, configs, seeds=2)
    np.testing.assert_equal(freeze.kept, [[configs[1].sets[-1] * 16] * 3] * 2)
    assert (freeze.holdings[:, -1, 0] == freeze.holdings[:, 7, 0]).all()
    assert (flat.kept[:, -1] < flat.kept[:, 0] / 4).all()
    assert (flat.holdings[:, -1].argmax(1) == 2).all()
    assert (flat.forgetting > freeze.forgetting + 1).all()
    assert (flat.matrix[:, -1, -1] < freeze.matrix[:, -1, -1] - 1).all()


@pytest.mark.parametrize("policy", ["flat", "uncapped"])
def test_a_register_is_a_smaller_table_that_other_texts_leave_alone(policy):
    small = n_gram.configure(policy, **SETTINGS | {"memory_bytes": 60_000})
    parted = n_gram.configure(**small.settings() | {"registers": 3, "memory_bytes": 180_000})
    alone, outcome = n_gram.run(TASKS, [small, parted])
    assert outcome.matrix[0, 1, 0] == pytest.approx(alone.matrix[0, 1, 0], rel=1e-5)
    np.testing.assert_equal(outcome.kept[0], [alone.kept[0, 0]] * 3)
    assert outcome.holdings[0, -1, 0] == alone.holdings[0, 7, 0]
    assert outcome.forgetting[0] < 0.1 and outcome.final_mean[0] < 2


def test_with_room_for_everything_the_policies_are_identical():
    roomy = SETTINGS | {"memory_bytes": 10**6}
    configs = [n_gram.configure(name, **roomy) for name in ("flat", "dual")]
    flat, dual = n_gram.run(TASKS, configs)
    np.testing.assert_equal(flat.matrix, dual.matrix)


@pytest.mark.parametrize("policy", ["dual_full", "uncapped"])
def test_vmapped_lanes_equal_single_kernels(policy):
    """One lane takes the CPU hint and a batch does not, so this also tests the hint."""
    settings = SETTINGS | ({"memory_bytes": 60_000} if policy == "uncapped" else {})
    configs = [n_gram.configure(policy, **settings, horizon=5000, alpha=a) for a in (0.1, 0.5)]
    single, batched = (n_gram.run(TASKS[:2], configs, seeds=2, lanes=n) for n in (1, 4))
    assert not np.allclose(single[0].matrix, single[1].matrix)
    for one, other in zip(single, batched, strict=True):
        for measure in MEASURES:
            np.testing.assert_allclose(getattr(one, measure), getattr(other, measure), rtol=1e-5)


def test_a_run_resumes_from_any_point_with_the_same_results():
    config = n_gram.configure("random", **SETTINGS)
    (whole,) = n_gram.run(TASKS, [config])
    trial = Trial(TASKS, [config], [0], False, None)
    for state in [trial.to_arrays() for _ in trial.advance()][3::4]:
        (resumed,) = n_gram.run(TASKS, [config], resume={"0": state})
        for measure in MEASURES:
            np.testing.assert_equal(getattr(resumed, measure), getattr(whole, measure))


def test_saved_work_is_not_mistaken_for_that_of_other_lanes():
    configs, seen = [n_gram.configure("flat", **SETTINGS)], []
    (first,) = n_gram.run(TASKS, configs, [0, 1], watch=lambda state, _: seen.append(state))
    (again,) = n_gram.run(TASKS, configs, [1, 0], resume=seen[-1])
    np.testing.assert_equal(again.matrix, first.matrix[::-1])


def test_finished_work_is_not_repeated(monkeypatch):
    configs, seen = [n_gram.configure("flat", **SETTINGS)], []
    (first,) = n_gram.run(TASKS, configs, seeds=2, watch=lambda *news: seen.append(news))
    state, fraction = seen[-1]
    monkeypatch.delattr(experiment, "Trial")
    (again,) = n_gram.run(TASKS, configs, seeds=2, resume=state)
    assert fraction == 1
    np.testing.assert_equal(again.matrix, first.matrix)
