"""The order in which a seed meets examples. It depends on the seed and the task alone."""

from collections.abc import Sequence

import numpy as np

from cl_jax.data.batches import Picks

SHUFFLED_AT_ONCE = 8192
TRAINING, CONSOLIDATING, PROBING = 1, 2, 3  # purposes, which keep a seed's orders apart


class Shuffle:
    """An endless chain of permutations of range(count), read in slices."""

    def __init__(self, count: int, seed: int, *purpose: int) -> None:
        self._count, self._seed, self._purpose = count, seed, purpose
        self._size = count * -(-SHUFFLED_AT_ONCE // count)
        self._last: dict[int, np.ndarray] = {}  # An epoch of a large task lasts for many chunks.

    def between(self, start: int, stop: int) -> np.ndarray:
        numbers = range(start // self._size, max(stop - 1, start) // self._size + 1)
        blocks = [self._block(number) for number in numbers]
        joined = np.concatenate(blocks) if blocks[1:] else blocks[0]
        return joined[start % self._size :][: stop - start]

    def _block(self, number: int) -> np.ndarray:
        if number not in self._last:
            entropy = np.random.SeedSequence(self._seed, spawn_key=(*self._purpose, number))
            epochs = np.tile(np.arange(self._count), (self._size // self._count, 1))
            self._last = {number: np.random.default_rng(entropy).permuted(epochs, axis=1).ravel()}
        return self._last[number]


def sample(picks: Picks, size: int, seed: int, *purpose: int) -> Picks:
    """Up to `size` of the picks in random order, then padding."""
    chosen = Shuffle(len(picks.row), seed, *purpose).between(0, min(size, len(picks.row)))
    return padded(Picks(*(array[chosen] for array in picks)), size)


def pool(rows: Sequence[np.ndarray], tasks: Sequence[int]) -> Picks:
    """The rows of several tasks, end to end."""
    task = np.repeat(np.asarray(tasks, np.int32), [len(own) for own in rows])
    return Picks(np.concatenate(rows).astype(np.int32), task, np.ones(len(task), np.float32))


def padded(picks: Picks, size: int) -> Picks:
    """Exactly `size` picks. Padding repeats the first ones, with weight 0."""
    row, task, weight = (np.resize(array, size) for array in picks)
    weight[len(picks.row) :] = 0
    return Picks(row, task, weight)


def in_batches(rows: Sequence[np.ndarray], batch_size: int) -> Picks:
    """All tasks' rows as [batches, batch_size], one task a batch.

    The shape depends on the total alone, which is the same for all seeds.
    """
    parts = [
        padded(pool([own], [task]), -(-len(own) // batch_size) * batch_size)
        for task, own in enumerate(rows)
    ]
    batches = sum(map(len, rows)) // batch_size + len(rows)
    joined = padded(Picks(*map(np.concatenate, zip(*parts, strict=True))), batches * batch_size)
    return Picks(*(array.reshape(batches, batch_size) for array in joined))
