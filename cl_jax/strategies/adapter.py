"""Bottleneck adapters on a frozen base."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from cl_jax.context import Apply, Context, Params
from cl_jax.models.layers import Call, rewired
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory
from cl_jax.strategies.per_task import ADDED, PerTask, hidden_layers, with_added
from cl_jax.strategies.settings import size


def adapt(y: jax.Array, adapter: Params) -> jax.Array:
    adapter = jax.tree.map(lambda array: array.astype(y.dtype), adapter)
    narrow = nn.gelu(y @ adapter["down"] + adapter["down_bias"])
    return y + narrow @ adapter["up"] + adapter["up_bias"]


class Adapter(PerTask):
    """y + gelu(y D + d) U + u on each hidden layer's output y (Houlsby et al. 2019).

    D is [width, bottleneck] and U is [bottleneck, width]; after a convolution they act on channels.
    U starts at 0, so an adapter starts as the identity. As in the paper, each task also has its own
    normalisation scales and biases.
    """

    owns_norms = True

    bottleneck: int = size(8)

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        adapters = {}
        for layer in hidden_layers(ctx, self.name):
            width, key = layer.outputs[-1], ctx.key(f"adapter {layer.name}")
            adapters[layer.name] = {
                "down": nn.initializers.lecun_uniform()(key, (width, self.bottleneck)),
                "down_bias": jnp.zeros(self.bottleneck),
                "up": jnp.zeros((self.bottleneck, width)),
                "up_bias": jnp.zeros(width),
            }
        return with_added(variables, adapters)

    def network(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        def adapted(variables: Variables, *inputs: Any) -> Any:
            def through(layer: Any, x: jax.Array, original: Call) -> jax.Array:
                adapter = variables["params"][ADDED].get(".".join(layer.path))
                return original(x) if adapter is None else adapt(original(x), adapter)

            with rewired(through):
                return apply(variables, *inputs)

        return adapted
