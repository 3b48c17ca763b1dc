"""The task loop: phases within a task, and chunks of steps within a phase."""

import abc
import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from cl_jax.context import Clock
from cl_jax.problem import Problem
from cl_jax.strategies.base import Strategy
from cl_jax.training import step
from cl_jax.training.checkpoint import Arrays, named
from cl_jax.training.lanes import Lanes, agreed, signature, stack
from cl_jax.training.state import Setup, State, entropy, init_state, refit, reset_optimizer

CHUNK_SECONDS = 0.5  # Between chunks the host shows progress, saves, and hears Ctrl-C.
PREDICTED_ROWS = 512
Log = Mapping[str, np.ndarray]  # [lanes, entries, ...]


@dataclasses.dataclass(frozen=True)
class Member:
    """What one lane runs."""

    seed: int
    strategy: Strategy
    optimizer: Partial
    variant: int = 0  # the position of its run, among those that are compared


class Course(abc.ABC):
    """A sequence of tasks as the loop sees it: a stream of examples, or environments."""

    names: tuple[str, ...]
    metric: str
    resets_optimizer: bool = False  # at task boundaries
    shared_bytes: int = 0  # of the data that all lanes read

    @abc.abstractmethod
    def prepare(self, strategy: Strategy) -> Strategy:
        """The strategy as it will run here. Raises a UserError if it cannot."""

    @abc.abstractmethod
    def problem(self, seed: int, strategy: Strategy) -> Problem: ...

    @abc.abstractmethod
    def batch_size(self, task: int) -> int: ...

    @abc.abstractmethod
    def steps(self, task: int) -> int: ...

    @abc.abstractmethod
    def begin(self, part: "Part") -> Any:
        """The phase's first `part.carry`: device arrays [lanes, ...] that checkpoints keep."""

    @abc.abstractmethod
    def train(self, part: "Part", most: int) -> int:
        """Takes about `most` steps from `part.clock`, never past the phase; says how many.

        Results must not depend on how steps are cut into chunks.
        """

    @abc.abstractmethod
    def finish(self, part: "Part") -> None:
        """Ends the phase: logs what it carried, and consolidates."""

    @abc.abstractmethod
    def evaluate(self, part: "Part") -> np.ndarray:
        """Held-out scores [lanes, tasks]."""

    def identity(self) -> Any:
        """JSON that tells this course from others with the same names and shapes."""
        return None

    def conclude(self, part: "Part") -> None:  # noqa: B027
        """Logs anything more that is measured after the last task."""

    def phases(self, strategy: Strategy, task: int) -> tuple[Strategy, ...]:
        return strategy.phases(task)

    def last_phase(self, member: Member) -> tuple[int, int]:
        """The task and phase with which a member ends."""
        task = len(self.names) - 1
        return task, len(self.phases(member.strategy, task)) - 1

    def extras(self, log: Log) -> dict[str, Any]:
        """`Run.extras`, from the log of one run's seeds."""
        return {}

    def setup(self, member: Member, task: int, phase: int) -> Setup:
        """One lane's setup, on the host."""
        form = self.phases(member.strategy, task)[phase]
        strategy, optimizer = jax.tree.map(_traced, (form, member.optimizer))
        problem = self.problem(member.seed, member.strategy)
        return Setup(problem, strategy, optimizer, entropy(member.seed), self.batch_size(task))


