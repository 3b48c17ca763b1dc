"""Where a progressive network's answer comes from, by layer and column (Rusu et al. 2016).

These are pure functions of one seed's Context. `task` is a Python int, and x [rows, ...] holds that
task's inputs as stored. Columns are those of the task's lineage, with its own last. Layer i stands
for the features that the model's layer i + 1 is given, so the raw input is left out.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from cl_jax.context import Context
from cl_jax.models.columns import Features, Tap, lineage, run_lineage

NoisyModel = Callable[[jax.Array, jax.Array], jax.Array]  # (stored x, key) -> outputs
Score = Callable[[NoisyModel, jax.Array], jax.Array]  # (model, key) -> a number; higher is better

NOISE_LEVELS = tuple(2.0**power for power in range(-3, 7))  # in standard deviations of a feature


def feature_fisher(ctx: Context, task: int, x: jax.Array, weight: Any = None) -> list[Features]:
    """F = E[(d log p / d h')^2] as [column][layer][feature], for h' = h / std(h).

    The expectation over the model's own predictions is exact. A convolution's channel is one
    feature, summed over its positions. Here, layer 0 is the raw input. Rows of `weight` 0 are
    left out.
    """
    weight = _normalised(jnp.ones(len(x)) if weight is None else weight)
    features = _run(ctx, task, x)[1]

    def shifted(shifts: list[Features]) -> jax.Array:
        return _run(ctx, task, x, lambda column, layer, h: h + shifts[column][layer])[0]

    outputs, pull_back = jax.vjp(shifted, jax.tree.map(jnp.zeros_like, features))

    def squares(root: jax.Array) -> list[Features]:
        return jax.tree.map(lambda g: weight @ _by_position(g**2).sum(1), pull_back(root)[0])

    each = jax.lax.map(squares, ctx.objective.fisher_root(outputs).swapaxes(0, 1))
    return jax.tree.map(lambda f, h: f.sum(0) * _variance(h, weight), each, features)


def fisher_sensitivity(fisher: list[Features]) -> jax.Array:
    """Average Fisher Sensitivity [layer, column]: each column's share of a layer's summed F."""
    return _normalised(jnp.array([[f.sum() for f in column[1:]] for column in fisher]).T)


def units_in_use(fisher: list[Features], covered: float = 0.95) -> jax.Array:
    """The least fraction [layer] of the last column's features that holds `covered` of its F."""

    def fraction(f: jax.Array) -> jax.Array:
        falling = jnp.sort(f, descending=True)
        return jnp.mean(jnp.cumsum(falling) - falling < covered * f.sum())

    return jnp.array([fraction(f) for f in fisher[-1][1:]])


def noisy_scores(
    ctx: Context, task: int, x: jax.Array, score: Score, levels: tuple[float, ...] = NOISE_LEVELS
) -> jax.Array:
    """The score [layer, column, 1 + level], first without noise and then with each level of it.

    Gaussian noise goes into one layer of one column, scaled to each feature's spread over x.
    """
    rows = _normalised(jnp.ones(len(x)))
    spreads = jax.tree.map(lambda h: jnp.sqrt(_variance(h, rows)), _run(ctx, task, x)[1])
    shape = len(spreads[0]) - 1, len(spreads)

    def score_with(sigma: jax.Array) -> jax.Array:
        def model(x: jax.Array, key: jax.Array) -> jax.Array:
            def tap(column: int, layer: int, h: jax.Array) -> jax.Array:
                if layer == 0:
                    return h
                # Only one place is noisy at a time, so all can share a key.
                noise = jax.random.normal(key, h.shape) * spreads[column][layer]
                return h + (sigma[layer - 1, column] * noise).astype(h.dtype)

            return _run(ctx, task, x, tap)[0]

        return score(model, ctx.key("perturbation"))

    places = jnp.eye(shape[0] * shape[1]).reshape(-1, 1, *shape)
    sigmas = (places * jnp.array(levels)[:, None, None]).reshape(-1, *shape)
    scores = jax.lax.map(score_with, jnp.concatenate([jnp.zeros((1, *shape)), sigmas]))
    return jnp.concatenate([jnp.full((*shape, 1), scores[0]), scores[1:].reshape(*shape, -1)], -1)


def perturbation_sensitivity(
    scores: jax.Array, floor: Any = None, levels: tuple[float, ...] = NOISE_LEVELS
) -> jax.Array:
    """Average Perturbation Sensitivity [layer, column], from `noisy_scores`.

    It is each column's share of 1 / sigma^2, for the noise sigma that takes the score halfway to
    `floor`: by default the worst score under any noise. A place that never gets there counts as 0.
    """
    clean, noisy = scores[..., :1], scores[..., 1:]
    half = (clean + (noisy.min() if floor is None else floor)) / 2
    fallen = noisy < half
    after = fallen.argmax(-1, keepdims=True)
    before = jnp.maximum(after - 1, 0)
    high, low = (jnp.take_along_axis(noisy, at, -1) for at in (before, after))
    logs = jnp.log(jnp.array(levels))
    between = jnp.where(after > 0, (high - half) / (high - low), 0)
    log_sigma = logs[before] + between * (logs[after] - logs[before])
    return _normalised(jnp.where(fallen.any(-1), jnp.exp(-2 * log_sigma[..., 0]), 0))


def _run(
    ctx: Context, task: int, x: jax.Array, tap: Tap = lambda column, layer, h: h
) -> tuple[jax.Array, list[Features]]:
    problem, names = ctx.problem, lineage(ctx.variables, task)
    passes = run_lineage(problem, ctx.variables, names, problem.scale(x), tap=tap)
    return problem.read(passes[-1].raw, jnp.full(len(x), task)), [one.features for one in passes]


def _by_position(h: jax.Array) -> jax.Array:
    return h.reshape(len(h), -1, h.shape[-1]).astype(jnp.float32)


def _variance(h: jax.Array, weight: jax.Array) -> jax.Array:
    h = _by_position(h)
    return weight @ jnp.square(h - weight @ h.mean(1)).mean(1)


def _normalised(values: jax.Array) -> jax.Array:
    """Shares along the last axis; all 0 where there is nothing to share."""
    total = values.sum(-1, keepdims=True)
    return values / jnp.where(total == 0, 1, total)
