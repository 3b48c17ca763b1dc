"""Replay in which new examples do not push down the classes that they do not hold."""

import jax
import jax.numpy as jnp

from cl_jax.context import Context, Transition
from cl_jax.data.batches import Batch
from cl_jax.memory.buffer import Buffer
from cl_jax.objectives import MASKED
from cl_jax.strategies.replay import Buffered, outputs_of_first


class ERACE(Buffered):
    """Asymmetric cross-entropy (Caccia et al. 2022): L(new, over some classes) + L(stored).

    The new rows' softmax leaves out each class that has been met but is not in their batch. The
    first task trains as usual, and only fills the reservoir.
    """

    name = "er_ace"
    scenarios = ("task", "class")
    objectives = ("classification",)

    def rehearse(self, ctx: Context, memory: Buffer, batch: Batch) -> Batch:
        rows = self.draw(ctx, memory, batch)
        return rows.replace(weight=rows.weight * (ctx.task > 0))

    def emphasis(self, ctx: Context, memory: Buffer) -> float:
        return 0.0

    def loss(self, ctx: Context, memory: Buffer, new: Batch, old: Batch) -> jax.Array:
        present = new.weight @ jax.nn.one_hot(new.y, ctx.problem.outputs) > 0
        spared = outputs_of_first(ctx, ctx.task + 1) & ~present & (ctx.task > 0)
        own = new.mean(ctx.objective.loss(jnp.where(spared, MASKED, new.outputs), new.y))
        return own + ctx.mean_loss(old)

    def observe(self, ctx: Context, memory: Buffer, step: Transition) -> Buffer:
        return self.offer_step(ctx, memory, step)
