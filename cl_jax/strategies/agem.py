"""Keeps each step from raising the loss on stored examples."""

import functools
import math

import jax
import jax.numpy as jnp
import optax

from cl_jax.context import Context, Params
from cl_jax.data.batches import TaskData
from cl_jax.memory.buffer import Buffer
from cl_jax.problem import Variables
from cl_jax.strategies.replay import Buffered
from cl_jax.strategies.settings import number, size


class AGEM(Buffered):
    """Averaged gradient episodic memory (Chaudhry et al. 2019).

    With r the gradient on stored rows, g becomes g - min(0, g.r) r / (r.r + epsilon). The buffer
    is shared out among the classes when a task ends, with at most `per_class` for each.
    """

    per_class: int = size(0, low=0)  # 0 sets no limit
    epsilon: float = number(1e-7)

    def project(self, ctx: Context, memory: Buffer, grads: Params) -> Params:
        rows = self.draw(ctx, memory, ctx.problem.blank(0))

        def stored_loss(params: Params) -> jax.Array:
            variables, x = {**ctx.variables, "params": params}, ctx.problem.scale(rows.x)
            raw, _ = ctx.apply(variables, x, rows.task, ctx.key(self.name))
            return rows.mean(ctx.objective.loss(ctx.problem.read(raw, rows.task), rows.y))

        reference = jax.grad(stored_loss)(ctx.params)
        overlap = _inner(grads, reference)
        length = _inner(reference, reference) + self.epsilon
        excess = jnp.where((overlap < 0) & (length > 0), overlap / length, 0)
        return jax.tree.map(lambda g, r: g - excess * r, grads, reference)

    def consolidate(self, ctx: Context, memory: Buffer, data: TaskData) -> tuple[Variables, Buffer]:
        return ctx.variables, self.rebalance(ctx, memory, data, self.per_class)


def _inner(a: Params, b: Params) -> jax.Array:
    """A plain `vdot` takes half of a small step on a CPU, where XLA adds faster than it reduces."""

    def folded(product: jax.Array) -> jax.Array:
        return functools.reduce(jnp.add, product.reshape(math.gcd(product.size, 8), -1))

    return optax.tree.sum(jax.tree.map(folded, optax.tree.mul(a, b)))
