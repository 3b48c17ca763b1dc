"""Brings data that arrives later into the form of the first: its columns, shape and labels."""

import dataclasses
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cl_jax.data import arrays, files
from cl_jax.data.dataset import Dataset, Label
from cl_jax.data.naming import find_columns, spelling
from cl_jax.errors import UserError

# The options of `files.read` that hold for later files too.
REMEMBERED = ("label_column", "task_column", "encoding", "decimal")


@dataclasses.dataclass(frozen=True)
class Schema:
    shape: tuple[int, ...]  # of one input
    dtype: str
    features: tuple[str, ...]
    labels: tuple[Label, ...] | None  # by output, in order of arrival; None for regression
    targets: int  # columns to predict, in regression
    reading: Mapping[str, Any]

    @classmethod
    def of(cls, dataset: Dataset, reading: Mapping[str, Any]) -> "Schema":
        """The form of the first data. It knows no labels yet."""
        x, regression = dataset.x_train, dataset.labels is None
        return cls(
            x.shape[1:],
            x.dtype.name,
            dataset.features,
            None if regression else (),
            dataset.y_train.shape[1] if regression else 0,
            {name: reading[name] for name in REMEMBERED if reading.get(name)},
        )

    def examples(self, data: Any, y: Any = None, **options: Any) -> Dataset:
        """As the function `examples`, in this form. Its labels stay its own: see `match_labels`."""
        options.setdefault("regression", self.labels is None)
        if _is_path(data):
            like = {"shape": self.shape, "dtype": self.dtype}
            if files.is_table(data):
                like |= {**self.reading, "features": self.features}
            options = like | options
        elif self.features and hasattr(data, "columns"):
            data = _select(data, self.features)
        dataset = examples(data, y, **options)
        if (dataset.labels is None) != (self.labels is None):
            before, now = (
                ("classes", "amounts") if dataset.labels is None else ("amounts", "classes")
            )
            raise UserError(f"The first data had {before} to predict, but this has {now}.")
        if self.labels is None and (targets := dataset.y_train.shape[1]) != self.targets:
            raise UserError(f"Each example has {targets} targets, not {self.targets}.")
        x_train, x_test = (
            self._conform(x, dataset.features) for x in (dataset.x_train, dataset.x_test)
        )
        return dataclasses.replace(dataset, x_train=x_train, x_test=x_test, features=self.features)

    def inputs(self, data: Any, **options: Any) -> files.Inputs:
        """Unlabelled examples from a path, a data frame or an array."""
        if _is_path(data):
            saved = {k: v for k, v in self.reading.items() if not k.endswith("_column")}
            like: Any = {"shape": self.shape, "dtype": self.dtype, "features": self.features}
            return files.read_inputs(data, **like, **saved | options)
        if hasattr(data, "columns"):
            data = _numeric(_select(data, self.features) if self.features else data)
        x, names = files.numbered_inputs(data, self.shape)
        return files.Inputs(self._conform(x, ()), names)

    def _conform(self, x: np.ndarray, features: Sequence[str]) -> np.ndarray:
        if self.features and features:
            x = x[:, find_columns(features, self.features)]
        return arrays.conform(x, self.shape, self.dtype)


def examples(data: Any, y: Any = None, **options: Any) -> Dataset:
    """A data set from a path (`files.read`), from x and y (`from_arrays`), or as it is."""
    if (y is None) != (_is_path(data) or isinstance(data, Dataset)):
        raise UserError("Give inputs with their labels, or else a path or a Dataset alone.")
    if isinstance(data, Dataset):
        return data
    if _is_path(data):
        return files.read(data, **options)
    features = tuple(str(name) for name in getattr(data, "columns", ()))
    if features:
        data = _numeric(data)
        if hasattr(options.get("x_test"), "columns"):
            options["x_test"] = _numeric(_select(options["x_test"], features))
    return dataclasses.replace(arrays.from_arrays(data, y, **options), features=features)


def by_task(dataset: Dataset) -> Iterator[tuple[str | None, Dataset]]:
    """Each task that the data names, with only the labels that it trains; or else all, unnamed."""
    if dataset.task_train is None:
        yield None, dataset
        return
    for at, name in enumerate(dataset.task_names):
        train, test = dataset.task_train == at, dataset.task_test == at
        y_train, y_test, labels = dataset.y_train[train], dataset.y_test[test], dataset.labels
        if labels is not None:
            own = np.unique(y_train)
            test &= np.isin(dataset.y_test, own)
            y_train, y_test = (
                np.searchsorted(own, y).astype(np.int32) for y in (y_train, dataset.y_test[test])
            )
            labels = tuple(labels[position] for position in own)
        rows = dataset.x_train[train], y_train, dataset.x_test[test], y_test
        yield (
            name,
            Dataset(*rows, labels, features=dataset.features, standardize=dataset.standardize),
        )


def match_labels(
    known: Sequence[Label], labels: Sequence[Label]
) -> tuple[np.ndarray, tuple[Label, ...]]:
    """The position of each label among those known, which are extended by any that are new.

    A reader may give 7 one month and "7" the next, so labels are compared as text. One that is
    nearly a known label is refused, unless it comes together with that one.
    """
    grown, texts = list(known), [_text(label) for label in labels]
    positions = {_text(label): at for at, label in enumerate(known)}
    absent = {_nearly(text): known[positions[text]] for text in set(positions) - set(texts)}
    for label, text in zip(labels, texts, strict=True):
        if text not in positions:
            if _nearly(text) in absent:
                raise UserError(
                    f"The label {label!r} is nearly {absent[_nearly(text)]!r}, which came before. "
                    "Spell them alike, or give the new class a name of its own."
                )
            positions[text] = len(grown)
            grown.append(label)
    return np.array([positions[text] for text in texts], np.int32), tuple(grown)


def _text(label: Label) -> str:
    text = str(int(label) if isinstance(label, float) and label.is_integer() else label)
    return text.lower() if text.lower() in ("true", "false") else unicodedata.normalize("NFC", text)


def _nearly(text: str) -> str:
    """Also without the zeros that a spreadsheet drops from "007" or "7.0"."""
    return spelling(re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", text))


def _select(frame: Any, features: Sequence[str]) -> Any:
    return frame.iloc[:, find_columns([str(name) for name in frame.columns], features)]


def _numeric(frame: Any) -> np.ndarray:
    """A data frame's cells, with any bad one named by its row and column."""
    import pandas as pd

    x = frame.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    if len(bad := np.argwhere(~np.isfinite(x))):
        row, column = bad[0]
        where = f"Row {frame.index[row]}, column '{frame.columns[column]}'"
        raise UserError(f"{where}: '{frame.iat[row, column]}' is not a finite number.")
    return x


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)
