"""The cells of a CSV file as spreadsheets save it: its separator, header and numbers."""

import collections
import csv
import dataclasses
import math
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cl_jax.data.naming import clean, name_key
from cl_jax.errors import UserError

MAX_FILE_BYTES = 2 * 2**30

_SEPARATORS = "\t;|,"  # A tie goes to the earlier, as commas also stand in names and numbers.
_HEAD_CHARACTERS = 2**18
_TRUTH = {"true": 1.0, "false": 0.0}
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)


def _number_pattern(point: str, groups: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groups}'’ \xa0\u202f]\d{{3}})+)"
    return re.compile(rf"[-+−]?({whole}(\{point}\d*)?|\{point}\d+)([eE][-+]?\d+)?")


# By decimal mark. With None it is not known, so a comma can be read neither way.
_NUMBER = {
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
    None: _number_pattern(".", ""),
}


def parse_number(text: str, decimal: str | None) -> float:
    """The number that `text` spells, or NaN."""
    text = text.strip()
    if not _NUMBER[decimal].fullmatch(text):
        return _TRUTH.get(text.lower(), math.nan)
    point = decimal or "."
    return float(re.sub(rf"[^-+\deE{point}]", "", text.replace("−", "-")).replace(point, "."))


def is_number(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return any(_NUMBER[mark].fullmatch(text) for mark in ".,")


def is_value(text: str) -> bool:
    """Whether `text` could be an input: a number, true or false."""
    return is_number(text) or text.lower() in _TRUTH


@dataclasses.dataclass(frozen=True)
class Head:
    """The start of a file.

    Attributes:
      names: the header's cells, with "" for each column that it does not name.
      row: the header's row, from 1.
      sample: the first rows below it that hold anything, as wide as `names`.
    """

    path: Path
    encoding: str
    separator: str
    names: list[str]
    row: int
    sample: list[list[str]]


def read_head(path: Path, encoding: str, expected: Iterable[str]) -> Head:
    """Finds the header below any title. A row with one of the `expected` names is no title."""
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise UserError(
            f"The table has {size / 2**30:.1f} GiB, and the limit is {MAX_FILE_BYTES / 2**30:g} "
            "GiB. Save it as an .npz."
        )
    with path.open(encoding=encoding) as file:
        lines = file.readlines(_HEAD_CHARACTERS)
        lines += [line for _ in range(20) if (line := file.readline())]  # For very wide tables.
    if any("\0" in line for line in lines):
        raise UserError("It holds zero bytes. Save it as CSV UTF-8, or set the encoding.")
    separator = max(_SEPARATORS, key=lambda separator: _even_rows(lines[:200], separator))
    try:
        rows = [
            [clean(cell) for cell in row]
            for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)
        ]
    except csv.Error as error:
        raise UserError(f"A quotation mark is never closed ({error}).") from error
    at = _header_position(rows, {name_key(name) for name in expected})
    width = max(map(len, rows[at:]))
    names, *sample = (row + [""] * (width - len(row)) for row in rows[at:] if any(row))
    return Head(path, encoding, separator, names, at + 1, sample)


def decimal_mark(head: Head, columns: Collection[int], given: str | None) -> str | None:
    """The `given` mark, or else the one that fits more of the first numbers in `columns`."""
    if given not in _NUMBER:
        raise UserError(f"The decimal mark must be '.' or ',', not {given!r}.")
    if given:
        return given
    marked = [
        cell
        for cell in dict.fromkeys(row[column] for row in head.sample for column in columns)
        if "." in cell or "," in cell
    ]
    fits = {mark: set(filter(_NUMBER[mark].fullmatch, marked)) for mark in ".,"}
    if fits["."] != fits[","]:
        return max(fits, key=lambda mark: len(fits[mark]))
    for cell in marked:
        if cell in fits["."] and ("," in cell or head.separator == ";"):
            raise UserError(
                f"'{cell}' may have a decimal mark or a thousands separator. "
                "Set decimal to '.' or ','."
            )
    return None


