import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn
from jax.tree_util import Partial

from cl_jax.analysis import sensitivity
from cl_jax.context import Clock
from cl_jax.data.batches import Batch, Examples, Picks, TaskData
from cl_jax.errors import UserError
from cl_jax.models import CNN, MLP, ResNet18
from cl_jax.objectives import Categorical
from cl_jax.problem import Problem
from cl_jax.strategies.progressive import Progressive, RandomColumn
from cl_jax.training import step
from cl_jax.training.state import Setup, State, context, count, entropy, init_state, refit

ROWS = 16


class ActorCritic(nn.Module):
    @nn.compact
    def __call__(self, x):
        policy = nn.Dense(2)(nn.relu(nn.Dense(8)(x)))
        return jnp.concatenate([policy, nn.Dense(1)(nn.relu(nn.Dense(8)(x)))], -1)


class Skip(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x + nn.Dense(x.shape[-1])(x))


def adamw():
    return optax.adamw(0.05, weight_decay=0.1)


def setup_of(model, strategy, task=0, shape=(4,), phase=-1):
    x, y = jax.ShapeDtypeStruct(shape, jnp.float32), jax.ShapeDtypeStruct((), jnp.int32)
    problem = Problem(model, "task", x, y, 3, Categorical(), np.tile(np.arange(3), (3, 1)))
    return Setup(problem, strategy.phases(task)[phase], Partial(adamw), entropy(0), ROWS)


def shapes_of(setup):
    return jax.eval_shape(init_state, setup)


def random_state(setup):
    """Every number is random, so that no term hides behind a 0 or a 1."""
    random = np.random.default_rng(0)

    def fill(path, leaf):
        if leaf.dtype == jnp.int32:
            return random.permutation(leaf.size).astype(np.int32)
        values = 0.5 * random.normal(size=leaf.shape).astype(np.float32)
        return np.abs(values) + 0.1 if path[-1].key == "var" else values

    return State(jax.tree.map_with_path(fill, shapes_of(setup).variables), (), ())


def inputs(shape=(4,)):
    return np.random.default_rng(1).normal(size=(ROWS, *shape)).astype(np.float32)


@jax.jit
def predict(setup, state, x, task):
    return step.predict(setup, state, x, jnp.full(len(x), task))


def relu(x):
    return np.maximum(x, 0)


def dense(layer, h):
    return h @ layer["kernel"] + layer["bias"]


def lateral(own, sources):
    if "V" not in own:
        return np.concatenate(sources, -1) @ own["U"]
    scaled = np.concatenate([a * h for a, h in zip(own["alpha"], sources, strict=True)], -1)
    return relu(scaled @ own["V"] + own["c"]) @ own["U"]


def by_hand(params, names, x):
    """The last column's outputs, and the features [column][layer] of all."""
    features = []
    for name in names:
        h, own = x, []
        for layer in range(3):
            own.append(h)
            z = dense(params[name][f"Dense_{layer}"], h)
            if layer and features:
                z = z + lateral(params[name]["laterals"][str(layer)], [f[layer] for f in features])
            h = relu(z)
        features.append(own)
    return z, features


@pytest.mark.parametrize("strategy", [Progressive(width=0.5), Progressive(laterals="plain")])
def test_outputs_follow_the_lateral_equation(strategy):
    setup, x = setup_of(MLP((6, 4), 3), strategy, task=2), inputs()
    state = random_state(setup)
    for task in range(3):
        names = [f"column_{column}" for column in range(task + 1)]
        expected, _ = by_hand(state.variables["params"], names, x)
        np.testing.assert_allclose(predict(setup, state, x, task), expected, atol=1e-5)


def test_random_column_feeds_each_column_and_tasks_to_come_get_zeros():
    setup, x = setup_of(MLP((6, 4), 3), RandomColumn(), task=1), inputs()
    state = random_state(setup)
    expected, _ = by_hand(state.variables["params"], ["random", "column_1"], x)
    np.testing.assert_allclose(predict(setup, state, x, 1), expected, atol=1e-5)
    assert not predict(setup, state, x, 2).any()


