"""What must hold for every registered strategy, under AdamW with BatchNorm and dropout."""

import dataclasses
import functools
import inspect

import jax
import numpy as np
import optax
import pytest

import cl_jax as cl
from cl_jax.context import Clock
from cl_jax.data.batches import Examples, Picks, TaskData
from cl_jax.data.dataset import Dataset
from cl_jax.strategies.registry import STRATEGIES
from cl_jax.training import step
from cl_jax.training.checkpoint import Checkpoints
from cl_jax.training.loop import Member, state_shapes
from cl_jax.training.schedule import Schedule
from cl_jax.training.stream_course import StreamCourse

MODEL = cl.models.MLP((12, 12), dropout=0.1, batch_norm=True)
OPTIMIZER = optax.adamw(0.02, weight_decay=0.1)
SMALL = {
    "class_density": {"clusters": 2, "rank": 2},
    "router": {"clusters": 2, "rank": 2},
    "generative_replay": {"hidden": 8, "latent": 2},
    "pathnet": {"modules": 4, "active": 2, "population": 2, "trial": 3},
    "memory_layer": {"keys": 4, "reads": 2, "updates": 4},
    "xdg": {"gated": 0.3},
}
NO_EFFECT = {
    **{name: {"strength": 0.0} for name in ("anchor", "ewc", "online_ewc", "si", "mas")},
    "slow_weights": {"rate": 1.0},
    "augment": {"probability": 0.0},
}
GROWING = {"progressive", "random_column"}
FORGETTING_THOUGH_MODULAR = {"compress"}

pytestmark = pytest.mark.usefixtures("hasty")
every_strategy = pytest.mark.parametrize("name", STRATEGIES)


def images(counts, seed):
    y = np.repeat(np.arange(6, dtype=np.int32), counts)
    shapes = np.random.default_rng(0).uniform(30, 220, (6, 4, 4, 1))
    return np.uint8(shapes[y] + np.random.default_rng(seed).uniform(-25, 25, (len(y), 4, 4, 1))), y


DATA = Dataset(*images([30, 25, 14, 18, 40, 21], 1), *images(8, 2), tuple(range(6)))


def small(name):
    strategy = STRATEGIES[name]().replace(**SMALL.get(name, {}))
    return strategy.replace(capacity=24) if hasattr(strategy, "capacity") else strategy


def scenario_of(strategy):
    return "task" if "task" in strategy.scenarios else strategy.scenarios[-1]


def run(strategy, seeds=(0, 1), **options):
    def logits(part, stage):
        return {"logits": np.stack([part.predict(DATA.x_test, task) for task in range(3)], 1)}

    stream = cl.streams.split(DATA, 3, scenario_of(strategy))
    options = {"batch_size": 8, "steps": 40, "watch": logits, **options}
    return cl.run(stream, MODEL, strategy, OPTIMIZER, seeds, **options).runs[0]


def logits_of(result):
    """[seed, stage, task, row, output]"""
    return result.extras["watched"]["logits"]


@functools.cache
def reference(name):
    return run(small(name))


@every_strategy
def test_contract(name, compiled, tmp_path, monkeypatch):
    """One test for each strategy, so that its checks share compiled programs."""
    strategy, result = small(name), reference(name)
    logits = logits_of(result)

    assert result.matrix.shape == (2, 4, 3), "stage 0 is before training"
    assert not result.diverged_seeds
    assert result.matrix[:, 1:].diagonal(axis1=1, axis2=2).mean() > 0.6, "it learns"

    if strategy.modular and name not in FORGETTING_THOUGH_MODULAR:
        for task in (0, 1):
            np.testing.assert_array_equal(logits[:, 3, task], logits[:, task + 1, task])

    if name not in GROWING:
        assert compiled.count("train") <= 3, "the first task, and two phases of the later ones"
    compiled.clear()

    swapped = run(strategy, seeds=(1, 0))
    np.testing.assert_array_equal(logits_of(swapped)[::-1], logits)
    assert not np.array_equal(logits[0], logits[1]) or name == "class_density"

    unwatched = run(strategy, watch=None, evaluations=3)
    np.testing.assert_array_equal(unwatched.matrix, result.matrix, "looking changes nothing")

    interrupt_in_second_task(strategy, tmp_path, monkeypatch)
    resumed = run(strategy, checkpoints=tmp_path, evaluations=2)
    np.testing.assert_array_equal(logits_of(resumed), logits)

    if name in NO_EFFECT:
        idle, naive = logits_of(run(strategy.replace(**NO_EFFECT[name]))), reference("naive")
        np.testing.assert_allclose(idle, logits_of(naive), atol=0.02, rtol=1e-3)
        assert np.abs(logits - idle).max() > 0.1
    else:
        assert set(compiled) <= {"init_state"}, "only a resumed part starts in a new shape"


