"""How long each task of a stream trains, and which examples each step takes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from cl_jax.context import Clock
from cl_jax.data import order
from cl_jax.data.batches import Picks
from cl_jax.errors import UserError, unknown
from cl_jax.strategies.settings import check_number

PRECISIONS = ("float32", "bfloat16")
DEFAULT_STEPS = 500
REGRESSION_EPOCHS = 20  # Past this, squared error fits the noise of a small task.
MAX_STEPS = 10**9
MAX_BATCH = 10**6


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How each task is trained. `batch_size` and `steps` may be given for each task.

    Attributes:
      steps: a task's length. If it is 0, `epochs` passes over the task's examples.
      epochs: if it is 0 too, as many passes as make 500 steps: at least one, and for regression
        at most 20.
      reset_optimizer: whether momenta start anew with each task.
      evaluations: held-out scorings within each task, for `Run.extras["curve"]`.
      interference: whether to measure each step's effect on the old tasks.
      precision: of the model's arithmetic. Weights and losses stay in float32.
    """

    batch_size: int | Sequence[int] = 32
    epochs: int = 0
    steps: int | Sequence[int] = 0
    reset_optimizer: bool = False
    evaluations: int = 0
    interference: bool = False
    precision: str = "float32"

    def check(self, tasks: int) -> None:
        limits = {"batch_size": (1, MAX_BATCH), "steps": (0, MAX_STEPS), "epochs": (0, MAX_STEPS)}
        for name, (low, high) in (limits | {"evaluations": (0, 1000)}).items():
            values = getattr(self, name)
            if np.ndim(values) and len(values) not in (1, tasks):
                raise UserError(f"{name} has {len(values)} values for {tasks} tasks.")
            for value in values if np.ndim(values) else [values]:
                check_number(name, value, low, high, whole=True)
        if self.precision not in PRECISIONS:
            raise unknown("precision", self.precision, PRECISIONS)

    def evaluation_steps(self, steps: int) -> list[int]:
        """The steps of a phase after which it is scored."""
        times = self.evaluations
        return sorted({-(-steps * (at + 1) // times) for at in range(times)} - {0})


@dataclasses.dataclass(frozen=True)
class Timetable:
    """A schedule on tasks of these sizes."""

    schedule: Schedule
    sizes: Sequence[int]
    regression: bool

    def rows(self, task: int) -> int:
        return _of_task(self.schedule.batch_size, task)

    def steps(self, task: int) -> int:
        """Where an epoch is less than a batch, each step is an epoch."""
        rows = self.rows(task)
        passes = -(-self._epochs(task) * max(self.sizes[task], rows) // rows)
        return _of_task(self.schedule.steps, task) or passes

    def examples(self, task: int) -> int:
        """How many new examples the task's steps take."""
        if steps := _of_task(self.schedule.steps, task):
            return steps * self.rows(task)
        return self._epochs(task) * self.sizes[task]

    @staticmethod
    def shuffle(pool: Picks, seed: int, clock: Clock, mixed: bool) -> order.Shuffle:
        """The order in which this phase goes through the pool."""
        task = 0 if mixed else clock.task
        return order.Shuffle(len(pool.row), seed, order.TRAINING, task, clock.phase)

    def batches(
        self, pool: Picks, shuffle: order.Shuffle, clock: Clock, count: int, mixed: bool
    ) -> Picks:
        """The next batches [count, rows]. If tasks are `mixed`, all go through one pool in turn."""
        task, rows = clock.task, self.rows(clock.task)
        fresh = self.examples(task) // self.steps(task) if self.sizes[task] < rows else rows
        within = np.arange(count)[:, None] * fresh + np.arange(rows) % fresh
        start = clock.step * fresh + (sum(map(self.examples, range(task))) if mixed else 0)
        chosen = shuffle.between(start, start + count * fresh)[within]
        whole_task = clock.steps == self.steps(task)
        past_end = whole_task & (clock.step * fresh + within >= self.examples(task))
        weight = (np.arange(rows) < fresh) & ~past_end
        return Picks(pool.row[chosen], pool.task[chosen], weight.astype(np.float32))

    def _epochs(self, task: int) -> int:
        rows = self.rows(task)
        usual = -(-DEFAULT_STEPS * rows // max(self.sizes[task], rows))
        return self.schedule.epochs or min(usual, REGRESSION_EPOCHS if self.regression else usual)


def _of_task(value: int | Sequence[int], task: int) -> int:
    return int(np.ravel(value)[task % np.size(value)])
