"""Trains on stored examples beside the new ones."""

from typing import Any

import jax
import jax.numpy as jnp

from cl_jax.context import Context, Transition
from cl_jax.data.batches import Batch, TaskData
from cl_jax.errors import UserError
from cl_jax.memory.buffer import Buffer
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory, Strategy
from cl_jax.strategies.settings import choice, number, size

SUPERVISED: tuple[str, ...] = ("classification", "regression")


def outputs_of_first(ctx: Context, tasks: jax.Array) -> jax.Array:
    """Which outputs [outputs] the first `tasks` tasks use."""
    labels = jnp.where(jnp.arange(ctx.problem.tasks)[:, None] < tasks, ctx.problem.labels, -1)
    return jnp.zeros(ctx.problem.outputs + 1, bool).at[labels].set(True)[:-1]


class Buffered(Strategy):
    """What all strategies with stored examples share."""

    objectives = SUPERVISED

    capacity: int = size(500)
    rows: int = size(0, low=0)  # drawn in each step; 0 is the batch size

    def init(self, ctx: Context) -> Memory:
        return Buffer.like(ctx.problem.blank(self.capacity))

    def draw(self, ctx: Context, buffer: Buffer, batch: Batch, purpose: str = "draw") -> Batch:
        return buffer.draw(ctx.key(f"{self.name} {purpose}"), self.rows or ctx.batch_size, batch)

    def storable(self, ctx: Context, batch: Batch) -> jax.Array | bool:
        """Which rows [rows] may be stored. A subclass can leave some out."""
        return True

    def offer(self, ctx: Context, buffer: Buffer, batch: Batch, key: jax.Array) -> Buffer:
        return buffer.offer(key, batch.replace(weight=batch.weight * self.storable(ctx, batch)))

    def offer_step(
        self, ctx: Context, buffer: Buffer, step: Transition, stored: Any = None
    ) -> Buffer:
        # Waiting for a gradient puts this write after the step's reads. Only then does XLA write
        # in place; it would otherwise copy the whole buffer twice in every step.
        sound = ~jnp.isnan(min(jax.tree.leaves(step.grads), key=jnp.size)).any()
        batch = step.batch.replace(weight=step.batch.weight * sound, stored=stored)
        return self.offer(ctx, buffer, batch, ctx.key(f"{self.name} offer"))

    def rebalance(self, ctx: Context, buffer: Buffer, data: TaskData, per_class: int = 0) -> Buffer:
        weight = data.picks.weight * self.storable(ctx, data.everything())
        data = data.replace(picks=data.picks._replace(weight=weight))
        by_label = ctx.problem.scenario == "class" and ctx.objective.kind == "classification"
        return buffer.rebalance(data, per_class, across_tasks=by_label)


class Mixed(Strategy):
    """loss = (1 - s) new + s old, where s is `mix`, or "by_task" 1 - 1/t in task t = 1, 2, ..."""

    mix: float = number(0.5, high=1.0)
    weighting: str = choice("fixed", "by_task")

    def has_past(self, ctx: Context, memory: Memory) -> jax.Array:
        return ctx.task > 0

    def share(self, ctx: Context, memory: Memory) -> jax.Array:
        share = self.mix if self.weighting == "fixed" else ctx.task / (ctx.task + 1)
        return jnp.where(self.has_past(ctx, memory), share, 0.0)

    def emphasis(self, ctx: Context, memory: Memory) -> jax.Array:
        return 1 - self.share(ctx, memory)


class Replay(Mixed, Buffered):
    """Experience replay (Chaudhry et al. 2019): loss = (1 - s) L(new rows) + s L(stored rows).

    A "reservoir" is a uniform sample of the stream. It takes rows at every step or, with
    `earlier_only`, when a task ends, so that the current task is never replayed. A "balanced"
    buffer is shared out among the classes when a task ends, with at most `per_class` for each.
    """

    buffer: str = choice("reservoir", "balanced")
    per_class: int = size(0, low=0)  # 0 sets no limit
    earlier_only: bool = choice(False, True)

    def check(self, scenario: str, objective: str) -> None:
        super().check(scenario, objective)
        if self.per_class and self.buffer != "balanced":
            raise UserError(f"{self.name}.per_class needs {self.name}.buffer=balanced.")

    def has_past(self, ctx: Context, memory: Buffer) -> jax.Array:
        return memory.size > 0

    def rehearse(self, ctx: Context, memory: Buffer, batch: Batch) -> Batch:
        return self.draw(ctx, memory, batch)

    def loss(self, ctx: Context, memory: Buffer, new: Batch, old: Batch) -> jax.Array:
        return self.share(ctx, memory) * ctx.mean_loss(old)

    def observe(self, ctx: Context, memory: Buffer, step: Transition) -> Buffer:
        if self.buffer == "balanced" or self.earlier_only:
            return memory
        return self.offer_step(ctx, memory, step)

    def consolidate(self, ctx: Context, memory: Buffer, data: TaskData) -> tuple[Variables, Buffer]:
        def offer(buffer: Buffer, batch: Batch, index: jax.Array) -> Buffer:
            return self.offer(ctx, buffer, batch, jax.random.fold_in(ctx.key(self.name), index))

        if self.buffer == "balanced":
            memory = self.rebalance(ctx, memory, data, self.per_class)
        elif self.earlier_only:
            memory = data.fold(offer, memory)
        return ctx.variables, memory
