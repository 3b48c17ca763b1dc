"""One seed's fixed setup and changing state, and how the state starts and grows."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.tree_util import Partial

from cl_jax.context import Clock, Context
from cl_jax.models.wiring import wiring_of
from cl_jax.problem import Problem, Variables
from cl_jax.strategies.base import Memory, Strategy


class Setup(struct.PyTreeNode):
    """All that is fixed within a phase. Its leaves may differ from lane to lane."""

    problem: Problem
    strategy: Strategy
    optimizer: Partial  # builds the optax optimizer inside the trace, so its numbers can be swept
    entropy: Any  # uint32 [2]
    batch_size: int = struct.field(pytree_node=False)


class State(struct.PyTreeNode):
    variables: Variables
    optimizer: optax.OptState
    memory: Memory


def entropy(seed: int) -> np.ndarray:
    return np.random.SeedSequence(seed).generate_state(2)


def context(setup: Setup, state: State, clock: Clock) -> Context:
    plain = _plain_context(setup, state.variables, clock)
    return dataclasses.replace(
        plain, apply=setup.strategy.forward(plain, state.memory, plain.apply)
    )


def _plain_context(setup: Setup, variables: Variables, clock: Clock) -> Context:
    problem = setup.problem
    return Context(problem, variables, problem.apply, setup.entropy, clock, setup.batch_size)


def init_state(setup: Setup) -> State:
    """The initial weights depend on the seed alone, so that strategies are compared in pairs."""
    ctx = _plain_context(setup, {}, Clock())
    ctx = ctx.with_variables(setup.problem.init(ctx.key("weights")))
    ctx = ctx.with_variables(setup.strategy.extend(ctx, ctx.variables))
    return State(ctx.variables, setup.optimizer().init(ctx.params), setup.strategy.init(ctx))


def refit(setup: Setup, state: State) -> State:
    """The state in the shapes that `setup` needs: a fresh one, with the old in its leading corners.

    This one rule adds classes, heads and columns, and crops pruned layers.
    """
    old = dict(jax.tree.leaves_with_path(state))

    def paste(path: Any, fresh: jax.Array) -> jax.Array:
        if path not in old or jnp.ndim(old[path]) != jnp.ndim(fresh):
            return fresh
        if old[path].shape == fresh.shape:
            return old[path]  # so that its random start is never compiled
        corner = tuple(
            slice(min(sizes)) for sizes in zip(fresh.shape, old[path].shape, strict=True)
        )
        return fresh.at[corner].set(old[path][corner])

    return jax.tree.map_with_path(paste, jax.tree.map(jnp.asarray, init_state(setup)))


def reset_optimizer(setup: Setup, state: State) -> State:
    return state.replace(optimizer=setup.optimizer().init(state.variables["params"]))


def count(tree: Any) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def count_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def count_costs(state: State) -> tuple[int, int]:
    """Parameters, and bytes of memory. What a memory keeps under a key "params" is parameters."""
    kept = jax.tree.leaves_with_path(state.memory)
    banked = [leaf for path, leaf in kept if jax.tree_util.DictKey("params") in path]
    parameters = count(state.variables["params"]) + count(banked)
    return parameters, count_bytes(state.memory) - count_bytes(banked)


def activation_bytes(setup: Setup) -> int:
    """A generous guess at the working memory of one lane's batches."""
    layers = wiring_of(setup.problem).layers
    values = sum(math.prod(layer.inputs) + math.prod(layer.outputs) for layer in layers)
    return 16 * values * max(3 * setup.batch_size, 512)
