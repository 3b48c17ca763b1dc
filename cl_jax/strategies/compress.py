"""Progress & Compress: a progressive network of two columns, whatever the number of tasks."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, path_aware_map, unflatten_dict

from cl_jax.context import Apply, Context, Params
from cl_jax.data.batches import Batch, TaskData
from cl_jax.models import columns
from cl_jax.models.columns import column_of, run_column, with_column
from cl_jax.models.layers import Path
from cl_jax.models.wiring import open_wiring
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory
from cl_jax.strategies.penalties import OnlineEWC
from cl_jax.strategies.per_task import ADDED, PerTask, heads
from cl_jax.strategies.settings import fraction, internal, number, size


class Compress(PerTask):
    """Schwarz et al. 2018, arXiv 1805.06370. The base is the model, with a head for each task.

    Progress: a fresh active column learns the task, with adapter laterals from the frozen base.
    Compress: for the last `distil` of the task's steps, the base minimises

        KL(active || base) + strength / 2 * F (w - w*)^2

    where w* is the base before this task, which the active column still reads. Then
    F <- decay * F + F_t / sum(F_t), with F_t the base's Fisher on this task.
    """

    strength: float = number(1000.0)
    decay: float = number(1.0, high=1.0)
    distil: float = fraction(0.5)
    examples: int = size(2048, low=0)  # that the Fisher is measured on; 0 is all
    compressing: bool = internal(False)

    def phases(self, task: int) -> tuple[Self, ...]:
        opening = (self.replace(opening=True),) if task else ()
        return (*opening, self, self.replace(compressing=True))

    def steps(self, scheduled: int) -> int:
        later = columns.share(scheduled, self.distil)
        return super().steps(later if self.compressing else max(1, scheduled - later))

    @property
    def _guard(self) -> OnlineEWC:
        return _SharedEWC(strength=self.strength, examples=self.examples, decay=self.decay)

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        wiring = open_wiring(ctx.problem, self.name)
        active, sizes = columns.init_column(ctx.problem, wiring, ctx.key("active"))
        active = columns.with_laterals(active, wiring, ctx.key("laterals"), [sizes], alpha=1.0)
        return with_column(variables, ADDED, active)

    def owned(self, ctx: Context) -> set[Path]:
        last = heads(ctx)
        return {path for path in flatten_dict(ctx.variables) if path[1:-1] in last}

    def init(self, ctx: Context) -> Memory:
        base = _base(ctx.variables)
        pull = self._guard.init(ctx.with_variables(base))
        return {**super().init(ctx), "pull": pull, "statistics": _statistics(base)}

    def forward(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        def either(variables: Variables, x: jax.Array, task: jax.Array, key: Any) -> Any:
            if key is None:
                raw = apply(_base(self.task_variables(variables, memory, task[0])), x, task, None)[
                    0
                ]
                if not self.compressing:
                    active = _active(ctx, variables, memory, x).raw
                    raw = jnp.where(task[0] < memory["live"], raw, active)
                return raw, {}
            if self.compressing:
                raw, statistics = apply(_base(variables), x, task, key)
                return raw, {kind: variables[kind] | own for kind, own in statistics.items()}
            raw, statistics, _ = _active(ctx, variables, memory, x, key)
            return raw, with_column(_statistics(variables), ADDED, statistics)

        return either

    def emphasis(self, ctx: Context, memory: Memory) -> float:
        return float(not self.compressing)

    def loss(self, ctx: Context, memory: Memory, new: Batch, old: Any) -> jax.Array | float:
        if not self.compressing:
            return 0.0
        raw = _active(ctx, ctx.variables, memory, ctx.problem.scale(new.x)).raw
        teacher = jax.lax.stop_gradient(ctx.problem.read(raw, new.task))
        penalty = self._guard.penalty(_base(ctx.variables)["params"], memory["pull"])
        return new.mean(ctx.objective.divergence(new.outputs, teacher, 1.0)) + penalty

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        return jax.tree.map_with_path(
            lambda path, _: (path[1].key == ADDED) != self.compressing, ctx.variables
        )

    def consolidate(self, ctx: Context, memory: Memory, data: TaskData) -> tuple[Variables, Memory]:
        if not self.compressing:
            return super().consolidate(ctx, memory, data)
        base = dataclasses.replace(ctx, variables=_base(ctx.variables), apply=ctx.problem.apply)
        pull = self._guard.tightened(base, memory["pull"], data)
        return ctx.variables, {**memory, "pull": pull, "statistics": _statistics(base.variables)}

    def open(self, ctx: Context, memory: Memory) -> tuple[Variables, Memory]:
        variables, memory = super().open(ctx, memory)
        return with_column(variables, ADDED, column_of(self.fresh(ctx), ADDED)), memory


class _SharedEWC(OnlineEWC):
    def measure(self, ctx: Context, data: TaskData) -> Params:
        """Each task counts alike. The head counts for nothing, as the next task has a new one."""
        last = heads(ctx)
        own = path_aware_map(
            lambda path, f: f * (path[:-1] not in last), super().measure(ctx, data)
        )
        return optax.tree.scale(1 / jnp.maximum(optax.tree.sum(own), 1e-30), own)


def _base(variables: Variables) -> Variables:
    return unflatten_dict({p: v for p, v in flatten_dict(variables).items() if p[1] != ADDED})


def _statistics(variables: Variables) -> Variables:
    return {kind: own for kind, own in variables.items() if kind != "params"}


def _active(
    ctx: Context, variables: Variables, memory: Memory, x: jax.Array, key: Any = None
) -> columns.Pass:
    before = {**memory["statistics"], "params": memory["pull"].anchor}
    features = run_column(ctx.problem, before, x).features
    return run_column(ctx.problem, column_of(variables, ADDED), x, [features], key)
