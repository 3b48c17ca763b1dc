"""Classifies by the nearest mean of stored examples' features."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from cl_jax.context import Context, Predictor
from cl_jax.data.batches import Batch, TaskData
from cl_jax.memory.buffer import Buffer
from cl_jax.memory.snapshot import Snapshot
from cl_jax.objectives import MASKED
from cl_jax.problem import Variables
from cl_jax.strategies.replay import Buffered, outputs_of_first
from cl_jax.strategies.settings import size

ROWS_AT_ONCE = 256


class Exemplars(NamedTuple):
    buffer: Buffer
    means: jax.Array  # [classes, features], of length 1; 0 for a class with no exemplars
    teacher: Snapshot
    task_size: jax.Array


class ICaRL(Buffered):
    """Incremental classifier and representation learning (Rebuffi et al. 2017).

    The loss is a binary cross-entropy for each class so far, over new and stored rows. Targets are
    the labels for this task's classes, and the last model's sigmoids for the others. Rows count as
    if the buffer were shuffled into a task as large as the last. Herding picks the exemplars.
    """

    name = "icarl"
    scenarios = ("class",)
    objectives = ("classification",)
    exclusive = True

    capacity: int = size(2000)

    def init(self, ctx: Context) -> Exemplars:
        features = jax.eval_shape(lambda: _features(ctx, ctx.problem.blank(1))).shape[1]
        means = jnp.zeros((ctx.problem.outputs, features))
        teacher = Snapshot.of(ctx.variables)
        return Exemplars(super().init(ctx), means, teacher, jnp.ones((), jnp.int32))

    def rehearse(self, ctx: Context, memory: Exemplars, batch: Batch) -> Batch:
        return self.draw(ctx, memory.buffer, batch)

    def emphasis(self, ctx: Context, memory: Exemplars) -> float:
        return 0.0

    def loss(self, ctx: Context, memory: Exemplars, new: Batch, old: Batch) -> jax.Array:
        teacher = ctx.with_variables(memory.teacher.variables)
        classes = jnp.arange(ctx.problem.outputs)
        current = jnp.isin(classes, jnp.asarray(ctx.problem.labels)[ctx.task])

        def mean_loss(rows: Batch) -> jax.Array:
            taught = jax.nn.sigmoid(teacher.outputs(rows.x, rows.task))
            targets = jnp.where(current, rows.y[:, None] == classes, taught)
            each = optax.sigmoid_binary_cross_entropy(rows.outputs, targets)
            return rows.mean(jnp.sum(each, 1, where=outputs_of_first(ctx, ctx.task + 1)))

        share = memory.buffer.size / (memory.buffer.size + memory.task_size)
        return (1 - share) * mean_loss(new) + share * mean_loss(old)

    def consolidate(
        self, ctx: Context, memory: Exemplars, data: TaskData
    ) -> tuple[Variables, Exemplars]:
        rows, labels = data.everything(), jnp.asarray(ctx.problem.labels)[ctx.task]
        members = (rows.y == labels[:, None]) & (rows.weight > 0)
        each = -(-self.capacity // jnp.sum(outputs_of_first(ctx, ctx.task + 1)))
        order = herd(_all_features(ctx, data.take, data.capacity), members, each)
        herded = data.replace(picks=jax.tree.map(lambda array: array[order], data.picks))
        buffer = self.rebalance(ctx, memory.buffer, herded)
        stored = buffer.contents()
        features = _all_features(ctx, stored.__getitem__, len(stored)) * stored.weight[:, None]
        means = _unit(jax.ops.segment_sum(features, stored.y, len(memory.means)))
        teacher = Snapshot.of(ctx.variables)
        return ctx.variables, Exemplars(buffer, means, teacher, jnp.maximum(data.size, 1))

    def predict(self, ctx: Context, memory: Exemplars, predictor: Predictor) -> Predictor:
        def nearness(variables: Variables, x: jax.Array, task: jax.Array) -> jax.Array:
            """Minus the squared distance to each mean."""
            cosines = _unit(ctx.with_variables(variables).features(x, task)) @ memory.means.T
            return jnp.where(jnp.any(memory.means != 0, 1), 2 * cosines - 2, MASKED)

        return nearness


def herd(features: jax.Array, members: jax.Array, count: jax.Array | int) -> jax.Array:
    """An order of the rows, in which each class's running mean stays nearest its true mean.

    `features` [rows, features] have length 1, and `members` is bool [classes, rows]. Only the first
    `count` rows of each class are chosen; the others follow as they came.
    """
    rows = len(features)
    sizes = members.sum(1, keepdims=True)
    means = members @ features / jnp.maximum(sizes, 1)

    def choose(turn: jax.Array, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        rank, total = carry
        free = members & (rank == rows)
        best = jnp.where(free, ((turn + 1) * means - total) @ features.T, -jnp.inf).argmax(1)
        rank = rank.at[jnp.where(free.any(1), best, rows)].set(turn, mode="drop")
        return rank, total + features[best]

    start = jnp.full(rows, rows), jnp.zeros_like(means)
    return jnp.argsort(jax.lax.fori_loop(0, jnp.minimum(count, sizes.max()), choose, start)[0])


def _unit(vectors: jax.Array) -> jax.Array:
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def _features(ctx: Context, rows: Batch) -> jax.Array:
    return _unit(ctx.features(rows.x, rows.task))


def _all_features(ctx: Context, take: Callable[[jax.Array], Batch], count: int) -> jax.Array:
    rows = min(ROWS_AT_ONCE, count)
    positions = jnp.arange(-(-count // rows) * rows).reshape(-1, rows) % count
    features = jax.lax.map(lambda some: _features(ctx, take(some)), positions)
    return features.reshape(positions.size, -1)[:count]
