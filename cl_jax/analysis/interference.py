"""How one update changes the loss on old tasks, and how well its Taylor series predicts that."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import traverse_util

from cl_jax.context import Context, Params
from cl_jax.data.batches import Batch


# A small difference of two losses would drown in an accelerator's rounded products.
@jax.default_matmul_precision("highest")
def interference(before: Context, after: Context, grads: Params, old: Batch) -> dict[str, Any]:
    """Scalars for the update d = after - before, with L the loss on the `old` training examples.

    predicted = grad(L) . d, and "layers/NAME" is each layer's share of it;
    second_order = d' H d / 2;  actual = L(after) - L(before);
    cosine is between grad(L) and the step's own gradient (Riemer et al. 2019).
    """
    update = optax.tree.sub(after.params, before.params)
    gradient = jax.value_and_grad(lambda params: before.with_params(params).loss(old))
    (loss, slope), (_, curved) = jax.jvp(gradient, (before.params,), (update,))
    shares: dict[str, Any] = {}
    products = jax.tree.map(jnp.vdot, slope, update)
    for path, product in traverse_util.flatten_dict(products).items():
        name = "layers/" + ".".join(map(str, path[:-1] or path))
        shares[name] = shares.get(name, 0) + sum(jax.tree.leaves(product))
    lengths = optax.tree.norm(slope) * optax.tree.norm(grads)
    return {
        "predicted": sum(shares.values()),
        "second_order": optax.tree.vdot(curved, update) / 2,
        "actual": after.loss(old) - loss,
        "cosine": optax.tree.vdot(slope, grads) / jnp.maximum(lengths, 1e-30),
        **shares,
    }
