"""Predicts with a moving average of the weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from cl_jax.context import Context, Predictor, Transition
from cl_jax.memory.snapshot import Snapshot
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.settings import number


class Average(NamedTuple):
    model: Snapshot
    mass: jax.Array  # the sum of the weights of all steps so far


class SlowWeights(Strategy):
    """Polyak averaging, like the stable model of CLS-ER (Arani, Sarfraz and Zonooz 2022).

    The variables of k steps ago count (1 - rate)^k, and the initial ones do not count. A rate of 0
    gives the plain mean, and 1 the latest variables. Training does not change.
    """

    rate: float = number(0.002, high=1.0)

    def init(self, ctx: Context) -> Average:
        return Average(Snapshot.of(ctx.variables), jnp.zeros(()))

    def observe(self, ctx: Context, memory: Average, step: Transition) -> Average:
        mass = (1 - self.rate) * memory.mass + 1

        def follow(slow: jax.Array, fast: jax.Array) -> jax.Array:
            if not jnp.issubdtype(fast.dtype, jnp.floating):
                return fast
            return (slow + (fast - slow) * (1 / mass)).astype(slow.dtype)

        return Average(jax.tree.map(follow, memory.model, Snapshot.of(ctx.variables)), mass)

    def predict(self, ctx: Context, memory: Average, predictor: Predictor) -> Predictor:
        return lambda variables, x, task: predictor(memory.model.variables, x, task)