class Sheet:
    """The rows below a header, without the empty ones. Columns go by position.

    Args:
      text: the columns that are kept as they were typed.
      decimal: "." or ",", or None where it is not known.
    """

    def __init__(self, head: Head, text: Collection[int], decimal: str | None) -> None:
        self.names = head.names
        self.decimal = decimal
        try:
            with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                cells = pd.read_csv(
                    head.path,
                    encoding=head.encoding,
                    compression=None,
                    sep=head.separator,
                    decimal=self.decimal or ".",
                    skiprows=head.row,
                    names=range(len(head.names)),
                    dtype=dict.fromkeys(text, object),
                    keep_default_na=False,
                    na_values=[""],
                    skipinitialspace=True,
                    skip_blank_lines=False,  # So that rows keep their numbers.
                )
        except pd.errors.ParserError as error:
            raise UserError(str(error).rpartition("error: ")[2].strip() + ".") from error
        cells.index += head.row + 1
        self._cells = cells[cells.notna().any(axis=1)]
        self.rows: list[int] = self._cells.index.tolist()
        if not self.rows:
            raise UserError(f"There are no rows below the header in row {head.row}.")
        self._refuse_stray_cells()

    def numbers(self, columns: Sequence[int], advice: str = "") -> np.ndarray:
        """float32 [rows, columns]. `advice` is for a column that holds no number at all."""
        table = np.empty((len(columns), len(self.rows)), np.float32)
        for values, column in zip(table, columns, strict=True):
            with np.errstate(over="ignore"):
                values[:] = self._floats(column)
            if not (finite := np.isfinite(values)).all():
                at = int(finite.argmin())
                cell = self._cells[column].iloc[at]
                problem = (
                    "the cell is empty." if pd.isna(cell) else f"'{cell}' is not a finite number."
                )
                if isinstance(cell, str) and is_number(cell.strip()):
                    problem = f"'{cell}' does not fit the decimal mark '{self.decimal or '.'}'."
                raise self.error(at, column, problem + ("" if finite.any() else advice))
        return np.ascontiguousarray(table.T)

    def texts(self, column: int) -> list[str]:
        """A text column's cells, without the spaces around them."""
        codes, distinct = pd.factorize(self._cells[column])
        return np.array([*map(clean, distinct), ""], object)[codes].tolist()

    def counts_rows(self, column: int) -> bool:
        """Whether the column goes up by one in each row."""
        cells = self._cells[column]
        return cells.dtype.kind in "iuf" and len(cells) >= 10 and bool((np.diff(cells) == 1).all())

    def error(self, at: int, column: int, problem: str) -> UserError:
        """An error that names the cell in the row at position `at`."""
        name = repr(self.names[column]) if self.names[column] else column + 1
        return UserError(f"Row {self.rows[at]}, column {name}: {problem}")

    def _floats(self, column: int) -> np.ndarray:
        cells = self._cells[column]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy()
        codes, distinct = pd.factorize(cells)
        parsed = [parse_number(c, self.decimal) if isinstance(c, str) else c for c in distinct]
        return np.array([*parsed, math.nan], float)[codes]

    def _refuse_stray_cells(self) -> None:
        first_named = next(column for column, name in enumerate(self.names) if name)
        for column in range(first_named, len(self.names)):
            if not self.names[column] and (filled := self._cells[column].notna()).any():
                raise self.error(filled.argmax(), column, "the header has no name for this cell.")
        for column, cell in enumerate(self._cells.iloc[-1]):
            is_total = isinstance(cell, str) and _TOTAL.fullmatch(cell.strip())
            if is_total and (self._cells[column] == cell).sum() == 1:
                raise self.error(-1, column, f"'{cell}' sums up the rows above. Delete this row.")


def _even_rows(lines: Sequence[str], separator: str) -> float:
    """How many lines `separator` cuts into the commonest number of cells, beyond one cell."""
    widths = collections.Counter(re.sub(r'"[^"]*"', "", line).count(separator) for line in lines)
    del widths[0]
    return max(widths.values(), default=0.5 if separator == "," else 0)


def _header_position(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise UserError("The table is empty.")
    usual = int(np.median([count for count in filled if count]))

    def is_expected(at: int) -> bool:
        return any(name_key(cell) in expected for cell in rows[at])

    # The header may leave an index column unnamed.
    wide = [at for at, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    for at, below in zip(wide, wide[1:], strict=False):
        if is_expected(at) or any(map(is_value, rows[below])):
            break
    else:
        at = wide[0]
    if not is_expected(at) and sum(map(is_number, rows[at])) * 2 >= filled[at]:
        counting = [cell for cell in rows[at] if is_number(cell)]  # pandas' default names.
        if len(counting) < 2 or counting != [str(i) for i in range(len(counting))]:
            raise UserError(f"Row {at + 1} holds numbers. It should name every column.")
    return at
