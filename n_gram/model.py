"""One learner, as a language model that reads, scores and writes text."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from n_gram import kernels, storage
from n_gram.config import Config, configure
from n_gram.errors import NGramError
from n_gram.learners import Learners, blank_history
from n_gram.policies import Policy
from n_gram.table import EMPTY
from n_gram.text import ALPHABETS, starts_character

_PIECE_CHARACTERS = 2**18
_SAMPLED_AT_ONCE = 256


class Model:
    """A character model in bounded memory. Settings are the fields of `Config` and `Policy`.

    >>> model = Model("dual", order=6, memory_bytes=2**20)
    >>> cost = model.learn("the cat sat on the mat. " * 20)
    >>> model.sample(9, prompt="the cat", temperature=0)
    ' sat on t'
    """

    def __init__(self, policy: str | Policy = "dual", *, seed: int = 0, **settings: Any) -> None:
        self._initial = configure(policy, **settings)
        self._seed = int(seed)
        self._alphabet = ALPHABETS[self._initial.alphabet]
        self._learners = Learners.start([self._initial], [self._seed])

    @property
    def config(self) -> Config:
        return self._initial.resized(self._learners.config.memory_bytes)

    @property
    def steps(self) -> int:
        """Symbols learned so far."""
        return self._learners.steps

    @property
    def contexts(self) -> int:
        """Contexts stored now."""
        return int((self._learners.table.keys[:, 0] != EMPTY).sum())

    def learn(self, text: str | Iterable[str], register: int = 0) -> float:
        """Read on in the stream: a string, or pieces of any size, such as an open file's lines.

        Returns the bits per character that the text cost as it was read, or NaN for no text.
        """
        if register not in range(registers := self._initial.registers):
            raise NGramError(f"register must be 0 to {registers - 1}, as registers is {registers}.")
        bits, characters = 0.0, 0
        for piece in _even_pieces(text):
            previous = self._learners.history[0, -1] if self.steps else None
            symbols = self._alphabet.encode(piece, previous)
            bits += self._learners.learn(symbols[None], int(register))[0]
            characters += starts_character(symbols).sum()
        return float(bits / characters) if characters else float("nan")

    def score(self, text: str) -> float:
        """The text's cost in bits per character. Nothing is learned from it."""
        symbols = self._alphabet.encode(_string(text))
        if not len(symbols):
            raise NGramError("There is no text to score.")
        return float(self._learners.score(symbols[None])[0] / starts_character(symbols).sum())

    def sample(self, length: int, prompt: str = "", temperature: float = 1.0, seed: int = 0) -> str:
        """`length` characters that follow the prompt. Temperature 0 takes the likeliest symbols."""
        if length < 0 or not 0 <= temperature < float("inf"):
            raise NGramError("The length and the temperature must be finite, and not negative.")
        learners, random = self._learners, np.random.default_rng(seed)
        config, text = learners.config, ""
        symbols = self._alphabet.encode(_string(prompt))[None]
        history = np.hstack([blank_history(config, 1), symbols])[:, -config.order :]
        past = history, learners.listen(symbols)[0]
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        while len(text) < length:
            noise = temperature * random.gumbel(size=(1, _SAMPLED_AT_ONCE, config.symbol_count))
            past, drawn = jax.device_get(
                kernels.sample_chunk(config, learners.table, learners.salt, past, noise)
            )
            text += decoder.decode(self._alphabet.spell(drawn[0]))
        return text[:length]

    def save(self, path: str | Path) -> None:
        """Write the model to one file, atomically."""
        header = {"seed": self._seed, "settings": self.config.settings()}
        storage.write(Path(path), header, self._learners.to_arrays())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved model, which learns on exactly as the original would."""
        with storage.reading(Path(path)) as (header, arrays):
            model = cls(seed=header["seed"], **header["settings"])
            blank = model._learners.to_arrays()
            state = storage.matching(arrays, blank)
            if state["memory_bytes"] != blank["memory_bytes"]:
                raise ValueError("its size does not fit its settings")
            model._learners.restore(state)
        return model


def _string(text: Any) -> str:
    if not isinstance(text, str):
        raise NGramError(f"Text must be a string, not {type(text).__name__}.")
    return text


def _even_pieces(text: str | Iterable[str]) -> Iterator[str]:
    """The text in pieces that are long enough to be fast, and short enough to bound memory."""
    pending = ""
    in_parts = isinstance(text, Iterable) and not isinstance(text, str | bytes)
    for part in map(_string, text if in_parts else [text]):
        for start in range(0, len(part), _PIECE_CHARACTERS):
            pending += part[start : start + _PIECE_CHARACTERS]
            if len(pending) >= _PIECE_CHARACTERS:
                yield pending
                pending = ""
    yield pending
