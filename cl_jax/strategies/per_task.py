"""What all strategies with a shared base and a part for each task have in common.

One part is live, among the model's variables. Those of earlier tasks lie in a bank, in memory. So
shapes stay as they are from task to task, and a step costs the same however many came before.
"""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from cl_jax.context import Apply, Context, Params
from cl_jax.data.batches import Batch, TaskData
from cl_jax.models.layers import Path
from cl_jax.models.wiring import Layer, require_layers, wiring_of
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory, Strategy
from cl_jax.strategies.settings import choice, internal

ADDED = "added"  # the key, in "params", of what a strategy adds to the model


def heads(ctx: Context) -> set[Path]:
    return wiring_of(ctx.problem).heads


def norm_layers(params: Params) -> set[Path]:
    """The layers with a learned scale, as all of Flax's normalisation layers have."""
    return {path[:-1] for path in flatten_dict(params) if path[-1] == "scale"}


def hidden_layers(ctx: Context, user: str) -> list[Layer]:
    """Every dense or convolutional layer that is no head, once. There must be one."""
    last = heads(ctx)
    layers = list({layer.path: layer for layer in ctx.layers()}.values())
    return [
        layer for layer in require_layers(layers, len(last) + 1, user) if layer.path not in last
    ]


def matrices(ctx: Context) -> list[Path]:
    """The parameters outside the heads with two or more axes. Attention's biases are not meant."""
    last, params = heads(ctx), flatten_dict(ctx.params)
    return [p for p in params if params[p].ndim > 1 and p[-1] != "bias" and p[:-1] not in last]


def pretrained(ctx: Context) -> set[Path]:
    """The variables whose initial values the user gave."""
    return set(flatten_dict(ctx.problem.weights or {}))


def is_added(path: Path) -> bool:
    return path[:2] == ("params", ADDED)


def with_added(variables: Variables, added: Params) -> Variables:
    return {**variables, "params": {**variables["params"], ADDED: added}}


class PerTask(Strategy):
    """Gives each task its own head, its own running statistics, and whatever `extend` adds.

    The rest is the base. It trains on the first task and is then frozen, except that pretrained
    weights are frozen from the start. Each later task begins with a fresh part and optimizer.
    """

    modular = True
    exclusive = True
    owns_norms: ClassVar[bool] = False  # whether a part has the scales and biases of norm layers
    has_base: ClassVar[bool] = True  # If not, the first task shares the others' compiled step.

    head: str = choice("fresh", "first")  # a new task's head is random, or a copy of the first's
    first: bool = internal(False)
    opening: bool = internal(False)  # a phase of no steps, which banks the last task's part

    def phases(self, task: int) -> tuple[Self, ...]:
        return (self.replace(opening=True), self) if task else (self.replace(first=self.has_base),)

    def steps(self, scheduled: int) -> int:
        return 0 if self.opening else scheduled

    def owned(self, ctx: Context) -> set[Path]:
        """The variables that make up a task's part."""
        layers = heads(ctx) | (norm_layers(ctx.params) if self.owns_norms else set())
        paths = flatten_dict(ctx.variables)
        return {p for p in paths if p[0] != "params" or is_added(p) or p[1:-1] in layers}

    def init(self, ctx: Context) -> Memory:
        """The last task's part stays live, so the bank is one short of the number of tasks."""
        flat, slots = flatten_dict(ctx.variables), ctx.problem.tasks - 1
        paths = sorted(self.owned(ctx)) if slots else ()  # A set's order would miss the cache.
        bank = {
            path: jnp.zeros_like(flat[path], shape=(slots, *flat[path].shape)) for path in paths
        }
        return {"bank": unflatten_dict(bank), "live": jnp.int32(0)}

    def task_variables(self, variables: Variables, memory: Memory, task: Any) -> Variables:
        """The variables with this task's part in place. Tasks to come get the live one."""
        flat = flatten_dict(variables)
        for path, parts in flatten_dict(memory["bank"]).items():
            flat[path] = jnp.where(task < memory["live"], jnp.asarray(parts)[task], flat[path])
        return unflatten_dict(flat)

    def network(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        """The model with whatever `extend` added, as a function of one task's variables."""
        return apply

    def forward(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        network = self.network(ctx, memory, apply)

        def by_task(variables: Variables, x: jax.Array, task: jax.Array, key: Any) -> Any:
            if key is None:  # Only the live part is ever trained.
                variables = self.task_variables(variables, memory, task[0])
            return network(variables, x, task, key)

        return by_task

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        owned, given = self.owned(ctx), pretrained(ctx)

        def free(path: Path) -> bool:
            if self.first and not given:
                return not is_added(path)  # The base itself is what serves the first task.
            return path in owned or (self.first and path not in given)

        return unflatten_dict({path: free(path) for path in flatten_dict(ctx.variables)})

    def consolidate(self, ctx: Context, memory: Memory, data: TaskData) -> tuple[Variables, Memory]:
        return self.open(ctx, memory) if self.opening else (ctx.variables, memory)

    def open(self, ctx: Context, memory: Memory) -> tuple[Variables, Memory]:
        """Banks the live part, and puts a new one in its place."""
        flat, fresh = flatten_dict(ctx.variables), flatten_dict(self.fresh(ctx))
        bank, renewed = flatten_dict(memory["bank"]), self.renewed(ctx)
        for path, parts in bank.items():
            bank[path] = parts.at[memory["live"]].set(flat[path])
            flat[path] = fresh[path] if path in renewed else bank[path][0]
        live = jnp.asarray(ctx.task, jnp.int32)
        return unflatten_dict(flat), {**memory, "bank": unflatten_dict(bank), "live": live}

    def fresh(self, ctx: Context) -> Variables:
        """Initial variables, drawn anew for each task."""
        return self.extend(ctx, ctx.problem.init(ctx.key("weights")))

    def renewed(self, ctx: Context) -> set[Path]:
        """What a new part takes from `fresh`. It takes the rest from the first task's part."""
        layers = heads(ctx) if self.head == "fresh" else set()
        own = {path for path in self.owned(ctx) if is_added(path) or path[1:-1] in layers}
        return own | pretrained(ctx)