def interrupt_in_second_task(strategy, folder, monkeypatch):
    """Saves once, within the second task if that takes steps, and then stops."""
    from cl_jax.training.sweep import Sweep

    seen, save = {}, Sweep.save

    def keep_part(part, stage):
        seen["part"] = part
        return {"logits": np.stack([part.predict(DATA.x_test, task) for task in range(3)], 1)}

    def due(self, boundary):
        return seen["part"].clock.task == 2 or (seen["part"].clock.task == 1 and not boundary)

    def save_and_stop(self):
        save(self)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "due", due)
        patch.setattr(Sweep, "save", save_and_stop)
        run(strategy, checkpoints=folder, watch=keep_part, evaluations=2)


def regression():
    x, y, task = np.ones((6, 4, 4, 1), np.float32), np.ones((6, 2), np.float32), np.arange(6) // 3
    return Dataset(x, y, x, y, None, task, task, ("a", "b"))


@every_strategy
@pytest.mark.parametrize("work", ["class", "regression"])
def test_it_traces_or_refuses_plainly(name, work):
    classes = work == "class"
    stream = cl.streams.split(DATA, 2) if classes else cl.streams.given(regression(), "domain")
    course, strategy = StreamCourse(stream, cl.models.MLP((5,)), Schedule(4)), small(name)
    objective = "classification" if classes else "regression"
    if stream.scenario not in strategy.scenarios or objective not in (
        strategy.objectives or [objective]
    ):
        with pytest.raises(cl.UserError, match=f"'{name}' cannot serve"):
            course.prepare(strategy)
        return
    member = Member(0, course.prepare(strategy), cl.optimizer("sgd", learning_rate=0.1))
    setup = course.setup(member, 1, len(member.strategy.phases(1)) - 1)

    def whole(setup, state, examples):
        data = TaskData(examples, Picks(*jax.numpy.ones((2, 4), int), jax.numpy.ones(4)))
        state = step.train_step(setup, state, data.everything(), Clock(1, 0, 0, 1))[0]
        state = step.consolidate(setup, state, data, Clock(1, 0, 1, 1))
        return state, step.predict(setup, state, examples.x[:3], jax.numpy.zeros(3, int))

    before, dataset = state_shapes(setup), stream.dataset
    after, outputs = jax.eval_shape(
        whole, setup, before, Examples(dataset.x_train, dataset.y_train)
    )
    assert outputs.shape == (3, 6 if classes else 2)
    shapes = [jax.tree.map(lambda a: (a.shape, a.dtype), state) for state in (before, after)]
    assert shapes[0] == shapes[1]


@every_strategy
def test_it_is_documented_and_checks_its_settings(name):
    strategy = STRATEGIES[name]()
    assert inspect.getdoc(type(strategy)) != inspect.getdoc(cl.Strategy)
    for field in dataclasses.fields(strategy):
        if "range" in field.metadata:
            with pytest.raises(cl.UserError, match=f"{name}.{field.name} must be"):
                strategy.replace(**{field.name: -1}).check(scenario_of(strategy), "classification")


@pytest.mark.parametrize(
    ("links", "message"),
    [(("ewc", "ewc"), "twice"), (("packnet", "replay"), "cannot be chained with 'replay'")],
)
def test_a_chain_that_makes_no_sense_is_refused(links, message, compiled):
    with pytest.raises(cl.UserError, match=message):
        run(cl.chain(*(STRATEGIES[name]() for name in links)))
    assert not compiled
