"""Reorders a column's units, so that cropping its arrays keeps the ones that matter."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax import traverse_util

from cl_jax.errors import UserError
from cl_jax.models.columns import KEPT_INPUTS, LATERALS, share
from cl_jax.models.wiring import Wiring
from cl_jax.problem import Variables


def check_prunable(wiring: Wiring, inputs: bool) -> None:
    grouped = any(getattr(one.module, "feature_group_count", 1) > 1 for one in wiring.layers)
    if grouped or not wiring.is_chain:
        raise UserError(
            "Pruning needs a model whose layers each feed the next one alone, with no skip "
            "connections, branches or grouped convolutions. Use 'width' for smaller columns."
        )
    if inputs and not isinstance(wiring.layers[0].module, nn.Dense):
        raise UserError("'keep_inputs' needs a model whose first layer is dense.")


def best_first(
    column: Variables, wiring: Wiring, importance: Sequence[jax.Array], width: float
) -> Variables:
    """The column with its units in falling order of `importance`, given for each layer's features.

    Cropped to `width` of the model's, it is the pruned column. Until then, it has the same function
    as before, unless it flattens a convolution.
    """
    flat = traverse_util.flatten_dict(column)

    def reorder(path: tuple[str, ...], order: jax.Array, axis: int = -1) -> None:
        if path in flat and flat[path].ndim and flat[path].shape[axis] == len(order):
            flat[path] = jnp.take(flat[path], order, axis)

    kernels = [("params", *layer.path, "kernel") for layer in wiring.layers]
    if KEPT_INPUTS in column:
        order = jnp.argsort(-importance[0])
        reorder((KEPT_INPUTS, "order"), order)
        reorder(kernels[0], order, -2)
    for index, kernel in enumerate(kernels[:-1]):
        # After a flattened convolution, each unit has a feature at each position.
        features = importance[index + 1].reshape(-1, flat[kernel].shape[-1])
        order = jnp.argsort(-features.sum(0))
        own = [kernel, (*kernel[:-1], "bias"), ("params", LATERALS, str(index), "U")]
        for path in (*own, *wiring.inputs[index + 1].variables):
            reorder(path, order)
        rows = jnp.arange(features.size).reshape(features.shape)[:, order]
        kept, dropped = jnp.split(rows, [share(wiring.layers[index].outputs[-1], width)], 1)
        reorder(kernels[index + 1], jnp.concatenate([kept.ravel(), dropped.ravel()]), -2)
    return traverse_util.unflatten_dict(flat)
