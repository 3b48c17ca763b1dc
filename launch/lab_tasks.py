"""The lab's data. Task A asks on the left whether y > 0; task B asks on the right whether y < 0."""

import jax
import numpy as np
from flax import linen as nn

from cl_jax.context import Context
from cl_jax.data.batches import Batch
from cl_jax.data.dataset import Dataset
from cl_jax.strategies.replay import Replay

# Ranges of x. A few of A's points lie apart from the rest, close to B.
COMMON_A, RARE_A, B = (-2.0, -1.2), (-0.4, -0.1), (0.4, 1.2)
RARE_SHARE = 0.05
HEIGHT = 1.5
TRAIN, TEST = 4096, 2000


def points(count: int, across: tuple[float, float], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Points [count, 2] with x in this range, and their labels."""
    random = np.random.default_rng(seed)
    x = random.uniform((across[0], -HEIGHT), (across[1], HEIGHT), (count, 2)).astype(np.float32)
    return x, ((x[:, 1] > 0) != (across == B)).astype(np.int32)


def two_tasks() -> Dataset:
    """The training and held-out points are drawn independently."""

    def drawn(count: int, seed: int) -> tuple[np.ndarray, ...]:
        rare = round(count * RARE_SHARE)
        sizes = {COMMON_A: count - rare, RARE_A: rare, B: count}
        parts = [points(n, across, seed + at) for at, (across, n) in enumerate(sizes.items())]
        return *map(np.concatenate, zip(*parts, strict=True)), np.repeat(np.arange(2), count)

    (*train, task_train), (*test, task_test) = drawn(TRAIN, 0), drawn(TEST, 10)
    return Dataset(train[0], train[1], test[0], test[1], (0, 1), task_train, task_test, ("A", "B"))


class ReplayWithoutRare(Replay):
    """Replay from a buffer that never stores the rare cases of A."""

    def storable(self, ctx: Context, batch: Batch) -> jax.Array:
        return (batch.x[:, 0] < RARE_A[0]) | (batch.x[:, 0] > RARE_A[1])


class OneWeight(nn.Module):
    """Answers w, whatever it is asked."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return self.param("w", nn.initializers.zeros, ()) * x


def contradiction() -> Dataset:
    """Regression on x = 1, with the old loss (w - 2)^2 and the new loss (w + 2)^2."""
    x, y, task = np.ones((2, 1), np.float32), np.array([[2], [-2]], np.float32), np.arange(2)
    return Dataset(x, y, x, y, None, task, task, ("old", "new"))
