import jax
import numpy as np
import pytest

import cl_jax as cl
from cl_jax.context import Clock
from cl_jax.data.batches import Batch
from cl_jax.data.dataset import Dataset
from cl_jax.strategies.compress import Compress
from cl_jax.training.state import context

STRENGTHS = (0.0, 1e4)


@pytest.fixture(scope="module")
def trained():
    """Three tasks that each need other inputs, in a base too small to keep them by chance."""
    x = np.random.default_rng(0).normal(size=(1024, 12)).astype(np.float32)
    y = (x[:, 0] > x[:, 1]).astype(np.int32)
    stream = cl.streams.permuted(Dataset(x[:768], y[:768], x[768:], y[768:], (0, 1)), 3, "task")
    stages = {}

    def watch(part, stage):
        for lane, member in enumerate(part.members):
            both = part.lanes.fetch((part.setup, part.state))
            stages[member.strategy.strength, stage] = jax.tree.map(lambda a, at=lane: a[at], both)

    strategies = [Compress(strength=strength, decay=0.5) for strength in STRENGTHS]
    model, adam = cl.models.MLP((6,)), cl.optimizer("adam", learning_rate=0.02)
    return cl.run(stream, model, strategies, adam, steps=400, watch=watch), stages, x[:32]


def test_the_base_learns_each_task_and_the_penalty_keeps_the_old_ones(trained):
    results = trained[0]
    free, held = (results.metrics(run) for run in results.runs)
    assert free.diagonal > 0.95
    assert held.old > max(0.9, free.old + 0.05)
    assert results.runs[0].steps == 3 * 400


def test_only_the_heads_grow_with_the_tasks(trained):
    base, head, adapter = 12 * 6 + 6, 6 * 2 + 2, 1 + 6 * 6 + 6 + 6 * 2
    assert trained[0].runs[0].parameters == (base + 3 * head) + (base + head + adapter)


def test_each_task_adds_a_fisher_of_sum_one_to_the_decayed_importance(trained):
    for stage, total in ((1, 1.0), (2, 1.5), (3, 1.75)):
        importance = trained[1][1e4, stage][1].memory["pull"].importance
        assert sum(f.sum() for f in importance["Dense_0"].values()) == pytest.approx(total, 1e-4)
        assert not any(f.any() for f in importance["Dense_1"].values())


def test_loss_is_the_divergence_from_the_active_column_on_the_old_base_plus_the_penalty(trained):
    (setup, state), x = trained[1][1e4, 2], trained[2]
    active, pull = state.variables["params"]["added"], state.memory["pull"]
    moved = {name: array + 0.01 for name, array in pull.anchor["Dense_0"].items()}
    ctx = context(setup, state, Clock(1))
    ctx = ctx.with_params({**ctx.params, "Dense_0": moved})
    batch = Batch(x, None, np.ones(len(x), int), np.ones(len(x)), outputs=np.zeros((len(x), 2)))

    def dense(layer, h):
        return h @ layer["kernel"] + layer["bias"]

    old, own = (np.maximum(dense(one["Dense_0"], x), 0) for one in (pull.anchor, active))
    adapter = active["laterals"]["1"]
    lateral = np.maximum(adapter["alpha"] * old @ adapter["V"] + adapter["c"], 0) @ adapter["U"]
    log_p = np.asarray(jax.nn.log_softmax(dense(active["Dense_1"], own) + lateral))
    expected = np.mean(np.sum(np.exp(log_p) * (log_p - np.log(0.5)), -1)) + 1e4 / 2 * 1.5 * 0.01**2
    loss = jax.jit(lambda: setup.strategy.loss(ctx, state.memory, batch, None))()
    assert loss == pytest.approx(expected, rel=1e-3)
