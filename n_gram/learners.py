"""A batch of learners that read in step, and the host's loop over chunks of their text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from n_gram import kernels
from n_gram.config import Config
from n_gram.growth import larger, rehash, would_evict
from n_gram.table import Address, Array, Table, empty_table, scramble
from n_gram.text import ALPHABETS

CHUNK = 4096
# Scores grow with the step, so the clock is turned back this often to keep float32 precise.
EPOCH = 2**20
# A table of this size no longer fits in a CPU's cache.
PREFETCH_BYTES = 2**25


def _join(tables: Sequence[Table]) -> Table:
    return Table(*map(np.concatenate, zip(*tables, strict=True)))


def blank_history(config: Config, lanes: int) -> np.ndarray:
    """A text is read as if spaces came before it."""
    return np.full((lanes, config.order), ALPHABETS[config.alphabet].space, np.uint8)


@dataclass
class Learners:
    """Lanes that differ in seed, text and numeric settings.

    The tables lie end to end, by lane and then register. Other arrays have the lane first.
    Learning updates the table in place, so that its cost does not depend on the table's size.
    """

    config: Config
    table: Table
    salt: Array  # seeds the hash, and random eviction
    history: np.ndarray  # the last `config.order` symbols
    steps: int = 0

    @classmethod
    def start(cls, configs: Sequence[Config], seeds: Sequence[int], device: Any = None) -> Self:
        config = jax.tree.map(lambda *values: np.array(values, np.float32), *configs)
        table = _join([empty_table(configs[0])] * len(seeds) * config.registers)
        salt = scramble(np.array([(seed + 1) % 2**32 for seed in seeds], np.uint32))
        config, table, salt = _place((config, table, salt), device or jax.local_devices()[0])
        return cls(config, table, salt, blank_history(config, len(seeds)))

    def to_arrays(self) -> dict[str, np.ndarray]:
        """A copy on the host of all that learning changes."""
        state = self.table._asdict() | {"history": self.history, "steps": self.steps}
        state["memory_bytes"] = self.config.memory_bytes
        return {name: np.array(value) for name, value in state.items()}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Go back to the moment of `to_arrays`."""
        self.config = self.config.resized(int(arrays["memory_bytes"]))
        self.table = _place(Table(*(arrays[name] for name in Table._fields)), self.salt.device)
        self.history, self.steps = np.asarray(arrays["history"]), int(arrays["steps"])

    def learn(self, symbols: np.ndarray, register: int = 0) -> np.ndarray:
        """Learn symbols [lane, step]. Returns the bits [lane] they cost when they were new."""
        # Costs are fetched last, so that the device never waits for the host between chunks.
        costs = []
        while length := min(symbols.shape[1], CHUNK, EPOCH - self.steps % EPOCH):
            window = _window(self.history, symbols[:, :length])
            costs.append(self._learn_chunk(window, length, register))
            self.history = window[:, length : length + self.config.order]
            self.steps += length
            symbols = symbols[:, length:]
            if self.steps % EPOCH == 0:
                self.table = kernels.turn_clock_back(self.config, self.table, EPOCH)
        return sum(map(np.asarray, costs), np.zeros(len(symbols)))

    def score(self, symbols: np.ndarray) -> np.ndarray:
        """The bits [lane] that symbols [lane, step] cost, with nothing learned from them."""
        return self.listen(symbols)[1]

    def listen(self, symbols: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The belief [lane, register] about which register the symbols end in, and their bits."""
        lanes, registers = len(symbols), self.config.registers
        bits, history = np.zeros(lanes), blank_history(self.config, lanes)
        belief = np.full((lanes, registers), 1 / registers, np.float32)
        for start in range(0, symbols.shape[1], CHUNK):
            chunk = symbols[:, start : start + CHUNK]
            window = _window(history, chunk)
            scored = kernels.score_chunk(
                self.config, self.table, self.salt, window, belief, chunk.shape[1]
            )
            belief, cost = map(np.asarray, scored)
            bits, history = bits + cost, window[:, CHUNK:]
        return belief, bits

    def compile(self) -> None:
        """Compile ahead of the first use, by learning no symbols and scoring one."""
        self._learn_chunk(_window(self.history, self.history), 0, 0).block_until_ready()
        self.score(self.history[:, :1])

    def _learn_chunk(self, window: np.ndarray, length: int, register: int) -> jax.Array:
        grows = self.config.policy.when_full == "grow"
        while grows and self._would_evict(window, length, register):
            self._grow()
        if self.table.counts.nbytes > PREFETCH_BYTES and kernels.alone_on_cpu(len(window)):
            kernels.prefetch_chunk(self.config, self.table, self.salt, window, register)
        self.table, bits = kernels.learn_chunk(
            self.config, self.table, self.salt, window, length, register, self.steps % EPOCH
        )
        return bits

    def _would_evict(self, window: np.ndarray, length: int, register: int) -> bool:
        survey = kernels.survey_chunk(self.config, self.table, self.salt, window, length, register)
        at, absent, room = jax.device_get(survey)
        lanes = zip(*at, absent, room, strict=True)
        return any(would_evict(Address(sets, keys), *rest) for sets, keys, *rest in lanes)

    def _grow(self) -> None:
        config = larger(self.config)
        table, salt = jax.device_get(self.table), np.repeat(np.asarray(self.salt), config.registers)
        parts = zip(*(np.split(array, len(salt)) for array in table), salt, strict=True)
        tables = [rehash(self.config, config, Table(*arrays), own) for *arrays, own in parts]
        self.config, self.table = config, _place(_join(tables), self.salt.device)


@jax.jit
def _copy(tree: Any) -> Any:
    return jax.tree.map(jnp.copy, tree)


def _place(tree: Any, device: Any) -> Any:
    """A copy that learning may write to. On a CPU, `device_put` only borrows NumPy's memory."""
    return jax.block_until_ready(_copy(jax.device_put(tree, device)))


def _window(history: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    padding = np.zeros((len(symbols), CHUNK - symbols.shape[1]), np.uint8)
    return np.concatenate([history, symbols, padding], axis=1)
