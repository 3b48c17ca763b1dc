"""Progressive networks: a new column for each task, beside the frozen earlier ones."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from cl_jax.analysis.sensitivity import feature_fisher
from cl_jax.context import Apply, Context
from cl_jax.data.batches import Batch, TaskData
from cl_jax.models import columns
from cl_jax.models.columns import RANDOM, column_name, column_of, lineage, with_column
from cl_jax.models.pruning import best_first, check_prunable
from cl_jax.models.wiring import open_wiring, wiring_of
from cl_jax.problem import Problem, Variables
from cl_jax.strategies.base import Memory, Strategy
from cl_jax.strategies.settings import choice, fraction, internal, number

PRUNING_ROWS = 1024


class Progressive(Strategy):
    """Rusu et al. 2016, arXiv 1606.04671. Column k is a copy of the model, whose layer i gives

        W h^k + U relu(V (alpha h^{<k}) + c)    with adapters, or
        W h^k + U h^{<k}                        with plain laterals.

    h^{<k} [rows, ..., sum of widths] is the input of layer i in all earlier columns. U has the form
    of W. V acts on the last axis, so after a convolution it is a 1x1 convolution.

    With `keep` or `keep_inputs` below 1, each column trains, loses the features of least Fisher
    sensitivity, and trains on in smaller arrays for the last `retrain` of the task's steps.
    """

    laterals: str = choice("adapter", "plain")
    alpha: float = number(1.0)  # at the start; one is learned for each layer and earlier column
    width: float = fraction(1.0)  # of the columns after the first, relative to the model's
    keep: float = fraction(1.0)  # of each hidden layer's units
    keep_inputs: float = fraction(1.0)  # of the first layer's inputs
    retrain: float = fraction(0.5)
    newest: int = internal(0)
    cropped: bool = internal(False)  # whether the newest column has been pruned

    modular = True
    exclusive = True

    @property
    def prunes(self) -> bool:
        return min(self.keep, self.keep_inputs) < 1

    def phases(self, task: int) -> tuple[Strategy, ...]:
        forms = (False, True) if self.prunes else (False,)
        return tuple(self.replace(newest=task, cropped=cropped) for cropped in forms)

    def steps(self, scheduled: int) -> int:
        if not self.prunes:
            return scheduled
        later = columns.share(scheduled, self.retrain)
        return later if self.cropped else max(1, scheduled - later)

    def names(self) -> list[str]:
        return [column_name(task) for task in range(self.newest + 1)]

    def reads(self, name: str) -> list[str]:
        return self.names()[: self.names().index(name)]

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        wiring = open_wiring(ctx.problem, self.name)
        if self.prunes:
            check_prunable(wiring, self.keep_inputs < 1)
        alpha = self.alpha if self.laterals == "adapter" else None
        grown: Variables = {}
        sizes = {}
        for name in self.names():
            first = name == column_name(0)
            width, inputs = self._shape(name, self.cropped or name != column_name(self.newest))
            column, sizes[name] = columns.init_column(
                ctx.problem, wiring, ctx.key(name), width, inputs
            )
            if first and not (self.prunes and (self.cropped or self.newest)):
                column |= variables
            earlier, key = [sizes[other] for other in self.reads(name)], ctx.key(f"to {name}")
            final_width = self._shape(name, True)[0]
            column = columns.with_laterals(column, wiring, key, earlier, alpha, final_width)
            grown = with_column(grown, name, column)
        return grown

    def _shape(self, name: str, cropped: bool) -> tuple[float, float | None]:
        """The fractions of the model's hidden units and inputs that a column has."""
        width = 1.0 if name in (RANDOM, column_name(0)) else self.width
        keep, inputs = (self.keep, self.keep_inputs) if cropped and name != RANDOM else (1.0, 1.0)
        return width * keep, inputs if self.keep_inputs < 1 else None

    def forward(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        def progressive(variables: Variables, x: jax.Array, task: jax.Array, key: Any) -> Any:
            if key is None:
                return self._evaluate(ctx.problem, variables, x, task[0]), {}
            names = lineage(variables, self.newest)
            raw, statistics, _ = columns.run_lineage(ctx.problem, variables, names, x, key)[-1]
            others = {kind: variables[kind] for kind in statistics}
            return raw, with_column(others, names[-1], statistics)

        return progressive

    def _evaluate(self, problem: Problem, variables: Variables, x: jax.Array, task: Any) -> Any:
        """Runs only the columns that the task uses. A task that has none yet gets zeros."""
        passes: dict[str, columns.Pass] = {}
        lineages = [lineage(variables, own) for own in range(self.newest + 1)]
        for name in self.names():
            users = jnp.array([own for own, names in enumerate(lineages) if name in names])
            earlier = [passes[other].features for other in self.reads(name)]
            run = functools.partial(columns.run_column, problem, column_of(variables, name))
            passes[name] = _if_needed(jnp.any(users == task), run, x, earlier)
        raws = [passes[names[-1]].raw for names in lineages]
        return jnp.select([task == own for own in range(len(raws))], raws)

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        return columns.only_column(ctx.variables, column_name(self.newest))

    @property
    def consolidates(self) -> bool:
        return self.prunes and not self.cropped

    def consolidate(self, ctx: Context, memory: Memory, data: TaskData) -> tuple[Variables, Memory]:
        if not self.consolidates:
            return ctx.variables, memory
        name, rows = column_name(self.newest), data.first(PRUNING_ROWS).everything()
        importance = feature_fisher(ctx, self.newest, rows.x, rows.weight)[-1]
        column, wiring = column_of(ctx.variables, name), wiring_of(ctx.problem)
        column = best_first(column, wiring, importance, self._shape(name, True)[0])
        return with_column(ctx.variables, name, column), memory


class RandomColumn(Progressive):
    """The control for transfer: each task's column reads one random frozen column, and no other."""

    def names(self) -> list[str]:
        return [RANDOM, *super().names()]

    def reads(self, name: str) -> list[str]:
        return [] if name == RANDOM else [RANDOM]


def _if_needed(needed: jax.Array, function: Any, *args: Any) -> Any:
    """`function(*args)`, or zeros at no cost."""
    traced = jax.jit(function)
    shapes = jax.eval_shape(traced, *args)
    results = jax.lax.cond(needed, traced, lambda *_: jax.tree.map(jnp.zeros_like, shapes), *args)
    # A column must compile alike whether or not later ones read it, or its last bits would change.
    return jax.lax.optimization_barrier(results)