def test_convolutional_adapter_is_a_1x1_convolution_then_one_like_the_layer():
    shape = (6, 6, 1)
    setup = setup_of(CNN((2, 3), (), 3), Progressive(), task=1, shape=shape)
    state, x = random_state(setup), inputs(shape)
    old, new = (state.variables["params"][name] for name in ("column_0", "column_1"))

    def convolve(h, kernel, bias=0, stride=2):
        layout = ("NHWC", "HWIO", "NHWC")
        return (
            jax.lax.conv_general_dilated(h, kernel, (stride,) * 2, "SAME", None, None, layout)
            + bias
        )

    old_1, new_1 = (relu(convolve(x, **column["Conv_0"])) for column in (old, new))
    own = new["laterals"]["1"]
    reduced = relu(convolve(own["alpha"][0] * old_1, own["V"][None, None], own["c"], 1))
    old_2 = relu(convolve(old_1, **old["Conv_1"])).reshape(ROWS, -1)
    new_2 = relu(convolve(new_1, **new["Conv_1"]) + convolve(reduced, own["U"])).reshape(ROWS, -1)
    expected = dense(new["MLP_0"]["Dense_0"], new_2) + lateral(new["laterals"]["2"], [old_2])
    np.testing.assert_allclose(predict(setup, state, x, 1), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        # A column has 30 + 28 + 15 = 73. Plain laterals from one column have 24 + 12.
        (Progressive(laterals="plain"), 3 * 73 + 3 * 36),
        # Each adapter has alpha + V + c + U, at ranks 6 and 4, then 3 and 2.
        (Progressive(), 3 * 73 + (1 + 36 + 6 + 24) + (1 + 16 + 4 + 12) + (2 + 36 + 3 + 12) + 26),
        # Half the width: 15 + 8 + 9 = 32, with laterals 6 * 2 + 4 * 3, then 9 * 2 + 6 * 3.
        (Progressive(laterals="plain", width=0.5), 73 + 2 * 32 + 24 + 36),
        # Half of everything: 9 + 8 + 9 = 26, with laterals 3 * 2 + 2 * 3 from each column.
        (Progressive(laterals="plain", keep=0.5, keep_inputs=0.5), 3 * 26 + 3 * 12),
        (RandomColumn(laterals="plain"), 4 * 73 + 3 * 36),
    ],
)
def test_parameter_count(strategy, expected):
    setup = setup_of(MLP((6, 4), 3), strategy, task=2)
    assert count(shapes_of(setup).variables["params"]) == expected


@pytest.mark.parametrize(
    ("model", "shape", "task"),
    [(MLP((100, 100), 10), (784,), 19), (CNN(outputs=10), (28, 28, 1), 4)],
)
def test_adapters_stay_within_the_size_of_a_column(model, shape, task):
    params = shapes_of(setup_of(model, Progressive(), task, shape)).variables["params"]
    laterals = [count(params[f"column_{column}"]["laterals"]) for column in range(1, task + 1)]
    assert max(laterals) < 1.1 * laterals[0] < 2 * count(params["column_0"])


def test_only_hidden_layers_narrow_and_only_inner_layers_get_laterals():
    setup = setup_of(ActorCritic(), Progressive(width=0.5), task=1)
    column = shapes_of(setup).variables["params"]["column_1"]
    kernels = [column[f"Dense_{layer}"]["kernel"].shape for layer in range(4)]
    assert sorted(kernels) == [(4, 1), (4, 2), (4, 4), (4, 4)]
    assert sorted(column["laterals"]) == ["1", "3"]


def test_residual_columns_can_be_narrow():
    shape = (8, 8, 1)
    setup = setup_of(ResNet18(3, width=4), Progressive(width=0.5), task=1, shape=shape)
    state = shapes_of(setup)
    assert state.variables["params"]["column_1"]["stage4_1_conv2"]["kernel"].shape[-1] == 16
    assert jax.eval_shape(predict, setup, state, inputs(shape), 1).shape == (ROWS, 3)


@pytest.mark.parametrize(
    ("model", "strategy", "shape", "message"),
    [
        (MLP((), 3), Progressive(), (4,), "at least 2"),
        (nn.remat(Skip)(), Progressive(), (4,), "inside a transformation"),
        (Skip(), Progressive(keep=0.5), (4,), "skip connections"),
        (Skip(), Progressive(width=0.5), (4,), "0.5 of its width"),
        (CNN((2,), (), 3), Progressive(keep_inputs=0.5), (4, 4, 1), "first layer is dense"),
    ],
)
def test_unfit_models_are_refused(model, strategy, shape, message):
    with pytest.raises(UserError, match=message):
        shapes_of(setup_of(model, strategy, 1, shape))


