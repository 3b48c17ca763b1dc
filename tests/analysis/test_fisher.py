import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from cl_jax.analysis import fisher as module
from cl_jax.analysis.fisher import fisher
from cl_jax.analysis.taps import tap
from cl_jax.context import Clock, Context
from cl_jax.data.batches import Examples, Picks, TaskData
from cl_jax.models import MLP
from cl_jax.objectives import Categorical, Gaussian
from cl_jax.problem import Problem

pytestmark = pytest.mark.usefixtures("exact_products")


def situation(model, shape, rows=9, objective=None, padding=3, **options):
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, *shape)).astype(np.float32)
    y = random.integers(3, size=rows)
    spec = jax.ShapeDtypeStruct(shape, x.dtype), jax.ShapeDtypeStruct((), np.int32)
    labels = jnp.array([[0, 1, 2]])
    problem = Problem(model, "class", *spec, 3, objective or Categorical(), labels, **options)
    variables = jax.jit(problem.init)(jax.random.key(1))
    ctx = Context(problem, variables, problem.apply, jnp.zeros(2, jnp.uint32), Clock(), 4)
    at = jnp.arange(rows + padding)
    picks = Picks(at % rows, 0 * at, jnp.float32(at < rows))
    return ctx, TaskData(Examples(jnp.asarray(x), jnp.asarray(y)), picks), x, y


def softmax_regression(**options):
    ctx, data, x, y = situation(MLP((), 3), (4,), **options)
    dense = ctx.params["Dense_0"]
    return ctx, data, x, y, np.asarray(jax.nn.softmax(x @ dense["kernel"] + dense["bias"]))


@pytest.mark.parametrize(("chunk", "fast"), [(1, True), (4, True), (251, True), (5, False)])
def test_exact_fisher_is_the_closed_form_at_any_chunk_size(monkeypatch, chunk, fast):
    monkeypatch.setattr(module, "ROWS", chunk)
    ctx, data, x, _, p = softmax_regression()
    found = jax.jit(lambda: fisher(ctx, data, fast=fast))()["Dense_0"]
    np.testing.assert_allclose(found["kernel"], (x**2).T @ (p * (1 - p)) / len(x), rtol=1e-5)
    np.testing.assert_allclose(found["bias"], (p * (1 - p)).mean(0), rtol=1e-5)


def test_empirical_fisher_uses_the_labels():
    ctx, data, x, y, p = softmax_regression()
    found = jax.jit(lambda: fisher(ctx, data, "empirical"))()["Dense_0"]["kernel"]
    np.testing.assert_allclose(found, (x**2).T @ (p - np.eye(3)[y]) ** 2 / len(x), rtol=1e-5)


def test_sampled_fisher_tends_to_the_exact_one():
    ctx, data, x, _, p = softmax_regression(rows=20_000)
    found = jax.jit(lambda data: fisher(ctx, data, "sampled"))(data)["Dense_0"]["kernel"]
    np.testing.assert_allclose(found, (x**2).T @ (p * (1 - p)) / len(x), rtol=0.08)


def test_fisher_of_linear_regression():
    ctx, data, x, _, _ = softmax_regression(objective=Gaussian())
    found = jax.jit(lambda: fisher(ctx, data))()["Dense_0"]["kernel"]
    np.testing.assert_allclose(found, np.tile(2 * (x**2).mean(0)[:, None], 3), rtol=1e-5)


class Awkward(nn.Module):
    """Every way to share a weight, with two layers for which the identity does hold."""

    @nn.compact
    def __call__(self, x):
        x = nn.tanh(nn.Conv(2, (2, 2), name="convolution")(x))
        x = nn.tanh(nn.Dense(3, name="sequence")(x.reshape(len(x), -1, 2)))
        x = nn.Dense(2, name="folded")(x.reshape(-1, 3)).reshape(len(x), -1)
        x = nn.tanh(nn.Dense(4, name="plain")(x))
        twice, tied = nn.Dense(4, name="twice"), nn.Dense(4, name="tied")
        x = tied(nn.tanh(twice(nn.tanh(twice(x)))))
        x = nn.tanh(x) @ tied.variables["params"]["kernel"].T
        x += nn.Dense(4, name="constant")(jnp.ones((12, 2))).mean(0)
        return nn.Dense(3, name="head")(nn.BatchNorm(True, name="norm")(x))


