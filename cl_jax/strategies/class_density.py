"""Models the inputs of each class, and stores no examples."""

import math

import jax
import jax.numpy as jnp

from cl_jax.context import Context, Predictor
from cl_jax.data.batches import TaskData
from cl_jax.memory.density import Mixture, subset
from cl_jax.objectives import MASKED
from cl_jax.problem import Variables
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.settings import number, size


class Densities(Strategy):
    """A mixture of `clusters` Gaussians of this `rank` for each class of each task [tasks, most].

    All share one noise variance: `smoothing` times the mean variance within clusters.
    """

    clusters: int = size(10)
    rank: int = size(20)
    smoothing: float = number(1.0, low=1e-3)

    def pools_tasks(self, ctx: Context) -> bool:
        """If so, a class has one mixture in all of its tasks, and the groups are [1, classes]."""
        return False

    def init(self, ctx: Context) -> Mixture:
        problem = ctx.problem
        groups = (1, problem.outputs) if self.pools_tasks(ctx) else _labels(ctx).shape
        return Mixture.empty(groups, self.clusters, self.rank, math.prod(problem.x.shape))

    def consolidate(
        self, ctx: Context, memory: Mixture, data: TaskData
    ) -> tuple[Variables, Mixture]:
        labels, y = _labels(ctx)[ctx.task], data.everything().y
        if ctx.objective.kind != "classification":
            y = jnp.zeros(data.capacity, jnp.int32)

        def fit(position: jax.Array, memory: Mixture) -> Mixture:
            group = (0, labels[position]) if self.pools_tasks(ctx) else (ctx.task, position)
            rows = subset(data, y == labels[position])
            key = jax.random.fold_in(ctx.key("density"), position)
            old = jax.tree.map(lambda array: array[group], memory)
            new = old.absorb(key, rows, lambda x: _flat(ctx, x))
            new = jax.tree.map(lambda a, b: jnp.where(rows.size > 0, a, b), new, old)
            return jax.tree.map(lambda array, own: array.at[group].set(own), memory, new)

        return ctx.variables, jax.lax.fori_loop(0, jnp.sum(labels >= 0), fit, memory)

    def log_densities(self, ctx: Context, memory: Mixture, x: jax.Array) -> jax.Array:
        """log p(x | group) [rows, groups...] for stored x; -inf for a group not met yet."""
        variance = memory.pooled_variance()
        noise = self.smoothing * jnp.where(variance > 0, variance, 1)
        return memory.log_densities(_flat(ctx, x), noise)


class ClassDensity(Densities):
    """A generative classifier (van de Ven, Li and Tolias 2021): argmax_y p(x | y).

    Here p(x | y) is a mixture of low-rank Gaussians, fitted when a task ends. The
    network is neither trained nor used. Learning one class never changes another's clusters.
    """

    objectives = ("classification",)
    exclusive = True

    def pools_tasks(self, ctx: Context) -> bool:
        return ctx.problem.scenario == "class"

    def steps(self, scheduled: int) -> int:
        return 0

    def predict(self, ctx: Context, memory: Mixture, predictor: Predictor) -> Predictor:
        def relative_density(variables: Variables, x: jax.Array, task: jax.Array) -> jax.Array:
            scores, labels = self.log_densities(ctx, memory, x), _labels(ctx)
            if ctx.problem.scenario == "task":
                scores = jnp.where(
                    task[:, None, None] == jnp.arange(len(labels))[:, None], scores, -jnp.inf
                )
            scores = scores.reshape(len(x), -1)
            # Relative to the best, so that no distance can fall below MASKED.
            scores -= jnp.maximum(scores.max(1, keepdims=True), jnp.finfo(scores.dtype).min)
            if not self.pools_tasks(ctx):
                best = jnp.full((len(x), ctx.problem.outputs + 1), -jnp.inf)
                scores = best.at[:, labels.ravel()].max(scores)[:, :-1]
            return jnp.maximum(scores, MASKED)

        return relative_density


def _labels(ctx: Context) -> jax.Array:
    """The classes of each task [tasks, most], then -1. Without classes, a task is one group."""
    if ctx.objective.kind == "classification":
        return jnp.asarray(ctx.problem.labels)
    return jnp.zeros((ctx.problem.tasks, 1), jnp.int32)


def _flat(ctx: Context, x: jax.Array) -> jax.Array:
    return ctx.problem.scale(x).reshape(len(x), -1).astype(jnp.float32)