def test_zero_width_is_refused():
    with pytest.raises(UserError, match="progressive.width"):
        Progressive(width=0).check("task", "classification")


def task_data(x, task):
    picks = Picks(np.arange(ROWS), np.full(ROWS, task), np.ones(ROWS, np.float32))
    return TaskData(Examples(x, (np.arange(ROWS) + task) % 3), picks)


@pytest.mark.parametrize(
    ("model", "shape", "keep_inputs"),
    [(MLP((6, 4), 3, batch_norm=True), (4,), 0.5), (CNN((4, 4), (6,), 3), (6, 6, 1), 1.0)],
)
def test_pruning_drops_just_the_features_that_nothing_reads(model, shape, keep_inputs):
    strategy, x = Progressive(keep=0.5, keep_inputs=keep_inputs), inputs(shape)
    wide, narrow = (setup_of(model, strategy, 1, shape, phase) for phase in (0, 1))
    state = random_state(wide)
    for path, array in jax.tree.leaves_with_path(state.variables["params"]["column_1"]):
        is_first = path[0].key in ("Dense_0", "Conv_0")
        if path[-1].key == "kernel" and (keep_inputs < 1 or not is_first):
            array[..., ::2, :] = 0
        if path[-1].key == "bias":
            array[:] = np.abs(array) + 2  # so that no unit is dead

    @jax.jit
    def prune(state):
        return refit(narrow, step.consolidate(wide, state, task_data(x, 1), Clock(1)))

    pruned = prune(state)
    assert count(pruned.variables["params"]["column_1"]) < 0.6 * count(
        state.variables["params"]["column_1"]
    )
    expected = predict(wide, state, x, 1)
    np.testing.assert_allclose(predict(narrow, pruned, x, 1), expected, atol=1e-4, rtol=1e-4)


def test_pruning_shares_the_steps_of_the_task():
    assert [form.steps(100) for form in Progressive(keep=0.5, retrain=0.3).phases(0)] == [70, 30]


def test_old_logits_are_bit_identical_under_adamw_with_batch_norm():
    model, x = MLP((6, 4), 3, batch_norm=True, dropout=0.1), inputs()

    @functools.partial(jax.jit, static_argnums=2)
    def learn(setup, state, task):
        batch = Batch(x, (np.arange(ROWS) + task) % 3, np.full(ROWS, task), np.ones(ROWS))

        def train(index, state):
            return step.train_step(setup, state, batch, Clock(task, 0, index))[0]

        return jax.lax.fori_loop(0, 40, train, refit(setup, state))

    state, learned = random_state(setup_of(model, Progressive())), []
    for task in range(3):
        setup = setup_of(model, Progressive(), task)
        state = learn(setup, state, task)
        learned.append(predict(setup, state, x, task))
        assert np.mean(learned[-1].argmax(-1) == (np.arange(ROWS) + task) % 3) > 0.5
        for old, logits in enumerate(learned):
            np.testing.assert_array_equal(predict(setup, state, x, old), logits)


def test_fisher_sensitivity_matches_the_closed_form():
    setup, x = setup_of(MLP((6, 4), 3), Progressive(laterals="plain"), task=1), inputs()
    state = random_state(setup)
    params = state.variables["params"]
    logits, features = by_hand(params, ["column_0", "column_1"], x)
    p = np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)
    old, new = params["column_0"], params["column_1"]
    heads = new["laterals"]["2"]["U"], new["Dense_2"]["kernel"]
    expected = np.zeros((2, 2))
    for label in range(3):
        top = [(np.eye(3)[label] - p) @ head.T for head in heads]
        inner = [g * (own[2] > 0) for g, own in zip(top, features, strict=True)]
        from_old = inner[0] @ old["Dense_1"]["kernel"].T + inner[1] @ new["laterals"]["1"]["U"].T
        for layer, grads in enumerate([(from_old, inner[1] @ new["Dense_1"]["kernel"].T), top]):
            for column, g in enumerate(grads):
                variance = features[column][layer + 1].var(0)
                expected[layer, column] += np.mean(p[:, label] * (g**2 @ variance))

    fisher = jax.jit(lambda s: sensitivity.feature_fisher(context(setup, s, Clock()), 1, x))(state)
    shares = expected / expected.sum(1, keepdims=True)
    np.testing.assert_allclose(sensitivity.fisher_sensitivity(fisher), shares, atol=1e-5)
