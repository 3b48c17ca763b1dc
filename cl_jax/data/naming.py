"""How the names that people type for labels, tasks, columns and files are read and compared."""

import collections
import difflib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from cl_jax.errors import UserError, unknown

_OFFERED_COLUMNS = 30


def clean(text: str) -> str:
    """The text without the differences that its writer could not see."""
    return unicodedata.normalize("NFC", text.replace("\xa0", " ").strip().strip("\ufeff\u200b"))


def labels_from_text(texts: Sequence[str]) -> np.ndarray:
    """Integers if all of `texts` are written as integers are; so "007" stays text."""
    whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text) for text in set(texts))
    return np.array(texts).astype(np.int64 if whole else str)


def spelling(text: str) -> str:
    """A label apart from its case, its spacing, the width of its letters and a full stop."""
    if len(text) <= 2:  # Letters, such as "a" and "A", are classes apart.
        return text
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def natural_order(text: str) -> tuple[list[str | int], str]:
    """A sorting key by which "week 2" comes before "week 10"."""
    parts = re.split(r"(\d+)", text)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], text


def name_key(name: str) -> str:
    """What is compared of a column's name: not its case, nor how its words are joined."""
    return re.sub(r"[\s_]+", " ", clean(name).casefold())


def find_columns(header: Sequence[str], names: Sequence[str]) -> list[int]:
    """The column of each name: the one that is spelled just so, or else in another case."""
    exact, loose = collections.defaultdict(list), collections.defaultdict(list)
    for column, name in enumerate(header):
        exact[name].append(column)
        loose[name_key(name)].append(column)
    columns = []
    for name in names:
        found = exact.get(name) or loose.get(name_key(name))
        if not found:
            nearest = difflib.get_close_matches(name, exact.keys() - {""}, _OFFERED_COLUMNS, 0)
            raise unknown("column", name, nearest)
        if len(found) > 1:
            raise UserError(f"Columns {found[0] + 1} and {found[1] + 1} are both named '{name}'.")
        columns += found
    return columns
