"""Stores examples, and learns from nothing else."""

import jax

from cl_jax.context import Context
from cl_jax.data.batches import Batch, TaskData
from cl_jax.memory.buffer import Buffer
from cl_jax.problem import Variables
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.replay import Buffered
from cl_jax.strategies.settings import internal, size


class GDumb(Buffered):
    """A greedy sampler and a dumb learner (Prabhu, Torr and Dokania 2020).

    Each task refills a class-balanced buffer, and a fresh model then trains on the buffer alone,
    with the experiment's optimizer. The paper's CutMix and cosine schedule are not built in.
    """

    name = "gdumb"
    exclusive = True

    retrain_steps: int = size(0, low=0)  # 0 is the length of the task
    sampling: bool = internal(False)

    def phases(self, task: int) -> tuple[Strategy, ...]:
        return self.replace(sampling=True), self

    def steps(self, scheduled: int) -> int:
        return 0 if self.sampling else self.retrain_steps or scheduled

    @property
    def reads_stream(self) -> bool:
        return False

    def rehearse(self, ctx: Context, memory: Buffer, batch: Batch) -> Batch:
        return self.draw(ctx, memory, batch)

    def loss(self, ctx: Context, memory: Buffer, new: Batch, old: Batch) -> jax.Array:
        return ctx.mean_loss(old)

    def consolidate(self, ctx: Context, memory: Buffer, data: TaskData) -> tuple[Variables, Buffer]:
        if not self.sampling:
            return ctx.variables, memory
        return ctx.problem.init(ctx.key(self.name)), self.rebalance(ctx, memory, data)
