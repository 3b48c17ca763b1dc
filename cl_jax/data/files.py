"""Users' files: an .npz, a CSV table, or a folder of images."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cl_jax.data import arrays, npz
from cl_jax.data.dataset import Dataset
from cl_jax.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
ENCODING = "utf-8-sig"  # UTF-8, with or without the mark that Excel puts first.


class Inputs(NamedTuple):
    """Examples to predict for, [n, ...], and what each is called: its row, identifier or file."""

    x: np.ndarray
    names: list[str]


def read(
    path: str | os.PathLike[str],
    *,
    label_column: str | None = None,
    task_column: str | None = None,
    features: Sequence[str] = (),
    ignore: Sequence[str] = (),
    encoding: str = ENCODING,
    decimal: str | None = None,
    image_size: int | None = None,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    regression: bool | None = None,
    standardize: bool | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
) -> Dataset:
    """A data set from a file or folder. The last four arguments are those of `from_arrays`.

    To read later data as the first was read, pass the first's `features`, `shape` and `dtype`.

    Args:
      label_column: by default the column named label, labels, class or target; else the last,
        if it alone holds text; else y.
      task_column: by default the column named task, if there is one.
      features: the input columns, in order. By default all others, except row identifiers.
      ignore: columns to leave out.
      encoding, decimal: a table's text encoding, and its decimal mark where that is ambiguous.
      image_size: scales and crops all images to a square of this side.
      shape, dtype: what one example must be. Images are scaled and cropped to it.
    """
    path = Path(path).expanduser()
    names: tuple[str, ...] = ()
    with _reading(path, encoding):
        if not is_table(path) and (label_column or task_column or ignore):
            raise UserError("Only a table has columns to choose from.")
        if image_size is not None and not path.is_dir():
            raise UserError("Only the images of a folder can be scaled to an image_size.")
        if is_table(path):
            from cl_jax.data import tables

            examples, names = tables.read_examples(
                path,
                label_column=label_column,
                task_column=task_column,
                features=features,
                ignore=ignore,
                regression=regression,
                encoding=encoding,
                decimal=decimal,
            )
        elif path.is_dir():
            from cl_jax.data import images

            square = None if image_size is None else (image_size, image_size)
            examples = images.read_examples(path, shape or square)
        elif path.suffix.lower() == ".npz":
            examples = npz.read_examples(path)
        else:
            raise UserError("Data must be an .npz, a table saved as .csv, or a folder of images.")
        dataset = arrays.from_arrays(
            **examples,
            regression=regression,
            standardize=standardize,
            test_fraction=test_fraction,
            seed=seed,
        )
        x_train, x_test = (
            arrays.conform(x, shape, dtype) for x in (dataset.x_train, dataset.x_test)
        )
    return dataclasses.replace(dataset, x_train=x_train, x_test=x_test, features=names)


def read_inputs(
    path: str | os.PathLike[str],
    *,
    shape: Sequence[int],
    features: Sequence[str] = (),
    dtype: DTypeLike | None = None,
    encoding: str = ENCODING,
    decimal: str | None = None,
) -> Inputs:
    """Unlabelled examples from an .npz, an .npy, a table, an image or a folder of images.

    `shape`, `features` and `dtype` are those of one training example. A table's columns are
    matched by name, and its other columns are ignored. Images are scaled and cropped to `shape`.
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower() if path.is_file() else ""
    with _reading(path, encoding):
        if is_table(path):
            from cl_jax.data import tables

            x, names = tables.read_inputs(
                path, features=features, encoding=encoding, decimal=decimal
            )
        elif suffix in (".npz", ".npy"):
            x, names = numbered_inputs(npz.read_inputs(path), shape)
        else:
            from cl_jax.data import images

            if path.is_file() and suffix not in images.SUFFIXES:
                raise UserError(
                    "Inputs must be an .npz, an .npy, a table saved as .csv, or images."
                )
            x, names = images.read_inputs(path, shape)
        return Inputs(arrays.conform(x, shape, dtype), names)


def numbered_inputs(values: ArrayLike, shape: Sequence[int]) -> Inputs:
    """An array of examples, or one example alone, named by position."""
    x, shape = arrays.as_inputs(values, "x"), tuple(shape)
    is_grey_image = len(shape) == 3 and shape[2] == 1
    if np.shape(values) in (shape, shape[:2] if is_grey_image else shape):
        x = x.reshape(1, *shape)
    return Inputs(x, [str(row) for row in range(len(x))])


def is_table(path: str | os.PathLike[str]) -> bool:
    path = Path(path).expanduser()
    return path.is_file() and path.suffix.lower() in TABLE_SUFFIXES


@contextlib.contextmanager
def _reading(path: Path, encoding: str) -> Iterator[None]:
    """Names the file in whatever goes wrong with it."""
    try:
        "".encode(encoding)
    except LookupError as error:
        raise UserError(f"Unknown encoding '{encoding}'.") from error
    try:
        path.stat()
        yield
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except UnicodeError as error:
        raise UserError(
            f"{path}: This is not {encoding.removesuffix('-sig')} text. Save it as CSV UTF-8, "
            "or set the encoding, such as cp1252 or utf-16."
        ) from error
    except OSError as error:
        raise UserError(f"{error.filename or path}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise UserError(f"{path}: It does not fit in this machine's memory. {error}") from error
