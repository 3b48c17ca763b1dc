"""Programs like `chunks.evaluate` that tell what a Router's mistakes cost."""

from typing import Any

import jax
import jax.numpy as jnp

from cl_jax.context import Clock
from cl_jax.data.batches import Picks
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.chain import Chain
from cl_jax.strategies.router import Router
from cl_jax.training import chunks
from cl_jax.training.state import Setup, State, context


def router_position(strategy: Strategy) -> int | None:
    """Where the Router is in a chain, if there is one."""
    found = [at for at, link in enumerate(strategy.links) if isinstance(link, Router)]
    return found[0] if found and isinstance(strategy, Chain) else None


def with_label(setup: Setup, state: State, maps: chunks.Maps, picks: Picks, data: Any) -> jax.Array:
    """The scores when the true task is given."""
    at = router_position(setup.strategy)
    pairs = zip(setup.strategy.links, state.memory, strict=True)
    links, memory = zip(*(pair for index, pair in enumerate(pairs) if index != at), strict=True)
    told = setup.replace(strategy=Chain(links), problem=setup.problem.replace(scenario="task"))
    return chunks.evaluate(told, state.replace(memory=memory), maps, picks, data)


def found(setup: Setup, state: State, maps: chunks.Maps, picks: Picks, data: Any) -> jax.Array:
    """How many examples of each batch are routed to their own task."""
    at: Any = router_position(setup.strategy)
    router: Any = setup.strategy.links[at]
    ctx, examples = context(setup, state, Clock()), maps.over(data)

    def total(own: Picks) -> jax.Array:
        routed = router.route(ctx, state.memory[at], examples.load(own).x)
        return jnp.sum((routed == own.task) * own.weight)

    return jax.lax.map(total, picks)
