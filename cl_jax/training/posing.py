"""Turns tasks of a data set into a Problem: outputs, heads, scaling and the objective."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from cl_jax.data.dataset import Dataset
from cl_jax.data.scaling import Scaler
from cl_jax.data.streams import Task
from cl_jax.errors import UserError
from cl_jax.objectives import Categorical, Gaussian, Objective
from cl_jax.problem import Problem, assign_heads, once_per_model, with_outputs


def used_outputs(dataset: Dataset, task: Task) -> np.ndarray:
    """The outputs that a task trains: its classes, or all targets of a regression."""
    if dataset.labels is None:
        return np.arange(dataset.y_train.shape[1])
    classes = np.flatnonzero(np.bincount(dataset.y_train[task.train]))
    return classes if task.label_map is None else np.unique(task.label_map[classes])


def count_outputs(dataset: Dataset, tasks: Sequence[Task]) -> int:
    if dataset.labels is None:
        return dataset.y_train.shape[1]
    classes = len(dataset.labels)
    return max(classes if t.label_map is None else int(t.label_map.max()) + 1 for t in tasks)


def fit_scaling(dataset: Dataset, rows: np.ndarray) -> tuple[Scaler | None, Objective]:
    """The scaler of inputs and the objective, from these training rows alone."""
    objective = Gaussian() if dataset.labels is None else Categorical()
    if not dataset.standardize:
        pixels = dataset.x_train.dtype == np.uint8
        return Scaler(scale=np.float32(255)) if pixels else None, objective
    if dataset.labels is None:
        objective = Gaussian(Scaler.fit(dataset.y_train, rows))
    return Scaler.fit(dataset.x_train, rows, compress=True), objective


def pose(
    model: nn.Module,
    scenario: str,
    dataset: Dataset,
    used: Sequence[np.ndarray],
    outputs: int,
    scaling: tuple[Scaler | None, Objective],
    modular: bool,
    **options: Any,
) -> Problem:
    """`used` holds each task's outputs. `options` are further fields of the Problem."""
    labels = np.full((len(used), max(map(len, used))), -1, np.int32)
    for row, own in zip(labels, used, strict=True):
        row[: len(own)] = own
    heads = assign_heads(labels, outputs, not modular) if modular or scenario == "task" else None
    units = outputs if heads is None else int(heads.max()) + 1
    x, y = (
        jax.ShapeDtypeStruct(array.shape[1:], jax.dtypes.canonicalize_dtype(array.dtype))
        for array in (dataset.x_train, dataset.y_train)
    )
    model, (scaler, objective) = with_outputs(model, units), scaling
    problem = Problem(model, scenario, x, y, outputs, objective, labels, heads, scaler, **options)
    if (given := count_units(problem)) < units:
        raise UserError(
            f"The model gives {given} outputs, and the {scenario} scenario needs {units}. "
            "Give it a field `outputs: int | None = None`, which is then filled in."
        )
    return problem


@once_per_model
def count_units(problem: Problem) -> int:
    """The width of the model's output."""

    def units() -> jax.Array:
        batch = problem.blank(1)
        variables = problem.init(jax.random.key(0))
        return problem.apply(variables, problem.scale(batch.x), batch.task, None)[0]

    try:
        return jax.eval_shape(units).shape[1]
    except UserError:
        raise
    except (TypeError, ValueError) as error:
        shape = problem.x.shape
        raise UserError(f"The model cannot take examples of shape {shape}: {error}") from error
