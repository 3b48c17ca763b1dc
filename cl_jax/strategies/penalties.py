"""One quadratic penalty that holds weights near old values, with five kinds of importance."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cl_jax.analysis.fisher import KINDS, fisher, mean_gradient_size
from cl_jax.context import Context, Params, Transition
from cl_jax.data.batches import Batch, TaskData
from cl_jax.objectives import MASKED
from cl_jax.problem import Variables
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.settings import choice, number, size


class Pull(NamedTuple):
    """Each field is shaped like the parameters."""

    importance: Params
    anchor: Params
    path: Params = None  # SI's integral over the current task


class Quadratic(Strategy):
    """strength * factor * sum(importance * (w - anchor)^2). A subclass says how these change."""

    factor: ClassVar[float] = 1.0  # as in each paper, so that published strengths carry over
    strength: float = number(1.0)

    def init(self, ctx: Context) -> Pull:
        return Pull(optax.tree.zeros_like(ctx.params), ctx.params)

    def penalty(self, params: Params, pull: Pull) -> jax.Array:
        terms = jax.tree.map(
            lambda w, importance, anchor: jnp.sum(importance * jnp.square(w - anchor)),
            params,
            pull.importance,
            pull.anchor,
        )
        return self.strength * self.factor * optax.tree.sum(terms)

    def loss(self, ctx: Context, memory: Pull, new: Batch, old: Any) -> jax.Array:
        return self.penalty(ctx.params, memory)

    def tightened(self, ctx: Context, pull: Pull, data: TaskData) -> Pull:
        """The pull once the task with this data is learned."""
        raise NotImplementedError

    def consolidate(self, ctx: Context, memory: Pull, data: TaskData) -> tuple[Variables, Pull]:
        return ctx.variables, self.tightened(ctx, memory, data)


class Anchor(Quadratic):
    """strength * |w - w*|^2, with w* the weights after the last task (Hsu et al. 2018)."""

    strength: float = number(0.1)

    def init(self, ctx: Context) -> Pull:
        return Pull(jax.tree.map(lambda _: jnp.zeros(()), ctx.params), ctx.params)

    def tightened(self, ctx: Context, pull: Pull, data: TaskData) -> Pull:
        return Pull(optax.tree.ones_like(pull.importance), ctx.params)


class EWC(Quadratic):
    """strength / 2 * sum_t F_t (w - w_t)^2, with F_t the Fisher (Kirkpatrick et al. 2017).

    The tasks' quadratics fold exactly into one, up to a constant: F = sum_t F_t, about
    sum_t F_t w_t / F. So its cost does not grow with the tasks.
    """

    factor = 0.5
    strength: float = number(100.0)
    fisher: str = choice(*KINDS)
    examples: int = size(0, low=0)  # that the Fisher is measured on; 0 is all

    def measure(self, ctx: Context, data: TaskData) -> Params:
        return fisher(ctx, data.first(self.examples), self.fisher)

    def tightened(self, ctx: Context, pull: Pull, data: TaskData) -> Pull:
        new = self.measure(ctx, data)
        total = optax.tree.add(pull.importance, new)

        def folded(w: jax.Array, anchor: jax.Array, old: jax.Array, total: jax.Array) -> jax.Array:
            return w + jnp.where(total > 0, old / total, 0) * (anchor - w)

        return Pull(total, jax.tree.map(folded, ctx.params, pull.anchor, pull.importance, total))


class OnlineEWC(EWC):
    """EWC about the latest weights, with F <- decay * F + F_t (Schwarz et al. 2018)."""

    decay: float = number(1.0, high=1.0)

    def tightened(self, ctx: Context, pull: Pull, data: TaskData) -> Pull:
        new = self.measure(ctx, data)
        return Pull(optax.tree.add_scale(new, self.decay, pull.importance), ctx.params)


class SI(Quadratic):
    """Synaptic intelligence (Zenke, Poole and Ganguli 2017).

    Each step adds -g * dw to a weight's path, with g the gradient without this penalty. Each task
    adds max(path, 0) / (its change over the task^2 + damping) to its importance.
    """

    damping: float = number(0.1, low=1e-12)

    def init(self, ctx: Context) -> Pull:
        return super().init(ctx)._replace(path=optax.tree.zeros_like(ctx.params))

    def observe(self, ctx: Context, memory: Pull, step: Transition) -> Pull:
        grads = optax.tree.sub(step.grads, jax.grad(self.penalty)(step.before, memory))
        work = optax.tree.mul(grads, optax.tree.sub(ctx.params, step.before))
        return memory._replace(path=optax.tree.sub(memory.path, work))

    def tightened(self, ctx: Context, pull: Pull, data: TaskData) -> Pull:
        def grown(w: jax.Array, old: jax.Array, anchor: jax.Array, path: jax.Array) -> jax.Array:
            return old + jnp.maximum(path, 0) / (jnp.square(w - anchor) + self.damping)

        importance = jax.tree.map(grown, ctx.params, *pull)
        return Pull(importance, ctx.params, optax.tree.zeros_like(ctx.params))


class MAS(Quadratic):
    """Memory aware synapses (Aljundi et al. 2018), which need no labels.

    Each task adds mean_x |d |outputs(x)|^2 / dw| to the importance.
    """

    examples: int = size(0, low=0)  # 0 is all

    def tightened(self, ctx: Context, pull: Pull, data: TaskData) -> Pull:
        def of_squared_norm(outputs: jax.Array, batch: Batch, index: jax.Array) -> jax.Array:
            return jnp.where(outputs > MASKED, 2 * outputs, 0)[:, None]

        new = mean_gradient_size(ctx, data.first(self.examples), of_squared_norm, jnp.abs)
        return Pull(optax.tree.add(pull.importance, new), ctx.params)
