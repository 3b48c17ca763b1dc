"""Copies of any Flax model side by side, joined by lateral connections (Rusu et al. 2016).

Each collection of the variables holds one entry for each column. A column's own variables are the
model's, in any width, with its laterals among the parameters. A lineage is a list of columns, each
of which reads all those before it. Layers are numbered in their order of call, and the features of
layer i are its input, h_{i-1}.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import flatten_dict

from cl_jax.errors import UserError
from cl_jax.models.layers import Call, rewired
from cl_jax.models.wiring import INPUT, Wiring
from cl_jax.problem import Problem, Variables

LATERALS = "laterals"  # in a column's parameters, by layer
KEPT_INPUTS = "kept_inputs"  # a collection: the inputs that a pruned first layer still reads
RANDOM = "random"  # a column that is never trained

Features = list[jax.Array]  # by layer
Tap = Callable[[int, int, jax.Array], jax.Array]  # (place in the lineage, layer, features)


class Pass(NamedTuple):
    raw: jax.Array
    statistics: Variables
    features: Features


def column_name(task: int) -> str:
    return f"column_{task}"


def lineage(variables: Variables, task: int) -> list[str]:
    """The columns that a task uses. Its own is the last."""
    if column_name(task) not in variables["params"]:
        raise UserError(f"This needs a progressive network with a column for task {task + 1}.")
    if RANDOM in variables["params"]:
        return [RANDOM, column_name(task)]
    return [column_name(earlier) for earlier in range(task + 1)]


def column_of(variables: Variables, name: str) -> Variables:
    return {kind: columns[name] for kind, columns in variables.items() if name in columns}


def with_column(variables: Variables, name: str, column: Variables) -> Variables:
    changed = {kind: {**variables.get(kind, {}), name: own} for kind, own in column.items()}
    return {**variables, **changed}


def only_column(variables: Variables, name: str) -> Any:
    """A mask for `Strategy.trainable`."""
    return jax.tree.map_with_path(lambda path, _: path[1].key == name, variables)


def run_column(
    problem: Problem,
    column: Variables,
    x: jax.Array,
    earlier: Sequence[Features] = (),
    key: jax.Array | None = None,
    tap: Callable[[int, jax.Array], jax.Array] = lambda layer, h: h,
) -> Pass:
    """One column on scaled x, given the features of those that it reads."""
    features: Features = []
    laterals = column["params"].get(LATERALS, {})

    def through(layer: Any, h: jax.Array, original: Call) -> jax.Array:
        index = len(features)
        if index == 0 and KEPT_INPUTS in column:
            h = jnp.take(h, column[KEPT_INPUTS]["order"], -1, mode="clip")
        features.append(h := tap(index, h))
        _resize(layer, layer.get_variable("params", "kernel").shape[-1])
        if str(index) not in laterals:
            return original(h)
        return original(h) + _lateral(layer, laterals[str(index)], [own[index] for own in earlier])

    with rewired(through):
        raw, statistics = problem.apply(column, x, jnp.zeros(len(x), jnp.int32), key)
    return Pass(raw, statistics, features)


def run_lineage(
    problem: Problem,
    variables: Variables,
    names: Sequence[str],
    x: jax.Array,
    key: jax.Array | None = None,
    tap: Tap = lambda place, layer, h: h,
) -> list[Pass]:
    """Each column in turn. With a key, the last one alone is in training mode."""
    passes: list[Pass] = []
    for place, name in enumerate(names):
        earlier, own_key = [one.features for one in passes], key if name == names[-1] else None
        own_tap = functools.partial(tap, place)
        passes.append(run_column(problem, column_of(variables, name), x, earlier, own_key, own_tap))
    return passes


def _lateral(layer: Any, params: Variables, sources: Features) -> jax.Array:
    """U h, or U relu(V (alpha h) + c), where h is the sources side by side."""
    params = jax.tree.map(lambda array: array.astype(sources[0].dtype), params)
    h = jnp.concatenate(sources, -1)
    if "alpha" in params:
        # Scaling V's rows in place of h spares the gradient a product as large as h.
        owners = np.repeat(np.eye(len(sources), dtype=bool), [s.shape[-1] for s in sources], 0)
        scales = jnp.sum(owners * params["alpha"], 1, keepdims=True)
        h = nn.relu(h @ (scales * params["V"]) + params["c"])
    if isinstance(layer, nn.Dense):
        return h @ params["U"]
    twin = layer.clone(parent=None, use_bias=False, feature_group_count=1, mask=None)
    return twin.apply({"params": {"kernel": params["U"]}}, h)


def _resize(layer: nn.Module, units: int) -> None:
    # Flax binds a new copy of each layer for each pass, so the user's model does not change.
    object.__setattr__(layer, "features", units)


def share(size: int, fraction: float) -> int:
    return max(1, round(size * fraction))


def init_column(
    problem: Problem,
    wiring: Wiring,
    key: jax.Array,
    width: float = 1.0,
    inputs: float | None = None,
) -> tuple[Variables, list[int]]:
    """A column with a fraction of the model's hidden units, and the size of each layer's features.

    With `inputs`, its first layer reads that fraction of the inputs, through an index.
    """
    sizes: list[int] = []

    def through(layer: Any, h: jax.Array, original: Call) -> jax.Array:
        if not sizes and inputs is not None:
            h = h[..., : share(h.shape[-1], inputs)]
        if len(sizes) in wiring.hidden:
            _resize(layer, share(wiring.layers[len(sizes)].outputs[-1], width))
        sizes.append(h.shape[-1])
        return original(h)

    try:
        with rewired(through):
            column = problem.replace(weights=None).init(key)
    except (TypeError, ValueError, AssertionError) as error:
        raise UserError(f"The model does not work at {width:g} of its width: {error}") from error
    if inputs is not None:
        column[KEPT_INPUTS] = {"order": jnp.arange(sizes[0])}
    return column, sizes


def with_laterals(
    column: Variables,
    wiring: Wiring,
    key: jax.Array,
    earlier: Sequence[Sequence[int]],
    alpha: Any = None,
    width: float = 1.0,
) -> Variables:
    """The column with laterals from columns whose features have the `earlier` sizes.

    They are plain, or adapters if there is an `alpha`. An adapter that reads k columns reduces them
    to 1/k of the width of the layer below, so V does not grow with k.
    """
    laterals: dict[str, Variables] = {}
    # Each matrix's owner, name, shape, and variance times fan-in.
    wanted: list[tuple[Variables, str, tuple[int, ...], Any]] = []
    for index, junction in enumerate(wiring.inputs):
        if not earlier or not (below := junction.layers - {INPUT}):
            continue
        own = laterals[str(index)] = {}
        size = sum(sizes[index] for sizes in earlier)
        kernel = flatten_dict(column["params"])[*wiring.layers[index].path, "kernel"]
        if alpha is not None:
            rank = math.ceil(share(wiring.layers[max(below)].outputs[-1], width) / len(earlier))
            own |= {"alpha": jnp.full(len(earlier), alpha, jnp.float32), "c": jnp.zeros(rank)}
            wanted.append((own, "V", (size, rank), 1.0))
            size = rank
        *window, _, units = kernel.shape
        # U starts with the gain of W, so a head that starts small stays so.
        wanted.append((own, "U", (*window, size, units), jnp.sum(kernel**2) / units))
    if not laterals:
        return column
    # One draw for all, since each takes a quarter of a second to compile, for every new column.
    ends = list(itertools.accumulate(math.prod(shape) for _, _, shape, _ in wanted))
    draws = jnp.split(jax.random.uniform(key, ends[-1:], minval=-1), ends[:-1])
    for (own, name, shape, gain), draw in zip(wanted, draws, strict=True):
        own[name] = draw.reshape(shape) * jnp.sqrt(3 * gain / math.prod(shape[:-1]))
    return {**column, "params": {**column["params"], LATERALS: laterals}}