class Part:
    """Members that train together, on lanes. Spare lanes repeat the last member."""

    setup: Setup
    state: State

    def __init__(self, course: Course, members: Sequence[Member], lanes: Lanes) -> None:
        self.course, self.lanes = course, lanes
        self.members = [*members, *[members[-1]] * (lanes.size - len(members))]
        self.clock = Clock()
        self.begun = False  # whether the clock's phase has
        self.carry: Any = None
        self.data: dict[str, Any] = {}  # the course's own arrays, which it can make again
        self._log: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self._signature: Any = None
        self._fetched: tuple[State | None, Arrays] = None, {}

    @property
    def form(self) -> Strategy:
        """The strategy in this phase, with the first member's numbers."""
        return self.course.phases(self.members[0].strategy, self.clock.task)[self.clock.phase]

    @property
    def traced_clock(self) -> Clock:
        return Clock(*map(np.int32, self.clock))

    @property
    def log(self) -> Log:
        return {name: np.concatenate(entries, axis=1) for name, entries in self._log.items()}

    def record(self, name: str, entries: Any) -> None:
        """Appends entries [lanes, n, ...] to the log, which checkpoints keep."""
        self._log[name].append(np.asarray(entries))

    def enter(self, task: int, phase: int = 0) -> None:
        """Sets up a phase. The state starts, or grows, as that needs."""
        self.clock = Clock(task, phase)
        self.clock = self.clock._replace(steps=self.form.steps(self.course.steps(task)))
        setups = [self.course.setup(member, task, phase) for member in self.members]
        before, self._signature = self._signature, signature(setups[0])
        self.setup = self.lanes.spread(stack(setups))
        if not hasattr(self, "state"):
            self.state = self.lanes.call("train", init_state, (self.setup,), seldom=True)
        elif before != self._signature:
            one = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape[1:], a.dtype), self.state)
            if signature(state_shapes(setups[0])) != signature(one):
                self.state = self.lanes.call("train", refit, (self.setup, self.state), seldom=True)

    def lane_state(self, lane: int) -> Arrays:
        """One lane's state on the host, by path."""
        if self._fetched[0] is not self.state:
            self._fetched = self.state, named(self.lanes.fetch(self.state))
        return {name: array[lane] for name, array in self._fetched[1].items()}

    def predict(self, x: np.ndarray, task: int = 0) -> np.ndarray:
        """Outputs [lanes, rows, outputs] for stored x. Only the task scenario reads `task`."""
        rows = min(PREDICTED_ROWS, len(x))
        tasks, outputs = np.full(rows, task, np.int32), []
        for start in range(0, len(x), rows):
            shared = (x[np.arange(start, start + rows) % len(x)], tasks)
            each = (self.setup, self.state)
            outputs.append(
                self.lanes.fetch(self.lanes.call("evaluate", step.predict, each, shared))
            )
        return np.concatenate(outputs, axis=1)[:, : len(x)]


def learn_task(part: Part, task: int, pause: Callable[[int], None] = lambda steps: None) -> None:
    """Learns one task, or what is left of it. It knows nothing of the tasks to come.

    `pause(steps)` runs as each phase begins and after each chunk. There the part can be saved.
    """
    course, lanes = part.course, part.lanes
    phases = len(course.phases(part.members[0].strategy, task))
    for phase in range(part.clock.phase if part.begun else 0, phases):
        if not part.begun:
            with lanes.timed("train"):
                part.enter(task, phase)
                if phase > 0 or (task > 0 and course.resets_optimizer):
                    part.state = lanes.call("train", reset_optimizer, (part.setup, part.state))
                part.carry, part.begun = course.begin(part), True
            pause(0)
        while (left := part.clock.steps - part.clock.step) > 0:
            before = lanes.running["train"]
            with lanes.timed("train"):
                taken = course.train(part, min(left, lanes.chunk_steps))
            # The host's time is left out: much of it is fixed, so shorter chunks would add to it.
            spent = lanes.running["train"] - before
            lanes.chunk_steps = agreed(max(1, round(taken * CHUNK_SECONDS / max(spent, 1e-4))))
            part.clock = part.clock._replace(step=part.clock.step + taken)
            pause(taken)
        with lanes.timed("train"):
            course.finish(part)
        part.begun = False


def state_shapes(setup: Setup) -> State:
    """The shapes of one lane's state, found without computing it."""
    return _state_shapes(*signature(setup))


@functools.lru_cache(maxsize=256)
def _state_shapes(structure: Any, shapes: tuple[Any, ...]) -> State:
    leaves = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    return jax.eval_shape(init_state, jax.tree.unflatten(structure, leaves))


def _traced(value: Any) -> Any:
    """`strength=100` and `strength=0.5` must have one type to share a program."""
    return np.float32(value) if type(value) is int else value
