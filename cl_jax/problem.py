"""What is to be learned: a Flax model, the objective, and which outputs each task uses."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax import struct, traverse_util

from cl_jax.data.batches import Batch
from cl_jax.data.scaling import Scaler
from cl_jax.errors import UserError
from cl_jax.objectives import MASKED, Objective

Variables = dict[str, Any]  # Flax collections: "params", and others such as "batch_stats"
Found = TypeVar("Found")

# How models commonly name their mode, and the value that means training.
TRAINING_FLAGS = {
    "train": True,
    "training": True,
    "is_training": True,
    "deterministic": False,
    "use_running_average": False,
}


class Problem(struct.PyTreeNode):
    model: nn.Module = struct.field(pytree_node=False)
    scenario: str = struct.field(pytree_node=False)
    x: jax.ShapeDtypeStruct = struct.field(pytree_node=False)  # of one example
    y: Any = struct.field(pytree_node=False)  # the same, for its targets
    outputs: int = struct.field(pytree_node=False)  # as the objective sees them
    objective: Objective
    labels: Any  # int32 [tasks, most]: the outputs that each task uses, then -1
    heads: Any = None  # int32 [tasks, outputs]: the model's unit for each output, or -1
    scaler: Scaler | None = None
    weights: Variables | None = None  # initial values for some or all of the model's variables
    precision: str = struct.field(pytree_node=False, default="float32")

    @property
    def tasks(self) -> int:
        return len(self.labels)

    def blank(self, rows: int) -> Batch:
        """A batch of padding."""
        x, y = jax.tree.map(lambda a: jnp.zeros((rows, *a.shape), a.dtype), (self.x, self.y))
        return Batch(x, y, jnp.zeros(rows, jnp.int32), jnp.zeros(rows))

    def scale(self, x: jax.Array) -> jax.Array:
        return x if self.scaler is None else self.scaler(x)

    def init(self, key: jax.Array) -> Variables:
        x = self.scale(self.blank(1).x)
        variables = {"params": {}, **self.model.init(key, x, **self._mode(False))}
        if self.weights is None:
            return variables
        flat = traverse_util.flatten_dict(variables)
        for path, value in traverse_util.flatten_dict(self.weights).items():
            if path not in flat or flat[path].shape != value.shape:
                raise UserError(f"The model has no {'/'.join(path)} of shape {value.shape}.")
            flat[path] = value
        return traverse_util.unflatten_dict(flat)

    def apply(
        self, variables: Variables, x: jax.Array, task: Any, key: jax.Array | None
    ) -> tuple[jax.Array, Variables]:
        """Scaled x -> the model's units [rows, units], and its updated statistics.

        It is in training mode if there is a key. The plain model has no use for `task`.
        """
        if self.precision != "float32":
            params, x = jax.tree.map(self._lowered, (variables["params"], x))
            variables = {**variables, "params": params}
        training = key is not None
        mutable = [name for name in variables if name != "params" and training]
        raw, statistics = self.model.apply(
            variables, x, rngs=key, mutable=mutable, **self._mode(training)
        )
        if not isinstance(raw, jax.Array):
            raise UserError(f"The model must return one array, not a {type(raw).__name__}.")
        return raw.astype(jnp.float32).reshape(len(x), -1), dict(statistics)

    def read(self, raw: jax.Array, task: jax.Array) -> jax.Array:
        """Units [rows, units] -> outputs [rows, outputs], through each row's head."""
        if self.heads is None:
            return raw[:, : self.outputs]
        units = self.heads[task]
        return jnp.where(units >= 0, jnp.take_along_axis(raw, jnp.maximum(units, 0), 1), MASKED)

    def _lowered(self, array: jax.Array) -> jax.Array:
        return array.astype(self.precision) if array.dtype == jnp.float32 else array

    def _mode(self, training: bool) -> dict[str, Any]:
        accepted = inspect.signature(type(self.model).__call__).parameters
        return {name: on == training for name, on in TRAINING_FLAGS.items() if name in accepted}


def once_per_model(function: Callable[[Problem], Found]) -> Callable[[Problem], Found]:
    """Caches what a trace finds. `function` is given the model and its inputs alone, no arrays."""
    cached = functools.lru_cache(maxsize=64)(function)

    @functools.wraps(function)
    def of_problem(problem: Problem) -> Found:
        x, scaler = problem.x, None if problem.scaler is None else Scaler()
        return cached(Problem(problem.model, "class", x, x, 0, Objective(), None, scaler=scaler))

    return of_problem


def assign_heads(labels: np.ndarray, outputs: int, shared: bool) -> np.ndarray:
    """A unit for each output of each task [tasks, outputs], from `Problem.labels`.

    In one `shared` output layer every task has units of its own. Otherwise every task has its own
    output layer, and counts its units from 0.
    """
    used = labels >= 0
    units = np.cumsum(used, None if shared else 1).reshape(used.shape) - 1
    heads = np.full((len(labels), outputs), -1, np.int32)
    heads[np.nonzero(used)[0], labels[used]] = units[used]
    return heads


def hashable(model: nn.Module) -> nn.Module:
    """A model is a static argument, so its lists must become tuples."""
    if not isinstance(model, nn.Module):
        raise UserError(f"The model must be an instance of a Flax Linen module, not {model!r}.")
    lists: dict[str, Any] = {
        name: tuple(value) for name, value in vars(model).items() if isinstance(value, list)
    }
    return model.clone(**lists) if lists else model


def with_outputs(model: nn.Module, units: int) -> nn.Module:
    """The model with its `outputs` field filled in, if it has one that is None."""
    model = hashable(model)
    return model.clone(outputs=units) if getattr(model, "outputs", 0) is None else model
