"""The agent's optimizer, as a recipe whose numbers can be swept."""

from typing import Any

import optax
from jax.tree_util import Partial

from cl_jax.strategies.settings import check_number


def adam(
    learning_rate: float, first_learning_rate: float = 0.0, gradient_norm: float = 0.5
) -> Partial:
    """Adam on clipped gradients. A rate for the first task gives all methods the same source."""
    numbers = {
        "learning_rate": learning_rate,
        "first_learning_rate": first_learning_rate or learning_rate,
        "gradient_norm": gradient_norm,
    }
    for name, value in numbers.items():
        check_number(name, value, 1e-12)
    return Partial(_clipped_adam, **numbers)


def for_first_task(recipe: Partial) -> Partial:
    """The recipe at its first task's rate. Its structure stays, so that tasks share a program."""
    if recipe.func is not _clipped_adam:
        return recipe
    numbers = recipe.keywords
    return Partial(_clipped_adam, **numbers | {"learning_rate": numbers["first_learning_rate"]})


def _clipped_adam(
    learning_rate: Any, first_learning_rate: Any, gradient_norm: Any
) -> optax.GradientTransformation:
    del first_learning_rate  # It rides along for `for_first_task`.
    return optax.chain(
        optax.clip_by_global_norm(gradient_norm), optax.adam(learning_rate, eps=1e-5)
    )
