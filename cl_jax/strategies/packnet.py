"""Packs many tasks into one network by pruning."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict

from cl_jax.context import Context
from cl_jax.data.batches import Batch, TaskData
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory
from cl_jax.strategies.per_task import PerTask, matrices
from cl_jax.strategies.settings import check_number, internal, number, static

FREE = 0  # Any other owner is a task, counted from 1.


def smallest(weights: jax.Array, among: jax.Array, share: Any) -> jax.Array:
    """Marks that share of the entries `among` that are least in magnitude, and any ties."""
    sizes = jnp.where(among, jnp.abs(weights), jnp.inf)
    count = jnp.floor(share * among.sum()).astype(jnp.int32)
    return among & (count > 0) & (sizes <= jnp.sort(sizes, None, stable=False)[count - 1])


class PackNet(PerTask):
    """Train the free weights, free the smallest again, retrain the rest (Mallya and Lazebnik 2018).

    Task k computes with the weights of tasks 1 to k, and changes only its own. Each matrix is
    pruned by itself. Biases and normalisation parameters train on the first task only.
    """

    name = "packnet"
    has_base = False

    prune: float = number(0.75, high=1.0)
    retrain: float = static(1 / 3)  # the share of a task's steps that come after pruning
    pruned: bool = internal(False)

    def check(self, scenario: str, objective: str) -> None:
        super().check(scenario, objective)
        check_number("packnet.retrain", self.retrain, high=1.0)

    def phases(self, task: int) -> tuple[Self, ...]:
        return (*super().phases(task), self.replace(pruned=True))

    def steps(self, scheduled: int) -> int:
        after = round(self.retrain * scheduled)
        return super().steps(after if self.pruned else scheduled - after)

    def init(self, ctx: Context) -> Memory:
        params, dtype = flatten_dict(ctx.params), "uint8" if ctx.problem.tasks < 256 else "uint16"
        owners = {".".join(path): jnp.ones(params[path].shape, dtype) for path in matrices(ctx)}
        return {**super().init(ctx), "owners": owners}

    def _masked(self, variables: Variables, owners: Any, task: Any) -> Variables:
        flat = flatten_dict(variables["params"])
        for path, weights in flat.items():
            if (owner := owners.get(".".join(path))) is not None:
                flat[path] = jnp.where((owner != FREE) & (owner <= task + 1), weights, 0)
        return {**variables, "params": unflatten_dict(flat)}

    def task_variables(self, variables: Variables, memory: Memory, task: Any) -> Variables:
        variables = super().task_variables(variables, memory, task)
        return self._masked(variables, memory["owners"], task)

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        owned = self.owned(ctx)

        def free(path: tuple[str, ...]) -> Any:
            if (owner := memory["owners"].get(".".join(path[1:]))) is not None:
                return owner == ctx.task + 1
            return path in owned or ctx.task == 0

        return unflatten_dict({path: free(path) for path in flatten_dict(ctx.variables)})

    def consolidate(self, ctx: Context, memory: Memory, data: TaskData) -> tuple[Variables, Memory]:
        variables, memory = super().consolidate(ctx, memory, data)
        if self.pruned:
            return variables, memory
        flat, mine, owners = flatten_dict(variables["params"], sep="."), ctx.task + 1, {}
        for name, owner in memory["owners"].items():
            if self.opening:
                owners[name] = jnp.where(owner == FREE, mine, owner).astype(owner.dtype)
            else:
                owners[name] = jnp.where(
                    smallest(flat[name], owner == mine, self.prune), FREE, owner
                )
        # Free weights are kept at 0, so that training needs no mask in its forward pass.
        return self._masked(variables, owners, ctx.task), {**memory, "owners": owners}