def tapped_names(ctx, x):
    paths, structure = jax.tree.flatten_with_path(ctx.params)

    def forward(leaves, x):
        return ctx.with_params(jax.tree.unflatten(structure, leaves)).raw(x, jnp.zeros(len(x), int))

    found = tap(forward, [leaf for _, leaf in paths], x).nudges
    return {".".join(key.key for key in paths[at][0]) for at in found}


def test_the_identity_is_used_only_where_it_holds():
    ctx, data, *_ = situation(Awkward(), (3, 3, 1))
    dense = {f"{layer}.{part}" for layer in ("plain", "head") for part in ("kernel", "bias")}
    assert tapped_names(ctx, data.everything().x) == dense | {"tied.bias", "norm.bias"}


@pytest.mark.parametrize(("backend", "most"), [("cpu", 1), ("cpu", 16), ("gpu", 2)])
def test_both_paths_equal_a_plain_jacobian_with_shared_weights(monkeypatch, backend, most):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(module, "MOST_AT_ONCE", most)
    ctx, data, x, _ = situation(Awkward(), (3, 3, 1))

    def log_p(params):
        return jax.nn.log_softmax(ctx.with_params(params).outputs(x, jnp.zeros(len(x), int)))

    @jax.jit
    def all_three():
        p = jnp.exp(log_p(ctx.params))
        plain = jax.tree.map(
            lambda j: jnp.tensordot(p, j**2, 2) / len(x), jax.jacrev(log_p)(ctx.params)
        )
        return plain, fisher(ctx, data), fisher(ctx, data, fast=False)

    for plain, fast, general in zip(*map(jax.tree.leaves, all_three()), strict=True):
        np.testing.assert_allclose(fast, plain, rtol=2e-4, atol=1e-9)
        np.testing.assert_allclose(general, plain, rtol=2e-4, atol=1e-9)


def test_directions_that_do_not_fill_their_last_group(monkeypatch):
    monkeypatch.setattr(module, "MOST_AT_ONCE", 2)
    ctx, data, x, _, _ = softmax_regression(objective=Gaussian())  # three directions
    found = jax.jit(lambda: fisher(ctx, data, fast=False))()["Dense_0"]["kernel"]
    np.testing.assert_allclose(found, np.tile(2 * (x**2).mean(0)[:, None], 3), rtol=1e-5)


def test_bfloat16_keeps_the_fast_path():
    ctx, data, *_ = situation(MLP((5,), 3), (4,), precision="bfloat16")
    assert len(tapped_names(ctx, data.everything().x)) == 4


def test_the_root_of_the_output_fisher_survives_extreme_logits():
    logits = jnp.array(
        [[0.3, -1.0, 2.0, 0.1], [-1e9, 1.0, -1e9, 0.0], [200, 0, -200, 3], [0, 0, 0, 60]]
    )
    p, root = np.float64(jax.nn.softmax(logits)), Categorical().fisher_root(logits)
    expected = p[:, :, None] * (np.eye(4) - p[:, None, :])
    np.testing.assert_allclose(root.swapaxes(1, 2) @ root, expected, atol=1e-7)


def test_a_head_of_two_classes_among_three():
    ctx, data, x, _ = situation(MLP((), 2), (4,), heads=jnp.array([[0, -1, 1]]))
    problem = ctx.problem.replace(labels=jnp.array([[0, 2]]))
    dense = ctx.params["Dense_0"]
    p = np.asarray(jax.nn.softmax(x @ dense["kernel"] + dense["bias"]))
    found = jax.jit(lambda: fisher(dataclasses.replace(ctx, problem=problem), data))()
    np.testing.assert_allclose(found["Dense_0"]["bias"], (p * (1 - p)).mean(0), rtol=1e-5)
