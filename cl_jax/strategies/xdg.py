"""Gives each task a random part of the hidden units."""

from typing import Any

import jax
import jax.numpy as jnp

from cl_jax.context import Apply, Context
from cl_jax.models.layers import Call, rewired
from cl_jax.models.wiring import require_layers
from cl_jax.problem import Variables
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.settings import number

Gates = dict[str, jax.Array]  # by layer: bool [tasks, units]


class XdG(Strategy):
    """Context-dependent gating (Masse, Grant and Freedman 2018): h = gate[task] * h.

    Each task silences a fixed, random share `gated` of what every dense or convolutional layer
    but the first is given. At least one unit stays. The paper chains it with SI or EWC.
    """

    name = "xdg"
    scenarios = ("task",)

    gated: float = number(0.8, high=1.0)

    def init(self, ctx: Context) -> Gates:
        gates = {}
        for layer in require_layers(ctx.layers(), 2, self.name)[1:]:
            units, key = layer.inputs[-1], ctx.key(f"{self.name} {layer.name}")
            keys = jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(ctx.problem.tasks))
            ranks = jax.vmap(jax.random.permutation, (0, None))(keys, units)
            gates[layer.name] = ranks >= jnp.minimum(jnp.round(self.gated * units), units - 1)
        return gates

    def forward(self, ctx: Context, memory: Gates, apply: Apply) -> Apply:
        def gated(
            variables: Variables, x: jax.Array, task: jax.Array, key: jax.Array | None
        ) -> tuple[jax.Array, Variables]:
            def through(layer: Any, h: jax.Array, original: Call) -> jax.Array:
                if (gates := memory.get(".".join(layer.path))) is not None:
                    h = h * jnp.expand_dims(gates[task], range(1, h.ndim - 1))
                return original(h)

            with rewired(through):
                return apply(variables, x, task, key)

        return gated
