"""A stream's texts, and the part of each that a seed learns or holds out."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from n_gram.errors import NGramError
from n_gram.text import ALPHABETS

MIN_SYMBOLS = 100
MAX_HELD_OUT = 100_000


@dataclass(frozen=True)
class Window:
    """Seed s learns `train` symbols and is scored on the next `test`.

    They start at start + (train + test) * (s + shift), which wraps around at the text's end.
    """

    train: int = 150_000
    test: int = 20_000
    start: int = 10_000
    shift: int = 0

    def __post_init__(self) -> None:
        if min(self.train, self.test) < 1:
            raise NGramError(f"train and test must be 1 or more in {self}.")


@dataclass(frozen=True)
class Task:
    """A named text. With no window, all of it is learned but a tenth, which the seed chooses."""

    name: str
    text: str = field(repr=False)
    window: Window | None = None

    @cached_property
    def _encoded(self) -> dict[str, np.ndarray]:
        return {}

    def symbols(self, alphabet: str) -> np.ndarray:
        """The whole text, if it is long enough."""
        if alphabet not in self._encoded:
            self._encoded[alphabet] = ALPHABETS[alphabet].encode(self.text)
        symbols = self._encoded[alphabet]
        needed = self.window.train + self.window.test if self.window else MIN_SYMBOLS
        if len(symbols) < needed:
            raise NGramError(
                f"{self.name} is too short: it has {len(symbols):,} {alphabet}, "
                f"and needs {needed:,}."
            )
        return symbols

    def split(self, alphabet: str, seed: int, validation: bool) -> tuple[np.ndarray, np.ndarray]:
        """Symbols to learn and to score. For validation, both come from the training part."""
        symbols = self.symbols(alphabet)
        if self.window:
            held, span = self.window.test, self.window.train + self.window.test
            start = self.window.start + span * (seed + self.window.shift)
            symbols = symbols[start % (len(symbols) - span + 1) :][:span]
            end = span
        else:
            held = min(len(symbols) // 10, MAX_HELD_OUT)
            end = len(symbols) - held * (seed % (len(symbols) // held))
        train, test = np.delete(symbols, slice(end - held, end)), symbols[end - held : end]
        if not validation:
            return train, test
        if len(train) <= held:
            raise NGramError(f"To validate on {self.name}, a window's train must exceed its test.")
        return train[:-held], train[-held:]
