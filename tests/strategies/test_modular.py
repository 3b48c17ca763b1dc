"""Each strategy with a frozen base, against its equation worked out by hand or in NumPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax.traverse_util import flatten_dict
from jax.tree_util import Partial

from cl_jax.context import Clock
from cl_jax.data.batches import Batch, Examples, Picks, TaskData
from cl_jax.errors import UserError
from cl_jax.models import CNN, MLP
from cl_jax.models.wiring import wiring_of
from cl_jax.objectives import Categorical
from cl_jax.problem import Problem
from cl_jax.rl.ppo import PPO, Targets
from cl_jax.strategies.adapter import Adapter
from cl_jax.strategies.lora import LoRA
from cl_jax.strategies.memory_layer import HALF, MemoryLayer, look_up, most_specific
from cl_jax.strategies.packnet import PackNet, smallest
from cl_jax.strategies.pathnet import PathNet, mutate
from cl_jax.strategies.per_task import ADDED, norm_layers
from cl_jax.strategies.separate import HeadOnly, Separate
from cl_jax.strategies.widen import Widen
from cl_jax.training import step
from cl_jax.training.state import Setup, count_costs, entropy, init_state, refit, reset_optimizer

pytestmark = pytest.mark.usefixtures("exact_products")
ROWS = 6
SMALL = MLP((4, 5), 2)
NORMED = MLP((4,), 2, batch_norm=True)
start, train_step, consolidate, predict = map(
    jax.jit, (init_state, step.train_step, step.consolidate, step.predict)
)


class ActorCritic(nn.Module):
    @nn.compact
    def __call__(self, x):
        logits = nn.Dense(2, name="policy")(nn.tanh(nn.Dense(4, name="actor")(x)))
        value = nn.Dense(1, name="value")(nn.tanh(nn.Dense(4, name="critic")(x)))
        return jnp.concatenate([logits, value], -1)


class Attention(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.LayerNorm()(nn.MultiHeadAttention(2, qkv_features=6, name="attend")(x))
        return nn.Dense(2)(x.mean(1))


class Recurrent(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2, name="head")(nn.RNN(nn.GRUCell(4))(x)[:, -1])


class Skip(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(x + nn.Dense(3)(x))


def adamw():
    return optax.adamw(0.05, weight_decay=0.1)


def setup_of(strategy, model=SMALL, shape=(3,), tasks=3, labels=(0, 1), **options):
    x, y = jax.ShapeDtypeStruct(shape, np.float32), jax.ShapeDtypeStruct((), np.int32)
    labels = np.broadcast_to(labels, (tasks, 2))
    outputs = int(labels.max()) + 1
    problem = Problem(model, "task", x, y, outputs, Categorical(), labels, **options)
    return Setup(problem, strategy, Partial(adamw), entropy(0), ROWS)


def batch_of(setup, task):
    random = np.random.default_rng(task)
    x = random.normal(task, size=(ROWS, *setup.problem.x.shape)).astype(np.float32)
    y = setup.problem.labels[task][np.arange(ROWS) % 2].astype(np.int32)
    return Batch(x, y, np.full(ROWS, task, np.int32), np.ones(ROWS, np.float32))


def learn(setup, state, task, steps=3):
    """The state after each step and each consolidation of one task."""
    batch, states = batch_of(setup, task), []
    data = TaskData(Examples(batch.x, batch.y), Picks(np.arange(ROWS), batch.task, batch.weight))
    for phase, form in enumerate(setup.strategy.phases(task)):
        here, length = setup.replace(strategy=form), form.steps(steps)
        state = jax.jit(reset_optimizer)(here, state) if phase else state
        for index in range(length):
            state = train_step(here, state, batch, Clock(task, phase, index, length))[0]
            states.append(jax.device_get(state))
        state = consolidate(here, state, data, Clock(task, phase, length, length))
        states.append(jax.device_get(state))
    return states


def outputs_of(setup, state, task=0):
    batch = batch_of(setup, task)
    return np.asarray(predict(setup, state, batch.x, batch.task))


def scrambled(setup):
    """A state with random parameters, so that no term of an equation is 0, and those parameters."""
    state, random = jax.device_get(start(setup)), np.random.default_rng(0)
    params = jax.tree.map(
        lambda a: random.normal(size=a.shape).astype(np.float32), state.variables["params"]
    )
    return state.replace(variables={**state.variables, "params": params}), params


def changed(before, after):
    old, new = (flatten_dict(state.variables, sep="/") for state in (before, after))
    return {name for name in old if not np.array_equal(old[name], new[name])}


def dense(layer, x):
    return x @ layer["kernel"] + layer.get("bias", 0)


def relu(x):
    return np.maximum(x, 0)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-4)


def test_heads_are_the_layers_that_feed_no_other():
    def heads(model, shape=(3,)):
        return wiring_of(setup_of(HeadOnly(), model, shape).problem).heads

    x, key = jnp.zeros((1, 3)), jax.random.key(0)
    assert heads(ActorCritic()) == {("policy",), ("value",)}
    assert heads(Skip()) == heads(nn.remat(Skip)()) == {("Dense_0",)}
    assert heads(Recurrent(), (1, 3)) == {("head",)}
    assert norm_layers(jax.eval_shape(NORMED.init, key, x)["params"]) == {("BatchNorm_0",)}


def test_adapter_equation():
    setup = setup_of(Adapter(bottleneck=2))
    state, params = scrambled(setup)
    h = batch_of(setup, 0).x
    for name in ("Dense_0", "Dense_1"):
        y, own = dense(params[name], h), params[ADDED][name]
        z = y @ own["down"] + own["down_bias"]
        gelu = z / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z**3)))
        h = relu(y + gelu @ own["up"] + own["up_bias"])
    close(outputs_of(setup, state), dense(params["Dense_2"], h))


def test_lora_equation_and_merging():
    setup = setup_of(LoRA(rank=2, alpha=6.0, match="Dense_1"))
    state, params = scrambled(setup)
    (own,) = params[ADDED].values()
    x = batch_of(setup, 0).x
    h = relu(dense(params["Dense_0"], x))
    expected = dense(
        params["Dense_2"], relu(dense(params["Dense_1"], h) + 3 * h @ own["a"] @ own["b"])
    )
    close(outputs_of(setup, state), expected)
    merged = jax.jit(setup.strategy.merged)(state.variables, state.memory, 0)
    assert set(merged["params"]) == {"Dense_0", "Dense_1", "Dense_2"}
    close(jax.jit(SMALL.apply)(merged, x), expected)


def test_lora_factors_attention_and_convolutions_by_inputs_and_outputs():
    def shapes(*args):
        added = jax.eval_shape(init_state, setup_of(*args)).variables["params"][ADDED]
        return {name: (own["a"].shape, own["b"].shape) for name, own in added.items()}

    assert shapes(LoRA(rank=1, match="query|out"), Attention(), (7, 4)) == {
        "attend.query.kernel": ((4, 1), (1, 6)),
        "attend.out.kernel": ((6, 1), (1, 4)),
    }
    assert shapes(LoRA(rank=2), CNN((5,), (), 2), (4, 4, 3)) == {"Conv_0.kernel": ((27, 2), (2, 5))}


@pytest.mark.parametrize("mode", ["preserve", "adapt"])
def test_widen_is_the_block_matrix(mode):
    setup = setup_of(Widen(units=2, mode=mode))
    state, params = scrambled(setup)
    h, added = batch_of(setup, 0).x, params[ADDED]
    assert ("Dense_1.to_old" in added) == (mode == "adapt")
    for name in ("Dense_0", "Dense_1", "Dense_2"):
        w, bias = params[name]["kernel"], params[name]["bias"]
        zeros = {"kernel": np.zeros((h.shape[1] - len(w), w.shape[1]))}
        w = np.vstack([w, added.get(f"{name}.to_old", zeros)["kernel"]])
        if new := added.get(f"{name}.to_new"):
            w, bias = np.hstack([w, new["kernel"]]), np.hstack([bias, new["bias"]])
        y = h @ w + bias
        h = relu(y)
    close(outputs_of(setup, state), y)


@pytest.mark.parametrize(
    "strategy", [Adapter(), LoRA(), Widen(units=2, mode="adapt"), MemoryLayer()]
)
def test_what_is_added_starts_by_changing_nothing(strategy):
    model = CNN((3, 4), (5,), 2, stride=1)
    setup = setup_of(strategy, model, (2, 2, 1))
    state = start(setup)
    close(outputs_of(setup, state), jax.jit(model.apply)(state.variables, batch_of(setup, 0).x))


def test_old_tasks_keep_their_logits_while_a_new_one_trains_and_as_the_bank_grows():
    setup = setup_of(Adapter(), NORMED, tasks=1)
    state, kept = start(setup), []
    for task in range(3):
        setup = setup_of(Adapter(), NORMED, tasks=task + 1)
        before = jax.jit(refit)(setup, state)
        states = learn(setup, before, task)
        for state, old in itertools.product(states, range(task)):
            close(outputs_of(setup, state, old), kept[old])
        state = states[-1]
        kept.append(outputs_of(setup, state, task))
        moved = changed(before, state)
        assert ("params/Dense_0/kernel" in moved) == (task == 0)
        assert ("params/added/Dense_0/up" in moved) == (task > 0)
        assert {"params/BatchNorm_0/scale", "batch_stats/BatchNorm_0/mean"} <= moved


def test_pretrained_weights_are_frozen_from_the_start():
    weights = {"params": {"Dense_0": {"kernel": np.full((3, 4), 0.5, np.float32)}}}
    setup = setup_of(LoRA(match="Dense_0"), weights=weights)
    state = start(setup)
    moved = changed(state, learn(setup, state, 0)[-1])
    assert "params/Dense_0/kernel" not in moved
    assert {"params/added/Dense_0.kernel/b", "params/Dense_1/kernel"} <= moved


def test_head_only_finetunes_both_heads_from_the_first_tasks():
    setup = setup_of(HeadOnly(), ActorCritic())
    first = learn(setup, start(setup), 0)[-1]
    second = learn(setup, first, 1)[-1]
    opened, *_, third = learn(setup, second, 2)
    assert changed(first, opened) == set()
    assert {name.split("/")[1] for name in changed(first, third)} == {"policy", "value"}
    np.testing.assert_array_equal(outputs_of(setup, third, 1), outputs_of(setup, second, 1))


@pytest.mark.parametrize(
    ("strategy", "parameters"),
    [
        # The layers of 3-4-5-2 have 16, 25 and 12 parameters, and there are 3 tasks.
        (Separate(), 3 * 53),
        (Separate(width=2), 3 * (8 + 6 + 6)),
        (HeadOnly(), 41 + 3 * 12),
        (PackNet(), 41 + 3 * 12),
        (Adapter(bottleneck=1), 41 + 3 * (12 + 13 + 16)),
        (LoRA(rank=1), 41 + 3 * (12 + 7 + 9)),
        (Widen(units=1), 41 + 3 * (12 + 4 + 6 + 2)),
        (PathNet(modules=4), 4 * 41 + 3 * 12),
        (MemoryLayer(keys=8), 53 + 4 * 2 * HALF + 2 * 8 * HALF + 64 * 4),
    ],
)
def test_parameter_count(strategy, parameters):
    assert count_costs(jax.eval_shape(init_state, setup_of(strategy)))[0] == parameters


FAMILY = (Separate(), HeadOnly(), Adapter(), LoRA(), PackNet(), PathNet(), Widen(), MemoryLayer())


def trace_a_later_task(setup, batch):
    state = jax.eval_shape(init_state, setup)
    after = jax.eval_shape(step.train_step, setup, state, batch, Clock(1, 1, 0, 9))[0]
    assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, state)


@pytest.mark.parametrize("strategy", FAMILY, ids=lambda strategy: strategy.name)
def test_a_step_takes_a_policy_with_a_value_and_low_precision(strategy):
    setup = setup_of(strategy, ActorCritic(), precision="bfloat16")
    batch = batch_of(setup, 1)
    targets = Targets(batch.y, batch.weight, batch.weight, batch.weight)
    problem = setup.problem.replace(objective=PPO(), outputs=3)
    trace_a_later_task(setup.replace(problem=problem), batch.replace(y=targets))


@pytest.mark.parametrize("strategy", [Adapter(), LoRA(), PackNet()], ids=lambda one: one.name)
def test_a_step_takes_a_recurrent_model(strategy):
    setup = setup_of(strategy, Recurrent(), (5, 3))
    trace_a_later_task(setup, batch_of(setup, 1))


def test_smallest_counts_only_the_weights_on_offer():
    weights, among = np.float32([0.1, -4, 3, -2, 1]), np.array([False, True, True, True, True])
    marked = jax.jit(jax.vmap(smallest, (None, None, 0)))(weights, among, np.float32([0, 0.5, 1]))
    assert marked.tolist() == [[0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [0, 1, 1, 1, 1]]


def test_packnet_prunes_by_magnitude_and_hides_later_weights():
    model = MLP((8,), 2, activation="tanh")
    setup, name = setup_of(PackNet(prune=0.5), model), "Dense_0.kernel"
    _, trained, pruned, _, first = learn(setup, start(setup), 0)  # 2 steps, then 1 of retraining
    sizes = abs(trained.variables["params"]["Dense_0"]["kernel"])
    kept = sizes > np.median(sizes)
    np.testing.assert_array_equal(pruned.memory["owners"][name], kept)
    assert "params/Dense_0/kernel" in changed(pruned, first)
    second = learn(setup, first, 1)[-1]
    owners = second.memory["owners"][name]
    assert np.bincount(owners.ravel()).tolist() == [6, 12, 6]
    old, new = (state.variables["params"]["Dense_0"] for state in (first, second))
    np.testing.assert_array_equal(new["kernel"] * kept, old["kernel"])
    np.testing.assert_array_equal(new["kernel"] != 0, owners > 0)
    np.testing.assert_array_equal(new["bias"], old["bias"])
    np.testing.assert_array_equal(outputs_of(setup, second), outputs_of(setup, first))


def test_pathnet_sums_the_distinct_modules_of_its_path():
    setup = setup_of(PathNet(modules=4))
    state, params = scrambled(setup)
    path = [[0, 3, 3], [2, 1, 0]]
    state = state.replace(memory={**state.memory, "paths": np.int32([path] * 3)})
    h = batch_of(setup, 0).x
    for pool, genes in zip((params["Dense_0"], params["Dense_1"]), path, strict=True):
        h = sum(relu(h @ pool["kernel"][m] + pool["bias"][m]) for m in set(genes)) / 3
    close(outputs_of(setup, state), dense(params["Dense_2"], h))


def test_mutation_moves_one_gene_in_each_path_by_at_most_two():
    keys, path = jax.random.split(jax.random.key(0), 5000), jnp.zeros((2, 3), jnp.int32)
    genes = np.asarray(jax.jit(jax.vmap(lambda key: mutate(key, path, 10)))(keys))
    shares = np.bincount(genes.ravel()) / genes.size
    np.testing.assert_allclose(shares, np.array([26, 1, 1, 0, 0, 0, 0, 0, 1, 1]) / 30, atol=0.006)


def test_pathnet_keeps_the_winner_and_freezes_its_modules():
    setup = setup_of(PathNet(modules=6, active=2, population=2, trial=1), MLP((4,), 2))
    states = [jax.device_get(start(setup))]
    states += learn(setup, states[0], 0, steps=4)
    population, y = states[0].memory["population"], batch_of(setup, 0).y
    losses = [Categorical().loss(outputs_of(setup, state), y).mean() for state in states[:2]]
    winner = population[np.argmin(losses)]
    followed = [state.memory["paths"][0] for state in states]
    np.testing.assert_array_equal(followed, [*population, *[winner] * 4])

    def same_modules(one, other):
        old, new = (state.variables["params"]["Dense_0"]["kernel"] for state in (one, other))
        return set(np.flatnonzero((old == new).all((1, 2))))

    assert same_modules(states[0], states[1]) == set(range(6)) - set(population[0, 0])
    second = learn(setup, states[-1], 1, steps=4)[-1]
    assert same_modules(states[-1], second) == set(winner[0])
    np.testing.assert_array_equal(outputs_of(setup, second), outputs_of(setup, states[-1]))


def test_product_keys_find_the_best_of_all_rows():
    random = np.random.default_rng(0)
    y, query, keys = (random.normal(size=s) for s in ((5, 4), (4, 2 * HALF), (2, 6, HALF)))
    q, k = (
        (a - a.mean(-1, keepdims=True)) / a.std(-1, keepdims=True)
        for a in ((y @ query).reshape(5, 2, HALF), keys)
    )
    whole_keys = np.array([np.concatenate(pair) for pair in itertools.product(*k)])
    scores = q.reshape(5, -1) @ whole_keys.T / HALF**0.5
    rows, weights = jax.jit(look_up, static_argnums=2)({"query": query, "keys": keys}, y, 3)
    np.testing.assert_array_equal(rows, np.argsort(-scores)[:, :3])
    best = np.exp(-np.sort(-scores)[:, :3])
    close(weights, best / best.sum(1, keepdims=True))


def test_rows_rank_by_tf_idf():
    # With B = 9, c * log(10 / (df + 1)) is 0, 2.08, 2.30, 0 (unused) and 1.61.
    counts, frequency = np.float32([8, 3, 1, 0, 1]), np.int32([9, 4, 0, 0, 1])
    ranked = jax.jit(most_specific, static_argnums=3)
    assert ranked(counts, 9, frequency, 2).tolist() == [0, 1, 1, 0, 0]
    assert ranked(counts, 9, frequency, 99).tolist() == [1, 1, 1, 0, 1]


def test_memory_layer_changes_only_a_few_rows_and_new_units():
    model = MLP((4,), 4, batch_norm=True)
    setup = setup_of(
        MemoryLayer(keys=4, reads=2, updates=3), model, tasks=2, labels=[[0, 1], [2, 3]]
    )
    first = learn(setup, start(setup), 0)[-1]
    params = first.variables["params"]
    rows = jax.jit(look_up, static_argnums=2)(
        params[ADDED], dense(params["Dense_0"], batch_of(setup, 0).x), 2
    )[0]
    assert first.memory["batches"] == 1
    np.testing.assert_array_equal(first.memory["frequency"], np.isin(np.arange(16), rows))
    after = learn(setup, first, 1, steps=1)[0]
    assert changed(first, after) == {
        f"params/{n}" for n in ("added/values", "Dense_1/kernel", "Dense_1/bias")
    }
    moved = jax.tree.map(np.not_equal, params, after.variables["params"])
    assert moved[ADDED]["values"].any(1).sum() == 3
    assert moved["Dense_1"]["kernel"].any(0).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("strategy", "model", "message"),
    [
        (Adapter(), MLP((), 2), "at least 2"),
        (HeadOnly(), nn.DenseGeneral(2), "at least 1"),
        (LoRA(match="querry"), SMALL, "There are: Dense_0.kernel, Dense_1.kernel"),
        (LoRA(match="("), SMALL, "not a regular expression"),
        (Separate(width=3), Skip(), "`hidden` sequence"),
        (Widen(), Skip(), "16 more features"),
        (PackNet(retrain=2.0), SMALL, "from 0 to 1"),
        (MemoryLayer(layer=2), SMALL, "from 0 to 1"),
        (MemoryLayer(keys=4), SMALL, "at most its keys"),
    ],
)
def test_mistakes_are_named(strategy, model, message):
    with pytest.raises(UserError, match=message):
        strategy.check("task", "classification")
        jax.eval_shape(init_state, setup_of(strategy, model))
