"""Users' arrays, checked and made into a data set."""

import math
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cl_jax.data.dataset import Dataset, Label
from cl_jax.data.naming import natural_order
from cl_jax.errors import UserError

MAX_BYTES = 32 * 2**30


def from_arrays(
    x_train: ArrayLike,
    y_train: ArrayLike,
    x_test: ArrayLike | None = None,
    y_test: ArrayLike | None = None,
    *,
    task_train: ArrayLike | None = None,
    task_test: ArrayLike | None = None,
    regression: bool | None = None,
    standardize: bool | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
) -> Dataset:
    """A data set from arrays with one example a row.

    Args:
      x_train, x_test: numbers [n, ...]. uint8 stays so, and all else becomes float32.
      y_train, y_test: labels [n], one-hot rows [n, classes], or targets [n] or [n, targets].
      task_train, task_test: each example's task [n], as a name or a number.
      regression: by default, true if the targets have fractions. Whole numbers that look like
        measurements are refused until this is set.
      standardize: true by default. See `Dataset`.
      test_fraction, seed: with no test part, what is held out of each class in each task.
    """
    if (x_test is None) != (y_test is None):
        raise UserError("Give both x_test and y_test, or neither.")
    if (task_test is not None) != (task_train is not None and x_test is not None):
        raise UserError("Give task_train with x_train and task_test with x_test, or no tasks.")

    x = as_inputs(x_train, "x_train")
    y = _one_for_each(y_train, "y_train", len(x))
    tasks = None if task_train is None else _one_for_each(task_train, "task_train", len(x))
    if regression is None:
        regression = _is_regression(y)
    if x_test is not None and y_test is not None:
        x_held = as_inputs(x_test, "x_test")
        _check_alike(x, x_held, "x")
        y = _join(y, _one_for_each(y_test, "y_test", len(x_held)), "y")
        if tasks is not None and task_test is not None:
            tasks = _join(tasks, _one_for_each(task_test, "task_test", len(x_held)), "task")

    y, labels = (_targets(y), None) if regression else _classes(y)
    task, task_names = (np.zeros(len(y), np.int32), ()) if tasks is None else _tasks(tasks, len(x))
    if x_test is None:
        strata = task if labels is None else task.astype(np.int64) * len(labels) + y
        train, test = hold_out(strata, test_fraction, seed)
        x, x_held = x[train], x[test]
    else:
        train, test = np.arange(len(x)), np.arange(len(x), len(y))

    _check_present(labels or (), y[train], "The label {!r} has no training examples.")
    _check_present(task_names, task[train], "The task {!r} has no training examples.")
    if x_test is not None:
        _check_present(task_names, task[test], "The task {!r} has no test examples.")
    elif test_fraction:
        too_few = "has too few examples to hold any out: it needs two of one class."
        _check_present(task_names, task[test], "The task {!r} " + too_few)
        if not len(test):
            raise UserError(f"The data {too_few}")
    return Dataset(
        x_train=x,
        y_train=y[train],
        x_test=x_held,
        y_test=y[test],
        labels=labels,
        task_train=task[train] if task_names else None,
        task_test=task[test] if task_names else None,
        task_names=task_names,
        standardize=standardize is None or standardize,
    )


