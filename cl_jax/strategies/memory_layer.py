"""A product-key memory, of which each step changes only a few rows."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict

from cl_jax.context import Apply, Context, Params
from cl_jax.data.batches import Batch, TaskData
from cl_jax.errors import UserError
from cl_jax.models.layers import Call, rewired
from cl_jax.models.wiring import Layer
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory, Strategy
from cl_jax.strategies.per_task import ADDED, heads, hidden_layers, pretrained, with_added
from cl_jax.strategies.settings import internal, size

HALF = 16  # the length of each half of a query
VALUES = ("params", ADDED, "values")


def look_up(table: Params, y: jax.Array, reads: int) -> tuple[jax.Array, jax.Array]:
    """The best rows [..., reads] for y [..., width], and their softmax weights.

    Row i * keys + j scores q1 . k1[i] + q2 . k2[j], so the best are among each half's best.
    """
    halves = (y @ table["query"]).reshape(*y.shape[:-1], 2, HALF)
    query, keys = (nn.standardize(vectors) for vectors in (halves, table["keys"]))
    scores, best = jax.lax.top_k(jnp.einsum("...hd,hkd->...hk", query, keys) / HALF**0.5, reads)

    def sums(first: jax.Array, second: jax.Array) -> jax.Array:
        return (first[..., None] + second[..., None, :]).reshape(*y.shape[:-1], -1)

    scores, chosen = jax.lax.top_k(sums(scores[..., 0, :], scores[..., 1, :]), reads)
    rows = sums(best[..., 0, :] * keys.shape[1], best[..., 1, :])
    return jnp.take_along_axis(rows, chosen, -1), jax.nn.softmax(scores)


def most_specific(counts: jax.Array, batches: Any, frequency: jax.Array, rows: int) -> jax.Array:
    """Marks the rows in use that rank highest by c / sum(c) * log((B + 1) / (df + 1))."""
    score = counts / jnp.maximum(counts.sum(), 1) * jnp.log((batches + 1) / (frequency + 1))
    best = jax.lax.top_k(jnp.where(counts > 0, score, -1), min(rows, len(counts)))[1]
    return jnp.zeros(len(counts), bool).at[best].set(True) & (counts > 0)


class MemoryLayer(Strategy):
    """y + sum_i softmax(s)_i V[i] on one hidden layer's output (Lin et al. 2025).

    The first task trains everything that is not pretrained. After it, a step changes only the
    `updates` rows of V that this batch uses much and earlier tasks' batches used little, and the
    head's units that no earlier task had. All tasks share V, so this needs no task label, and it
    lessens forgetting but does not rule it out.
    """

    keys: int = size(32)  # for each half of the query; V has keys^2 rows
    reads: int = size(8)
    updates: int = size(32)
    layer: int = size(0, low=0)  # which hidden layer, counted from 0
    first: bool = internal(False)

    def check(self, scenario: str, objective: str) -> None:
        super().check(scenario, objective)
        if self.reads > self.keys:
            raise UserError(f"memory_layer.reads must be at most its keys, {self.keys}.")

    def phases(self, task: int) -> tuple[Self, ...]:
        return (self.replace(first=task == 0),)

    def _host(self, ctx: Context) -> Layer:
        layers = hidden_layers(ctx, self.name)
        if self.layer >= len(layers):
            raise UserError(
                f"memory_layer.layer must be from 0 to {len(layers) - 1} in this model."
            )
        return layers[self.layer]

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        width = self._host(ctx).outputs[-1]
        table = {
            "query": nn.initializers.lecun_uniform()(ctx.key("query"), (width, 2 * HALF)),
            "keys": jax.random.normal(ctx.key("keys"), (2, self.keys, HALF)),
            "values": jnp.zeros((self.keys**2, width)),
        }
        return with_added(variables, table)

    def init(self, ctx: Context) -> Memory:
        return {"batches": jnp.int32(0), "frequency": jnp.zeros(self.keys**2, jnp.int32)}

    def forward(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        host = self._host(ctx).path

        def with_memory(variables: Variables, x: jax.Array, task: jax.Array, key: Any) -> Any:
            table = variables["params"][ADDED]

            def through(layer: Any, x: jax.Array, original: Call) -> jax.Array:
                y = original(x)
                if layer.path != host:
                    return y
                rows, weights = look_up(table, y, self.reads)
                return y + (weights[..., None] * table["values"][rows]).sum(-2).astype(y.dtype)

            with rewired(through):
                # A frozen base runs as in evaluation, with the statistics that it was frozen with.
                return apply(
                    variables, x, task, key if self.first and not pretrained(ctx) else None
                )

        return with_memory

    def _counts(self, ctx: Context, batch: Batch) -> jax.Array:
        """How often the batch reads each row."""
        host, outputs, problem = self._host(ctx).path, [], ctx.problem

        def record(layer: Any, x: jax.Array, original: Call) -> jax.Array:
            y = original(x)
            outputs.extend([y] if layer.path == host else [])
            return y

        with rewired(record):
            problem.apply(ctx.variables, problem.scale(batch.x), batch.task, None)
        rows = look_up(ctx.params[ADDED], outputs[0], self.reads)[0].reshape(len(batch), -1)
        return jnp.zeros(self.keys**2).at[rows].add(batch.weight[:, None])

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        flat, given = flatten_dict(ctx.variables), pretrained(ctx)
        mask: dict[Any, Any] = {path: self.first and path not in given for path in flat}
        if self.first:
            return unflatten_dict(mask)
        counts = self._counts(ctx, batch)
        mask[VALUES] = most_specific(counts, **memory, rows=self.updates)[:, None]
        if len(last := heads(ctx)) == 1:
            units = ctx.problem.labels if ctx.problem.heads is None else ctx.problem.heads
            earlier = jnp.where(jnp.arange(len(units))[:, None] < ctx.task, units, -1)
            for path in (path for path in flat if path[1:-1] in last):
                unit = jnp.arange(flat[path].shape[-1])
                mask[path] = jnp.isin(unit, units[ctx.task]) & ~jnp.isin(unit, earlier)
        return unflatten_dict(mask)

    def consolidate(self, ctx: Context, memory: Memory, data: TaskData) -> tuple[Variables, Memory]:
        def add(memory: Memory, batch: Batch, _: jax.Array) -> Memory:
            used = self._counts(ctx, batch) > 0
            return {"batches": memory["batches"] + 1, "frequency": memory["frequency"] + used}

        return ctx.variables, data.fold(add, memory, ctx.batch_size)
