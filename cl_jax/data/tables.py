"""What the columns of a table mean: inputs, labels, tasks and row identifiers."""

import re
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from cl_jax.data import sheets
from cl_jax.data.naming import find_columns, labels_from_text, name_key, spelling
from cl_jax.errors import UserError

LABEL_NAMES = ("label", "labels", "class", "target")

_IDENTIFIER = re.compile(
    r"(?i:#|index|idx|row|row[ _]?(number|num|no)|uuid|unnamed: \d+|id([ _].*)?|.*[ _.-]id)"
    r"|.*[a-z](Id|ID)"
)
_MISSING = re.compile(r"|nan|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_MISSING_NUMBER = re.compile(r"n/?a|null|none|-?inf|[-–—?.]", re.IGNORECASE)


def read_examples(
    path: Path,
    *,
    label_column: str | None,
    task_column: str | None,
    features: Sequence[str],
    ignore: Sequence[str],
    regression: bool | None,
    encoding: str,
    decimal: str | None,
) -> tuple[dict[str, np.ndarray], tuple[str, ...]]:
    """The arguments of `from_arrays`, and the names of the input columns."""
    expected = [label_column] if label_column else [*LABEL_NAMES, "y"]
    head = sheets.read_head(path, encoding, [*expected, *features])
    ignored = find_columns(head.names, ignore)
    tasks = find_columns(head.names, [task_column]) if task_column else _named(head, ["task"])
    inputs = find_columns(head.names, features)
    if label_column:
        (label,) = find_columns(head.names, [label_column])
    else:
        label = _label_column(head, taken=[*ignored, *tasks, *inputs])
    if not task_column:
        tasks = [column for column in tasks if column not in (label, *ignored, *inputs)]
    if label in (*tasks, *inputs):
        raise UserError(f"The label column '{head.names[label]}' cannot be a task or an input too.")

    inputs = inputs or _input_columns(head, taken=[label, *tasks, *ignored])
    decimal = sheets.decimal_mark(head, [*inputs, label], decimal)
    if regression is None and _are_amounts({row[label] for row in head.sample}, decimal):
        regression = True  # Known this early, the targets are parsed with the inputs: far faster.
    sheet = sheets.Sheet(head, tasks if regression else [label, *tasks], decimal)
    if not features:
        inputs = _without_counters(sheet, inputs)
        placed = {*inputs, label, *tasks, *ignored}
        for column, name in enumerate(head.names):
            if name and column not in placed:
                _tell(head, f"left out the column '{name}', which identifies rows.")
    if not inputs:
        raise UserError(f"There is no input column among: {', '.join(filter(None, head.names))}.")
    names = tuple(head.names[column] for column in inputs)
    # Later tables are matched by these names, so one that stands twice is refused now.
    find_columns(head.names, names)

    advice = " Inputs must be numbers: convert this column, or name it in ignore."
    arrays = {
        "x_train": sheet.numbers(inputs, advice),
        "y_train": _labels(sheet, label, regression),
    }
    if tasks:
        arrays["task_train"] = labels_from_text(_names(sheet, tasks[0]))
    return arrays, names


def read_inputs(
    path: Path, *, features: Sequence[str], encoding: str, decimal: str | None
) -> tuple[np.ndarray, list[str]]:
    """The columns `features`, and each row's identifier or else its number in the file."""
    head = sheets.read_head(path, encoding, features or LABEL_NAMES)
    inputs = find_columns(head.names, features) or _input_columns(
        head, _named(head, [*LABEL_NAMES, "task"])
    )
    identifiers = [
        column
        for column, name in enumerate(head.names)
        if _IDENTIFIER.fullmatch(name) and column not in inputs
    ]
    sheet = sheets.Sheet(head, identifiers, sheets.decimal_mark(head, inputs, decimal))
    candidates = (sheet.texts(column) for column in identifiers)
    unique = (names for names in candidates if all(names) and len(set(names)) == len(names))
    return sheet.numbers(inputs), next(unique, [str(row) for row in sheet.rows])


def _tell(head: sheets.Head, guess: str) -> None:
    warnings.warn(f"{head.path}: {guess}", stacklevel=1)


def _named(head: sheets.Head, names: Collection[str]) -> list[int]:
    return [column for column, name in enumerate(head.names) if name_key(name) in names]


def _label_column(head: sheets.Head, taken: Collection[int]) -> int:
    """The one column with a usual name for labels, or else the last, if it alone holds text."""
    free = _input_columns(head, taken)
    text = [
        column for column in free if not any(sheets.is_value(row[column]) for row in head.sample)
    ]
    named = [column for column in _named(head, LABEL_NAMES) if column in free]
    if not named and len(text) == 1 and text == free[-1:]:
        _tell(head, f"the labels are in the column '{head.names[text[0]]}'.")
        return text[0]
    named = named or [column for column in _named(head, ["y"]) if column in free]
    if len(named) != 1:
        choices = [head.names[column] for column in named or free]
        shown = choices if len(choices) <= 12 else [*choices[:6], "...", *choices[-5:]]
        raise UserError(
            f"Cannot tell which column of row {head.row} holds the labels. Name it 'label', "
            f"or set label_column to one of: {', '.join(shown)}."
        )
    return named[0]


def _input_columns(head: sheets.Head, taken: Collection[int]) -> list[int]:
    return [
        column
        for column, name in enumerate(head.names)
        if name and column not in taken and not _IDENTIFIER.fullmatch(name)
    ]


def _without_counters(sheet: sheets.Sheet, columns: list[int]) -> list[int]:
    """In a table sorted by class, a row counter would give the labels away."""
    return [column for column in columns if not sheet.counts_rows(column)] or columns


def _numbers(texts: Collection[str], decimal: str | None) -> dict[str, float]:
    """The value of each text that is a number. "007" is a code."""
    numeric = (text for text in texts if sheets.is_number(text) and not re.match(r"0\d", text))
    return {text: sheets.parse_number(text, decimal) for text in numeric}


def _are_amounts(distinct: Collection[str], decimal: str | None) -> bool:
    numbers = _numbers(distinct, decimal).values()
    return 2 * len(numbers) > len(distinct) and not all(map(float.is_integer, numbers))


def _labels(sheet: sheets.Sheet, column: int, regression: bool | None) -> np.ndarray:
    if regression:
        return sheet.numbers([column])
    texts = _names(sheet, column)
    distinct = set(texts)
    if regression is None and _are_amounts(distinct, sheet.decimal):
        return sheet.numbers([column])
    numbers = _numbers(distinct, sheet.decimal)
    words = distinct - set(numbers)
    if words and numbers and all(map(_MISSING_NUMBER.fullmatch, words)):
        at = min(map(texts.index, words))
        raise sheet.error(at, column, f"'{texts[at]}' stands for a missing value.")
    if not words and all(n.is_integer() and abs(n) < 2**53 for n in numbers.values()):
        return np.array([numbers[text] for text in texts], np.int64)  # 1.0 and 1 are one class.
    return labels_from_text(texts)


def _names(sheet: sheets.Sheet, column: int) -> list[str]:
    """A column of labels or tasks, with none missing and each spelled one way."""
    texts = sheet.texts(column)
    spellings: dict[str, str] = {}
    for text in dict.fromkeys(texts):
        if _MISSING.fullmatch(text):
            problem = f"'{text}' stands for a missing value." if text else "the cell is empty."
            raise sheet.error(texts.index(text), column, problem)
        first = spellings.setdefault(spelling(text), text)
        if first != text:
            problem = f"'{text}' differs from '{first}' only in case or form. Spell them alike."
            raise sheet.error(texts.index(text), column, problem)
    return texts