def hold_out(strata: ArrayLike, fraction: float, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep and the rows to hold out, each in rising order.

    Each value of `strata` [n] gives up `fraction` of its rows, and at least one, but keeps one.
    The choice depends on the order within each stratum, not on how strata are interleaved.
    """
    if not 0 <= fraction < 1:
        raise UserError(f"The fraction to hold out must be at least 0 and below 1, not {fraction}.")
    if seed < 0:
        raise UserError(f"The seed must be 0 or more, not {seed}.")
    _, stratum, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    quota = np.minimum(np.maximum(np.rint(fraction * sizes), fraction > 0), sizes - 1)
    grouped = np.argsort(stratum, kind="stable")
    stratum = stratum[grouped]
    shuffled = grouped[np.lexsort((np.random.default_rng(seed).random(len(grouped)), stratum))]
    held = np.arange(len(grouped)) - (np.cumsum(sizes) - sizes)[stratum] < quota[stratum]
    return np.sort(shuffled[~held]), np.sort(shuffled[held])


def as_inputs(values: ArrayLike, name: str) -> np.ndarray:
    """Finite uint8 or float32 [n, ...]. A stack of grey uint8 images gains a channel axis."""
    x = _as_array(values, name)
    if x.dtype.kind not in "biuf":
        raise UserError(f"{name} must hold numbers, but holds {_kind(x)}.")
    check_size(x.shape, x.dtype, name)
    if x.dtype != np.uint8:
        x = _finite_float32(x, name)
    return x[..., None] if x.ndim == 1 or (x.ndim == 3 and x.dtype == np.uint8) else x


def conform(x: np.ndarray, shape: Sequence[int] | None, dtype: DTypeLike | None) -> np.ndarray:
    """Inputs in the shape and dtype of earlier ones, where that loses nothing."""
    if shape is not None:
        if [n for n in x.shape[1:] if n != 1] != [n for n in shape if n != 1]:
            raise UserError(f"Each example has the shape {x.shape[1:]}, not {tuple(shape)}.")
        x = x.reshape(len(x), *shape)
    if dtype is None or x.dtype == dtype:
        return x
    if np.dtype(dtype) == np.uint8 and (x != np.rint(x).clip(0, 255)).any():
        raise UserError("Inputs must be whole numbers from 0 to 255, as the first ones were.")
    return x.astype(dtype)


def check_size(shape: Sequence[int], dtype: DTypeLike, name: str) -> None:
    """Refuses an array that would pass the limit, as it is or once it is float32."""
    item_bytes = 1 if np.dtype(dtype) == np.uint8 else max(4, np.dtype(dtype).itemsize)
    if (size := math.prod(shape) * item_bytes) > MAX_BYTES:
        raise UserError(
            f"{name}, of shape {tuple(shape)}, would take {size / 2**30:,.1f} GiB of memory. "
            f"The limit is {MAX_BYTES / 2**30:g} GiB."
        )


def _as_array(values: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
        if array.dtype.kind in "OT":  # As pandas gives text and columns of mixed types.
            _refuse_missing(array.astype(object, copy=False), name)
            array = np.array(array.tolist())
    except UserError:
        raise
    except ValueError as error:
        raise UserError(f"The rows of {name} differ in shape.") from error
    if array.ndim == 0 or array.size == 0:
        raise UserError(f"{name} holds no examples: its shape is {array.shape}.")
    return array


def _refuse_missing(objects: np.ndarray, name: str) -> None:
    import pandas as pd

    if len(missing := np.argwhere(pd.isna(objects))):
        raise UserError(f"{name}{missing[0].tolist()} is missing.")


def _refuse_any(bad: np.ndarray, values: np.ndarray, name: str, why: str) -> None:
    if bad.any():
        at = tuple(int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
        raise UserError(f"{name}{list(at)} is {values[at].item()!r} (row {at[0]}, from 0): {why}.")


def _finite_float32(values: np.ndarray, name: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32, copy=False)
    if not np.isfinite([floats.min(), floats.max()]).all():
        _refuse_any(~np.isfinite(floats), values, name, "values must be finite as float32")
    return floats


def _one_for_each(values: ArrayLike, name: str, examples: int) -> np.ndarray:
    """Labels, targets or tasks as [n], or [n, k] with k > 1, with none missing."""
    array = _as_array(values, name)
    if len(array) != examples:
        inputs = "x_" + name.partition("_")[2]
        raise UserError(f"{name} has {len(array)} rows, but {inputs} has {examples}.")
    if array.shape[1:] == (1,):
        array = array[:, 0]
    if array.ndim > (1 if name.startswith("task") else 2):
        raise UserError(f"{name} has too many axes: its shape is {array.shape}.")
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8", "backslashreplace")
    if array.dtype.kind == "M":
        _refuse_any(np.isnat(array), array, name, "each example needs a value")
        array = np.datetime_as_string(array, unit="auto")
    if array.dtype.kind == "U":
        _refuse_any(np.char.strip(array) == "", array, name, "each example needs a value")
    elif array.dtype.kind == "f":
        _finite_float32(array, name)
    elif array.dtype.kind not in "biu":
        raise UserError(f"{name} must hold numbers or text, but holds {_kind(array)}.")
    return array


def _kind(array: np.ndarray) -> str:
    return "text" if array.dtype.kind in "US" else f"{array.dtype} values"


def _check_alike(train: np.ndarray, test: np.ndarray, name: str) -> None:
    only_one_is_text = (train.dtype.kind == "U") != (test.dtype.kind == "U")
    if only_one_is_text or (name == "x" and train.dtype != test.dtype):
        raise UserError(f"{name}_train holds {_kind(train)}, but {name}_test holds {_kind(test)}.")
    if train.shape[1:] != test.shape[1:]:
        raise UserError(
            f"The rows of {name}_train have the shape {train.shape[1:]}, "
            f"but those of {name}_test have {test.shape[1:]}."
        )


def _join(train: np.ndarray, test: np.ndarray, name: str) -> np.ndarray:
    _check_alike(train, test, name)
    return np.concatenate([train, test])


def _is_one_hot(y: np.ndarray) -> bool:
    return bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def _is_regression(y: np.ndarray) -> bool:
    if y.dtype.kind == "U":
        return False
    if y.dtype.kind == "f" and (y != np.rint(y)).any():
        return True
    if y.ndim == 2:
        return False
    counts = np.unique(y, return_counts=True)[1]
    # Classes recur. Prices and counts have many values, and a tail of some that occur once.
    if len(counts) > 20 and np.mean(counts == 1) > 0.1:
        raise UserError(
            f"The labels are {len(counts)} different whole numbers, and {np.sum(counts == 1)} of "
            "them occur once. Set regression to true if they are amounts, or to false for classes."
        )
    return False


def _targets(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind == "U":
        raise UserError(f"Regression needs numbers, but the targets are text: {y.item(0)!r}, ...")
    return y.astype(np.float32).reshape(len(y), -1)


def _classes(y: np.ndarray) -> tuple[np.ndarray, tuple[Label, ...]]:
    if y.ndim == 2:
        if not _is_one_hot(y):
            raise UserError(
                f"The labels have {y.shape[1]} columns and are not one-hot. Give one label for "
                "each example, or set regression to true if the columns are amounts."
            )
        y = y.argmax(axis=1)
    labels, positions = np.unique(y, return_inverse=True)
    return positions.astype(np.int32), tuple(labels.tolist())


def _tasks(tasks: np.ndarray, training_rows: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """Numbers rise. Names keep the order in which they first appear, unless they are shuffled
    and differ only in their digits, as "2024-01" and "2024-02" do."""
    values, first, positions = np.unique(tasks, return_index=True, return_inverse=True)
    names = [str(value) for value in values]
    order = np.arange(len(names))
    if tasks.dtype.kind == "U":
        shuffled = np.count_nonzero(np.diff(positions[:training_rows])) >= len(names)
        if shuffled and len({re.sub(r"\d+", "", name) for name in names}) == 1:
            order = np.array(sorted(order, key=lambda at: natural_order(names[at])))
        else:
            order = np.argsort(first)
    return np.argsort(order)[positions].astype(np.int32), tuple(names[at] for at in order)


def _check_present(names: Sequence[Label], positions: np.ndarray, message: str) -> None:
    if names and not (counts := np.bincount(positions, minlength=len(names))).all():
        raise UserError(message.format(names[int(counts.argmin())]))
