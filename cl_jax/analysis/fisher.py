"""Means over examples of each parameter's squared or absolute gradient, in bounded memory."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from cl_jax.analysis.taps import tap
from cl_jax.context import Context, Params
from cl_jax.data.batches import Batch, TaskData

KINDS = ("exact", "sampled", "empirical")
ROWS = 251  # a prime, so that no other axis of a model is taken for the rows
GRADIENT_VALUES = 2**22  # held at once, on the general path
MOST_AT_ONCE = 16  # of rows, and of directions, on that path
Leaves = dict[int, jax.Array]  # some parameters, by their position among the leaves
# (outputs [rows, outputs], batch, the batch's number) -> directions [rows, k, outputs]
Directions = Callable[[jax.Array, Batch, jax.Array], jax.Array]


def fisher(ctx: Context, data: TaskData, kind: str = "exact", fast: bool = True) -> Params:
    """The diagonal Fisher information, like the parameters: F = mean_x E_y (d log p(y|x) / dw)^2.

    "exact" sums over every y under the model's own prediction, "sampled" draws one y from it, and
    "empirical" takes the data's label (Kunstner, Balles and Hennig 2019 compare them).
    """
    objective, problem = ctx.objective, ctx.problem

    def directions(outputs: jax.Array, batch: Batch, index: jax.Array) -> jax.Array:
        if kind == "empirical":
            return jax.grad(lambda z: objective.loss(z, batch.y).sum())(outputs)[:, None]
        if kind == "sampled":
            key = jax.random.fold_in(ctx.key("fisher"), index)
            return objective.sampled_gradient(outputs, key)[:, None]
        root = objective.fisher_root(outputs)
        needed = max(problem.labels.shape[1] - (objective.kind == "classification"), 1)
        if problem.heads is None or needed >= root.shape[1]:
            return root
        # Outputs that a task does not use give rows of zeros, which need no backward pass.
        kept = jax.lax.top_k(jnp.abs(root).sum(-1), needed)[1]
        return jnp.take_along_axis(root, kept[..., None], 1)

    return mean_gradient_size(ctx, data, directions, jnp.square, fast)


def mean_gradient_size(
    ctx: Context,
    data: TaskData,
    directions: Directions,
    size: Callable[[jax.Array], jax.Array],
    fast: bool = True,
) -> Params:
    """mean_x sum_k size(d (v_k . outputs(x)) / dw), for size = square or abs.

    A dense kernel's gradient on one example is the outer product of its input a and its output's
    gradient d, so the sum over examples is size(a)' size(d) (Goodfellow 2015). All other
    parameters, and with `fast` off all of them, take a backward pass for each example and k.
    """
    leaves, structure = jax.tree.flatten(ctx.params)

    def forward(leaves: Sequence[jax.Array], x: jax.Array, task: jax.Array) -> jax.Array:
        return ctx.with_params(jax.tree.unflatten(structure, leaves)).outputs(x, task)

    def add(totals: list[jax.Array], batch: Batch, index: jax.Array) -> list[jax.Array]:
        tapped = tap(lambda leaves, x: forward(leaves, x, batch.task), leaves, batch.x)
        outputs, pull_back, inputs = jax.vjp(tapped.run, tapped.nudges, has_aux=True)
        vectors = directions(outputs, batch, index) * batch.weight[:, None, None]
        sums = {}
        if fast:

            def add_direction(afters: Leaves, vector: jax.Array) -> tuple[Leaves, None]:
                (own,) = pull_back(vector)
                return {at: afters[at] + size(own[at].astype(jnp.float32)) for at in own}, None

            zeros = {at: jnp.zeros(nudge.shape) for at, nudge in tapped.nudges.items()}
            for at, after in jax.lax.scan(add_direction, zeros, vectors.swapaxes(0, 1))[0].items():
                before = size(inputs[at].astype(jnp.float32)) if at in inputs else None
                sums[at] = after.sum(0) if before is None else before.T @ after
        if others := {at: leaves[at] for at in (*tapped.others, *tapped.nudges) if at not in sums}:

            def of_row(own: Leaves, row: jax.Array) -> jax.Array:
                merged = [own.get(at, leaf) for at, leaf in enumerate(leaves)]
                return forward(merged, batch.x[row][None], batch.task[row][None])[0]

            sums |= _sum_one_by_one(of_row, others, vectors, size)
        return [total + sums.get(at, 0) for at, total in enumerate(totals)]

    totals = data.fold(add, [jnp.zeros(leaf.shape) for leaf in leaves], ROWS)
    return jax.tree.unflatten(structure, [total / jnp.maximum(data.size, 1) for total in totals])


def _sum_one_by_one(
    outputs_of: Callable[[Leaves, jax.Array], jax.Array],
    params: Leaves,
    vectors: jax.Array,
    size: Callable[[jax.Array], jax.Array],
) -> Leaves:
    """A row's directions [k, outputs] share its forward pass.

    A CPU takes one row at a time: several would make grouped convolutions, which are slow there.
    """
    rows, k, width = vectors.shape
    room = max(GRADIENT_VALUES // sum(leaf.size for leaf in params.values()), 1)
    directions = -(-k // -(-k // min(room, MOST_AT_ONCE)))
    together = 1 if jax.default_backend() == "cpu" else min(room // directions, MOST_AT_ONCE)
    padded = jnp.pad(vectors, ((0, -rows % together), (0, -k % directions), (0, 0)))
    positions = jnp.minimum(jnp.arange(len(padded)), rows - 1)
    zeros = {at: jnp.zeros(leaf.shape) for at, leaf in params.items()}

    def of_row(row: jax.Array, groups: jax.Array) -> Leaves:
        pull_back = jax.vjp(lambda own: outputs_of(own, row), params)[1]

        def add(sums: Leaves, group: jax.Array) -> tuple[Leaves, None]:
            (each,) = jax.vmap(pull_back)(group)
            # Plain additions fuse with `size`, and a reduction would not.
            return {at: functools.reduce(jnp.add, size(each[at]), sums[at]) for at in sums}, None

        return jax.lax.scan(add, zeros, groups)[0]

    def add_rows(totals: Leaves, some: tuple[jax.Array, jax.Array]) -> tuple[Leaves, None]:
        sums = jax.vmap(of_row)(*some)
        return {at: totals[at] + sums[at].sum(0) for at in totals}, None

    groups = padded.reshape(len(padded) // together, together, -1, directions, width)
    return jax.lax.scan(add_rows, zeros, (positions.reshape(-1, together), groups))[0]
