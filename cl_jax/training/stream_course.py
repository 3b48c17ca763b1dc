"""The course of a stream of examples: what the host does between chunks."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from flax import linen as nn

from cl_jax.data import order
from cl_jax.data.batches import Picks
from cl_jax.data.streams import Stream, Task
from cl_jax.digest import digest
from cl_jax.errors import UserError
from cl_jax.problem import Problem, Variables
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.router import with_router
from cl_jax.training import chunks, posing, routing
from cl_jax.training.capacity import check_fits
from cl_jax.training.lanes import stack
from cl_jax.training.loop import Course, Log, Part
from cl_jax.training.schedule import Schedule, Timetable
from cl_jax.training.state import count_bytes
from cl_jax.training.stream_log import extras_of

CHUNK_ROWS = 2**16  # of one lane
DEVICE_CHUNK_ROWS = 2**21  # of all lanes on a device
EVALUATED_ROWS = 256
PROBED_ROWS = 256
PROBLEMS_KEPT = 4096


class StreamCourse(Course):
    def __init__(
        self, stream: Stream, model: nn.Module, schedule: Schedule, weights: Variables | None = None
    ) -> None:
        schedule.check(len(stream.names))
        self.stream, self.model, self.schedule, self.weights = stream, model, schedule, weights
        self.names, self.metric = stream.names, stream.metric
        self.timetable = Timetable(schedule, stream.sizes, stream.metric == "mse")
        self.resets_optimizer = schedule.reset_optimizer
        data = stream.dataset
        self._arrays = {"train": (data.x_train, data.y_train), "test": (data.x_test, data.y_test)}
        self.shared_bytes = sum(a.nbytes for pair in self._arrays.values() for a in pair)
        check_fits("The data set", self.shared_bytes)
        self.tasks = functools.lru_cache(maxsize=32)(stream.tasks)
        self._scalings: dict[str, Any] = {}
        self._problems: dict[tuple[int, bool], Problem] = {}

    def prepare(self, strategy: Strategy) -> Strategy:
        scenario = self.stream.scenario
        strategy = with_router(strategy, scenario)
        strategy.check(scenario, "regression" if self.metric == "mse" else "classification")
        return strategy

    def problem(self, seed: int, strategy: Strategy) -> Problem:
        if (key := (seed, strategy.modular)) not in self._problems:
            if len(self._problems) == PROBLEMS_KEPT:
                self._problems, self._scalings = {}, {}
            self._problems[key] = self._pose(*key)
        return self._problems[key]

    def identity(self) -> Any:
        data = digest(*self._arrays["train"], *self._arrays["test"])
        return [data, self.stream.scenario, str(self.schedule)]

    def _pose(self, seed: int, modular: bool) -> Problem:
        data, tasks = self.stream.dataset, self.tasks(seed)
        for name, task in zip(self.names, tasks, strict=True):
            if not len(task.test):
                raise UserError(f"The task '{name}' has no held-out examples to be scored on.")
        return posing.pose(
            self.model,
            self.stream.scenario,
            data,
            [posing.used_outputs(data, task) for task in tasks],
            posing.count_outputs(data, tasks),
            self._scaling(tasks[0].train),
            modular,
            weights=self.weights,
            precision=self.schedule.precision,
        )

    def _scaling(self, rows: np.ndarray) -> Any:
        """Fitted once for all seeds whose first task has these rows."""
        if (key := digest(rows)) not in self._scalings:
            self._scalings[key] = posing.fit_scaling(self.stream.dataset, rows)
        return self._scalings[key]

    def batch_size(self, task: int) -> int:
        return self.timetable.rows(task)

    def steps(self, task: int) -> int:
        return self.timetable.steps(task)

    def begin(self, part: Part) -> chunks.Tally:
        task, lanes = part.clock.task, part.lanes
        strategy = part.members[0].strategy
        mixed = strategy.mixes_stream
        if not (mixed and "pools" in part.data):
            part.data["pools"] = self._pools(part, range(len(self.names)) if mixed else [task])
        part.data["shuffles"] = [
            self.timetable.shuffle(pool, member.seed, part.clock, mixed)
            for pool, member in zip(part.data["pools"], part.members, strict=True)
        ]
        part.data["old"] = None
        if self.schedule.interference:
            # A modular model takes one task a batch.
            old = range(max(task - 1, 0) if strategy.modular else 0, max(task, 1))
            part.data["old"] = self._samples(part, old, order.PROBING, PROBED_ROWS)
        curve = np.zeros((lanes.size, chunks.CURVE_POINTS, 3), np.float32)
        return lanes.spread(chunks.Tally(curve, np.zeros((lanes.size, len(self.names)), np.int32)))

    def train(self, part: Part, most: int) -> int:
        clock, lanes = part.clock, part.lanes
        rows, form = self.batch_size(clock.task), part.form
        room = max(1, min(CHUNK_ROWS, DEVICE_CHUNK_ROWS // lanes.width) // rows)
        stops = self.schedule.evaluation_steps(clock.steps)
        count = min([most, room, *(stop - clock.step for stop in stops if stop > clock.step)])
        shape = (lanes.size, room, rows if form.reads_stream else 0)
        picks = Picks(*(np.zeros(shape, array.dtype) for array in part.data["pools"][0]))
        for lane, pool in enumerate(part.data["pools"] if form.reads_stream else ()):
            shuffle = part.data["shuffles"][lane]
            own = self.timetable.batches(pool, shuffle, clock, count, form.mixes_stream)
            for array, values in zip(picks, own, strict=True):
                array[lane, :count] = values
        picks = lanes.spread(picks)
        (part.state, part.carry), measured = lanes.call(
            "train",
            chunks.train,
            (part.setup, (part.state, part.carry), self._maps(part), picks, part.data["old"]),
            (self._shared(part, "train"), part.traced_clock, np.int32(count)),
            donate=1,
        )
        if clock.task > 0:
            for name, values in lanes.fetch(measured).items():
                part.record(f"interference/{name}", values[:, :count])
        if clock.step + count in stops:
            with lanes.timed("evaluate"):
                part.record("curve", self.evaluate(part)[:, None])
        return count

    def finish(self, part: Part) -> None:
        lanes, clock = part.lanes, part.clock
        tally = lanes.fetch(part.carry)
        part.record("tally", tally.curve[:, None])
        part.record("seen", tally.seen[:, None])
        part.record("phases", np.tile([clock.task, clock.steps], (lanes.size, 1, 1)))
        if part.form.consolidates:
            picks = self._samples(part, [clock.task], order.CONSOLIDATING, self.stream.largest)
            each = (part.setup, part.state, self._maps(part), picks)
            shared = (self._shared(part, "train"), part.traced_clock)
            part.state = lanes.call("train", chunks.consolidate, each, shared, donate=1)

    def conclude(self, part: Part) -> None:
        if (at := routing.router_position(part.form)) is not None:
            size = count_bytes(part.state.memory[at]) // part.lanes.size
            part.record("routing/bytes", np.full((part.lanes.size, 1), size))
            part.record("routing/with_label", self.mean_over_tests(part, routing.with_label))
            part.record("routing/found", self.mean_over_tests(part, routing.found))

    def evaluate(self, part: Part) -> np.ndarray:
        return self.mean_over_tests(part, chunks.evaluate)

    def mean_over_tests(self, part: Part, program: Any) -> np.ndarray:
        """Runs a program like `chunks.evaluate`, and gives each task's mean [lanes, tasks]."""
        if "tests" not in part.data:
            tests = [[task.test for task in own] for own in self._tasks_of(part)]
            rows = int(np.clip(sum(map(len, tests[0])) // len(self.names), 1, EVALUATED_ROWS))
            picks = stack([order.in_batches(own, rows) for own in tests])
            sizes = np.array([[len(rows) for rows in own] for own in tests])
            part.data["tests"] = part.lanes.spread(picks), picks, sizes
        on_device, picks, sizes = part.data["tests"]
        each = (part.setup, part.state, self._maps(part), on_device)
        sums = part.lanes.call("evaluate", program, each, (self._shared(part, "test"),))
        totals = [
            np.bincount(task[:, 0], own, len(self.names))
            for task, own in zip(picks.task, part.lanes.fetch(sums), strict=True)
        ]
        return np.array(totals) / np.where(sizes > 0, sizes, np.nan)

    def extras(self, log: Log) -> dict[str, Any]:
        return extras_of(log, self.schedule)

    def _tasks_of(self, part: Part) -> list[Sequence[Task]]:
        if "tasks" not in part.data:
            part.data["tasks"] = [self.tasks(member.seed) for member in part.members]
        return part.data["tasks"]

    def _pools(self, part: Part, tasks: Sequence[int]) -> list[Picks]:
        """Each lane's training examples of these tasks."""
        return [order.pool([own[at].train for at in tasks], tasks) for own in self._tasks_of(part)]

    def _samples(self, part: Part, tasks: Sequence[int], purpose: int, size: int) -> Picks:
        """Up to `size` of them on each lane, in random order, then padding."""
        pairs = zip(self._pools(part, tasks), part.members, strict=True)
        samples = [order.sample(pool, size, one.seed, purpose, tasks[-1]) for pool, one in pairs]
        return part.lanes.spread(stack(samples))

    def _maps(self, part: Part) -> chunks.Maps:
        if "maps" not in part.data:
            maps = [_maps_of(own) for own in self._tasks_of(part)]
            part.data["maps"] = part.lanes.spread(stack(maps))
        return part.data["maps"]

    def _shared(self, part: Part, which: str) -> Any:
        if which not in part.lanes.data:
            part.lanes.data[which] = part.lanes.share(self._arrays[which])
        return part.lanes.data[which]


def _maps_of(tasks: Sequence[Task]) -> chunks.Maps:
    """Tasks without a map get the identity, where others have one."""

    def stacked(maps: list[np.ndarray | None]) -> np.ndarray | None:
        if not (size := max(0 if own is None else len(own) for own in maps)):
            return None
        return np.array([np.arange(size) if own is None else own for own in maps], np.int32)

    return chunks.Maps(stacked([t.label_map for t in tasks]), stacked([t.pixels for t in tasks]))
