"""The one train step, and its two companions. All are pure, and written for a single seed."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cl_jax.context import Clock, Context, Params, Transition
from cl_jax.data.batches import Batch, TaskData
from cl_jax.problem import Variables
from cl_jax.training.state import Setup, State, context


class StepReport(NamedTuple):
    """What a step saw, before its update. XLA drops whatever the caller does not use."""

    loss: jax.Array  # of the new rows
    score: jax.Array
    seen: jax.Array  # [tasks]: rows trained on, new and rehearsed
    grads: Params


def train_step(setup: Setup, state: State, batch: Batch, clock: Clock) -> tuple[State, StepReport]:
    strategy, memory = setup.strategy, state.memory
    ctx = context(setup, state, clock)
    rehearsed = strategy.rehearse(ctx, memory, batch)

    def total_loss(params: Params) -> tuple[jax.Array, Any]:
        here = ctx.with_params(params)
        (new, old), statistics = _forward_together(here, (batch, rehearsed))
        own = ctx.mean_loss(new)
        total = strategy.emphasis(here, memory) * own + strategy.loss(here, memory, new, old)
        return total, (own, new, statistics)

    grads, (loss, new, statistics) = jax.grad(total_loss, has_aux=True)(ctx.params)
    mask = strategy.trainable(ctx, memory, new)
    if mask is True:
        mask = jax.tree.map(lambda _: True, state.variables)
    grads = _where(
        mask["params"], strategy.project(ctx, memory, grads), optax.tree.zeros_like(grads)
    )
    updates, optimizer = setup.optimizer().update(grads, state.optimizer, ctx.params)
    params = optax.apply_updates(ctx.params, updates)
    # Masking the gradient is not enough: momentum and weight decay would still move the weights.
    variables = _where(mask, {**state.variables, **statistics, "params": params}, state.variables)
    optimizer = _spare_frozen(mask["params"], optimizer, state.optimizer)
    step = Transition(new, grads, ctx.params)
    memory = strategy.observe(ctx.with_variables(variables), memory, step)

    tasks = setup.problem.tasks
    seen: Any = sum(
        b.weight @ jax.nn.one_hot(b.task, tasks) for b in _batches((batch, rehearsed))[0]
    )
    score = new.mean(ctx.objective.score(new.outputs, new.y))
    return State(variables, optimizer, memory), StepReport(loss, score, seen, grads)


def consolidate(setup: Setup, state: State, data: TaskData, clock: Clock) -> State:
    variables, memory = setup.strategy.consolidate(context(setup, state, clock), state.memory, data)
    return state.replace(variables=variables, memory=memory)


def predict(setup: Setup, state: State, x: jax.Array, task: jax.Array) -> jax.Array:
    """Outputs [rows, outputs] for stored x. Only the task scenario passes `task` [rows] on."""
    ctx = context(setup, state, Clock())
    predictor = setup.strategy.predict(
        ctx, state.memory, lambda variables, x, task: ctx.with_variables(variables).outputs(x, task)
    )
    given = task if setup.problem.scenario == "task" else jnp.zeros_like(task)
    return predictor(state.variables, x, given)


def _batches(tree: Any) -> tuple[list[Batch], Any]:
    return jax.tree.flatten(tree, is_leaf=lambda node: isinstance(node, Batch))


def _forward_together(ctx: Context, tree: Any) -> tuple[Any, Variables]:
    """One forward pass in training mode, which fills in the outputs of all batches in the tree."""
    batches, structure = _batches(tree)
    x = ctx.problem.scale(jnp.concatenate([batch.x for batch in batches]))
    task = jnp.concatenate([batch.task for batch in batches])
    raw, statistics = ctx.apply(ctx.variables, x, task, ctx.key("forward"))
    cuts = list(itertools.accumulate(map(len, batches)))[:-1]
    parts = zip(jnp.split(raw, cuts), jnp.split(ctx.problem.read(raw, task), cuts), strict=True)
    filled = [b.replace(raw=r, outputs=o) for b, (r, o) in zip(batches, parts, strict=True)]
    return jax.tree.unflatten(structure, filled), statistics


def _where(mask: Any, new: Any, old: Any) -> Any:
    def pick(free: Any, new: jax.Array, old: jax.Array) -> jax.Array:
        return (new if free else old) if isinstance(free, bool) else jnp.where(free, new, old)

    return jax.tree.map(pick, mask, new, old)


def _spare_frozen(mask: Params, new: optax.OptState, old: optax.OptState) -> optax.OptState:
    """Keeps the moments of wholly frozen arrays as they were, so that XLA drops their updates."""
    structure: Any = jax.tree.structure(mask)
    moving = jax.tree.map(lambda free: free is not False, mask)

    def like_params(node: Any) -> bool:
        return structure == jax.tree.structure(node)

    return jax.tree.map(
        lambda new, old: _where(moving, new, old) if like_params(new) else new,
        new,
        old,
        is_leaf=like_params,
    )
