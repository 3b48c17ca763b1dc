"""Replays what the model said about an example when it was stored."""

import jax
import jax.numpy as jnp

from cl_jax.context import Context, Transition
from cl_jax.data.batches import Batch
from cl_jax.memory.buffer import Buffer
from cl_jax.objectives import MASKED
from cl_jax.strategies.replay import Buffered
from cl_jax.strategies.settings import number


class DER(Buffered):
    """Dark experience replay (Buzzega et al. 2020): loss = L(new) + alpha mean (z - f(x))^2.

    A reservoir keeps each x with its outputs z [outputs] from the step that stored it. As in the
    authors' code, the mean is over outputs as well as rows. It leaves out other tasks' heads, and
    outputs that were added later.
    """

    alpha: float = number(0.5)

    def init(self, ctx: Context) -> Buffer:
        unknown = jnp.full((self.capacity, ctx.problem.outputs), MASKED, jnp.float32)
        return Buffer.like(ctx.problem.blank(self.capacity).replace(stored=unknown))

    def rehearse(self, ctx: Context, memory: Buffer, batch: Batch) -> tuple[Batch, ...]:
        return (self.draw(ctx, memory, batch),)

    def loss(self, ctx: Context, memory: Buffer, new: Batch, old: tuple[Batch, ...]) -> jax.Array:
        rows = old[0]
        known = (rows.stored > MASKED) & (rows.outputs > MASKED)
        error = jnp.where(known, rows.outputs - rows.stored, 0)
        return self.alpha * rows.mean(jnp.sum(error**2, 1) / jnp.maximum(jnp.sum(known, 1), 1))

    def observe(self, ctx: Context, memory: Buffer, step: Transition) -> Buffer:
        return self.offer_step(ctx, memory, step, stored=step.batch.outputs)


class DERPP(DER):
    """DER++ (Buzzega et al. 2020): DER's loss + beta L(a second draw, with its labels)."""

    beta: float = number(0.5)

    def rehearse(self, ctx: Context, memory: Buffer, batch: Batch) -> tuple[Batch, ...]:
        return self.draw(ctx, memory, batch), self.draw(ctx, memory, batch, "labels")

    def loss(self, ctx: Context, memory: Buffer, new: Batch, old: tuple[Batch, ...]) -> jax.Array:
        labelled = ctx.mean_loss(old[1])
        return super().loss(ctx, memory, new, old) + self.beta * labelled
