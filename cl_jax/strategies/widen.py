"""SCALE: makes each hidden layer of a frozen base wider, once for each task."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn

from cl_jax.context import Apply, Context
from cl_jax.errors import UserError
from cl_jax.models.layers import Call, rewired
from cl_jax.models.wiring import open_wiring
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory
from cl_jax.strategies.per_task import ADDED, PerTask, hidden_layers, with_added
from cl_jax.strategies.settings import choice, size

Block = Callable[[str, nn.Module, jax.Array], Any]  # (name, layer, x) -> layer(x)


class Widen(PerTask):
    """W becomes [[W, W12], [W21, W22]], with W frozen and W12 = 0 at first (Lee et al. 2025).

    "preserve" leaves W12 out of hidden layers, so the new units never change the old ones, and
    reach the outputs through the head alone. "adapt" trains W12 in every layer. Normalisation
    layers widen too, and belong to the task.
    """

    owns_norms = True

    units: int = size(16)  # added to each hidden layer; channels, in a convolution
    mode: str = choice("preserve", "adapt")

    def _wide(self, ctx: Context) -> Callable[[Block], Any]:
        hidden = {layer.path for layer in hidden_layers(ctx, self.name)}
        layers = open_wiring(ctx.problem, self.name).layers
        inputs = {layer.path: layer.inputs[-1] for layer in layers}

        def through(block: Block, layer: Any, x: jax.Array, original: Call) -> jax.Array:
            name, old, new = ".".join(layer.path), *self._split(x, inputs[layer.path])
            y = original(old)
            if new is not None and (self.mode == "adapt" or layer.path not in hidden):
                w12 = layer.clone(parent=None, use_bias=False, kernel_init=nn.initializers.zeros)
                y += block(f"{name}.to_old", w12, new).astype(y.dtype)
            if layer.path not in hidden:
                return y
            w2 = layer.clone(parent=None, features=self.units)
            return jnp.concatenate([y, block(f"{name}.to_new", w2, x).astype(y.dtype)], -1)

        return lambda block: rewired(lambda *call: through(block, *call))

    def _split(self, x: jax.Array, inputs: int) -> tuple[jax.Array, jax.Array | None]:
        """The old features and the new. A flattened image has new ones after each pixel's old."""
        *rows, width = x.shape
        if width == inputs:
            return x, None
        x = x.reshape(*rows, (width - inputs) // self.units, -1)
        return x[..., : -self.units].reshape(*rows, -1), x[..., -self.units :].reshape(*rows, -1)

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        blocks, wide = {}, self._wide(ctx)

        def create(name: str, layer: nn.Module, x: jax.Array) -> jax.Array:
            y, own = layer.init_with_output(ctx.key(f"widen {name}"), x)
            blocks[name] = own["params"]
            return y

        def fill(wide: jax.Array, plain: jax.Array) -> jax.Array:
            return plain if wide.shape == plain.shape else wide.at[: len(plain)].set(plain)

        try:
            with wide(create):
                widened = ctx.problem.replace(weights=None).init(ctx.key("weights"))
            return with_added(jax.tree.map(fill, widened, variables), blocks)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise UserError(
                f"'widen' needs a model that still runs when its hidden nn.Dense and nn.Conv "
                f"layers give {self.units} more features. This one does not: {error}"
            ) from error

    def network(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        wide = self._wide(ctx)

        def widened(variables: Variables, *inputs: Any) -> Any:
            blocks = variables["params"][ADDED]
            with wide(lambda name, layer, x: layer.apply({"params": blocks[name]}, x)):
                return apply(variables, *inputs)

        return widened
