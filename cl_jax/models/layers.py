"""Reaches the dense and convolutional layers of any Flax model, with no change to the model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import jax
from flax import linen as nn

Path = tuple[str, ...]
Call = Callable[[jax.Array], jax.Array]


def rewired(
    through: Callable[[Any, jax.Array, Call], jax.Array],
) -> AbstractContextManager[None]:
    """Within this, each nn.Dense or nn.Conv `layer(x)` is `through(layer, x, original)`.

    `layer.path` names it. Layers that `through` itself applies are left alone.
    """
    inside = False

    def intercept(original: Any, args: Any, kwargs: Any, context: Any) -> Any:
        nonlocal inside
        is_layer = isinstance(context.module, nn.Dense | nn.Conv)
        if inside or not is_layer or context.method_name != "__call__":
            return original(*args, **kwargs)
        inside = True
        try:
            x = args[0] if args else kwargs.pop("inputs")
            return through(context.module, x, lambda h: original(h, *args[1:], **kwargs))
        finally:
            inside = False

    return nn.intercept_methods(intercept)


def layer_inputs(run: Callable[[], Any]) -> dict[Path, jax.Array]:
    """What each layer was given while `run` ran, in the order of their first calls."""
    inputs = {}

    def record(layer: Any, x: jax.Array, original: Call) -> jax.Array:
        inputs[layer.path] = x
        return original(x)

    with rewired(record):
        run()
    return inputs
