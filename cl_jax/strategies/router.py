"""Finds the task from the input alone."""

import jax
import jax.numpy as jnp

from cl_jax.context import Context, Predictor
from cl_jax.memory.density import Mixture
from cl_jax.problem import Variables
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.chain import chain
from cl_jax.strategies.class_density import Densities
from cl_jax.strategies.replay import SUPERVISED


class Router(Densities):
    """Predicts with the learned task whose inputs are most like x: argmax_t sum_y p(x | t, y).

    It gives a method with parts for each task the label that the class and domain scenarios
    withhold. It cannot tell apart tasks that have the same inputs.
    """

    scenarios = ("domain", "class")
    objectives = SUPERVISED
    neutral = True

    def route(self, ctx: Context, memory: Mixture, x: jax.Array) -> jax.Array:
        """The task [rows] of stored x; 0 before any is learned."""
        return jax.nn.logsumexp(self.log_densities(ctx, memory, x), 2).argmax(1)

    def predict(self, ctx: Context, memory: Mixture, predictor: Predictor) -> Predictor:
        def routed(variables: Variables, x: jax.Array, _: jax.Array) -> jax.Array:
            found = self.route(ctx, memory, x)

            def answer(task: jax.Array, outputs: jax.Array) -> jax.Array:
                def own() -> jax.Array:
                    answers = predictor(variables, x, jnp.full_like(found, task))
                    return jnp.where((found == task)[:, None], answers, outputs)

                return jax.lax.cond(jnp.any(found == task), own, lambda: outputs)

            blank = jnp.zeros((len(x), ctx.problem.outputs))
            return jax.lax.fori_loop(0, found.max() + 1, answer, blank)

        return routed


def with_router(strategy: Strategy, scenario: str) -> Strategy:
    """Adds a Router where a modular strategy would otherwise lack the task."""
    routed = scenario == "task" or any(isinstance(link, Router) for link in strategy.links)
    return chain(strategy, Router()) if strategy.modular and not routed else strategy
