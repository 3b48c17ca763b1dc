"""Learns one task at a time, with no knowledge of how many tasks or classes will come."""

import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import optax
from flax import linen as nn
from flax import traverse_util
from jax.tree_util import Partial

from cl_jax.data import schema
from cl_jax.data.arrays import hold_out
from cl_jax.data.dataset import Dataset, Label
from cl_jax.data.files import Inputs
from cl_jax.data.streams import MAX_TASKS, SCENARIOS
from cl_jax.digest import digest
from cl_jax.errors import UserError, unknown
from cl_jax.models import MLP
from cl_jax.problem import Variables
from cl_jax.strategies.base import Naive, Strategy
from cl_jax.strategies.chain import chain
from cl_jax.strategies.replay import Replay
from cl_jax.strategies.settings import check_number
from cl_jax.training import experience as storage
from cl_jax.training import optimizers, posing, recipe
from cl_jax.training.arrival_course import ArrivalCourse
from cl_jax.training.capacity import check_fits
from cl_jax.training.experience import MOST_HELD_OUT, Experience, Lesson, thinned
from cl_jax.training.handover import experience_of
from cl_jax.training.lanes import Lanes
from cl_jax.training.loop import PREDICTED_ROWS, Member, Part, learn_task, state_shapes
from cl_jax.training.optimizers import Optimizer, as_recipe
from cl_jax.training.schedule import Schedule
from cl_jax.training.state import count_bytes
from cl_jax.training.stream_course import StreamCourse

FOR_ONE_CALL = ("epochs", "steps", "batch_size", "test_fraction")


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """A model with all that it has learned. It never changes: `learn` gives a new one.

    Attributes:
      scenario: "class" and "domain" answer among all labels so far. "task" gives each task its own
        outputs, and must be told the task.
      epochs, steps: a task's length, as in `Schedule`.
      test_fraction: what data without a test part gives up, to measure what later tasks cost it.
      weights: initial values for some of the model's variables.
    """

    model: nn.Module = MLP()
    strategy: Strategy = Replay()
    optimizer: Optimizer | None = optimizers.optimizer("adam", learning_rate=1e-3)
    _: dataclasses.KW_ONLY
    scenario: str = "class"
    seed: int = 0
    batch_size: int = 32
    epochs: int = 0
    steps: int = 0
    reset_optimizer: bool = False
    precision: str = "float32"
    test_fraction: float = 0.2
    weights: Variables | None = dataclasses.field(default=None, repr=False)
    experience: Experience | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.scenario not in SCENARIOS:
            raise unknown("scenario", self.scenario, SCENARIOS)
        check_number("seed", self.seed, whole=True)
        check_number("test_fraction", self.test_fraction, 0, 0.9)
        self._schedule().check(1)
        if chain(self.strategy).mixes_stream:
            raise UserError("'joint' needs all tasks at once, so it cannot learn them one by one.")

    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(lesson.name for lesson in self._lessons)

    @property
    def labels(self) -> tuple[Label, ...] | None:
        """The classes so far, in the order of `probabilities`. None for regression."""
        return self.experience.schema.labels if self.experience else ()

    @property
    def scores(self) -> np.ndarray:
        """Held-out accuracy, or mean squared error, [after task, on task]. NaN before a task."""
        scores = np.full((len(self.tasks),) * 2, np.nan)
        for row, lesson in zip(scores, self._lessons, strict=True):
            row[: len(lesson.scores)] = lesson.scores
        return scores

    def learn(
        self,
        data: Any,
        y: Any = None,
        *,
        name: str | None = None,
        progress: Callable[[Part], None] | None = None,
        **options: Any,
    ) -> Self:
        """The learner after one more task, or after each task that the data names.

        Examples that it has learned before are skipped, unless they come under a new name.

        Args:
          data, y: inputs and labels; or a path; or a Dataset.
          progress: called between chunks of steps.
          **options: those of `from_arrays`, or for a path those of `files.read`. Also `epochs`,
            `steps`, `batch_size` and `test_fraction`, for this call alone.
        """
        if once := {key: options.pop(key) for key in FOR_ONE_CALL if key in options}:
            once = {"steps": 0, **once} if "epochs" in once else once
            learn = dataclasses.replace(self, **once).learn
            learned = learn(data, y, name=name, progress=progress, **options)
            return dataclasses.replace(self, experience=learned.experience)
        if self.optimizer is None:
            raise UserError("To learn more, pass your own optimizer to `load` again.")
        dataset = self._read(data, y, options)
        if name is not None and len(dataset.task_names) > 1:
            raise UserError(f"The data names its own tasks: {', '.join(dataset.task_names)}.")
        stem = Path(data).resolve().stem if isinstance(data, str | os.PathLike) else None
        learner = self
        for own, task in schema.by_task(dataset):
            chosen = own if name is None else str(name)
            fingerprint = _digest(task)
            same = [lesson.name for lesson in learner._lessons if lesson.digest == fingerprint]
            if chosen in same or (same and chosen is None):
                warnings.warn(f"'{chosen or same[0]}' had these examples: skipped.", stacklevel=2)
                continue
            if chosen in learner.tasks:
                raise UserError(f"The task '{chosen}' was learned before. Choose another name.")
            lesson = Lesson(chosen or learner._free_name(stem), fingerprint, (), 0, 0)
            learner = learner._learn(*learner._admit(lesson, task, options), progress)
        return learner

    def evaluate(self, data: Any, y: Any = None, *, task: Any = None, **options: Any) -> float:
        """Accuracy or mean squared error on the data's test part, or on all if it has none.

        A label that has not come yet counts as a miss.
        """
        self._learned()
        dataset = self._read(data, y, options)
        tested = len(dataset.x_test) > 0
        x, y = (dataset.x_test, dataset.y_test) if tested else (dataset.x_train, dataset.y_train)
        if self.labels is None or dataset.labels is None:
            return float(np.mean(np.square(self.outputs(x, task) - y)))
        positions, _ = schema.match_labels(self.labels, dataset.labels)
        return float(np.mean(self.outputs(x, task).argmax(1) == positions[y]))

    def predict(self, data: Any, task: Any = None, **options: Any) -> np.ndarray:
        """Labels as they were given [rows], or targets [rows] or [rows, targets]."""
        outputs = self.outputs(data, task, **options)
        if self.labels is None:
            return outputs[:, 0] if outputs.shape[1] == 1 else outputs
        mixed = len(set(map(type, self.labels))) > 1
        return np.array(self.labels, object if mixed else None)[outputs.argmax(1)]

    def probabilities(self, data: Any, task: Any = None, **options: Any) -> np.ndarray:
        """[rows, classes], in the order of `labels`."""
        if self.labels is None:
            raise UserError("A regression has no probabilities. Use `predict`.")
        outputs = self.outputs(data, task, **options).astype(float)
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        return odds / odds.sum(1, keepdims=True)

    def outputs(self, data: Any, task: Any = None, **options: Any) -> np.ndarray:
        """Logits, or targets in the data's units [rows, outputs], for an array, frame or path."""
        x = self.inputs(data, **options).x
        if task is not None and str(task) not in self.tasks:
            raise unknown("task", str(task), self.tasks)
        if task is None and self.scenario == "task" and len(self.tasks) > 1:
            raise UserError(f"Name the task of these inputs: {', '.join(map(repr, self.tasks))}.")
        index = 0 if task is None else self.tasks.index(str(task))
        # Few sizes of batch, so that few programs compile.
        rows = next((size for size in (8, 64, PREDICTED_ROWS) if size >= len(x)), 0)
        padded = np.resize(x, (rows, *x.shape[1:])) if rows else x
        outputs = self._predictor.predict(padded, index)[0, : len(x)]
        if not np.isfinite(outputs).all():
            row = np.isfinite(outputs).all(1).argmin()
            raise UserError(f"The model's outputs are not finite for input {row}, from 0.")
        targets = getattr(self._learned().scaling[1], "targets", None)
        return outputs if targets is None else np.asarray(targets.invert(outputs))

    def inputs(self, data: Any, **options: Any) -> Inputs:
        """Unlabelled examples in the form of the first task's, and what each is called."""
        return self._learned().schema.inputs(data, **options)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes folder/learner.npz. If that fails or is killed, the earlier file stays whole."""
        record = recipe.describe(self.model, self.strategy, self.optimizer)
        record["options"] = {name: np.asarray(getattr(self, name)).item() for name in OPTIONS}
        weights = traverse_util.flatten_dict(self.weights or {}, sep="/")
        storage.write(Path(folder).expanduser(), self._learned(), record, weights)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        model: nn.Module | None = None,
        strategy: Strategy | None = None,
        optimizer: Optimizer | None = None,
    ) -> Self:
        """Runs no code from the file. So pass whichever parts are your own, and not cl-jax's."""
        experience, record, flat = storage.read(Path(folder).expanduser())
        weights = traverse_util.unflatten_dict(flat, sep="/") or None
        try:
            parts = recipe.rebuild(record, model, strategy, optimizer)
            return cls(*parts, **record["options"], weights=weights, experience=experience)
        except (KeyError, TypeError) as error:
            raise UserError(f"The learner in {folder} is damaged: {error}") from error

    @classmethod
    def from_part(
        cls, part: Part, lane: int = 0, held_out: bool = True, reading: Any = None
    ) -> Self:
        """One lane of a run on a stream, from `watch` at the last stage.

        With `held_out` it keeps test examples, to measure what further tasks cost. `reading` holds
        the options of `files.read`, for later files.
        """
        course, member = part.course, part.members[lane]
        assert isinstance(course, StreamCourse), "only a stream of examples has labels to predict"
        stream, schedule, last = course.stream, course.schedule, len(course.names) - 1
        # Joint training is only an order of examples. Its model learns on as a naive one.
        links = [Naive() if link.mixes_stream else link for link in member.strategy.links]
        return cls(
            course.model,
            chain(*links),
            member.optimizer,
            scenario=stream.scenario,
            seed=member.seed,
            batch_size=course.batch_size(last),
            epochs=schedule.epochs,
            steps=int(np.ravel(schedule.steps)[-1]),
            reset_optimizer=schedule.reset_optimizer,
            precision=schedule.precision,
            weights=course.weights,
            experience=experience_of(course, part, lane, held_out, reading or {}),
        )

    @property
    def _lessons(self) -> tuple[Lesson, ...]:
        return self.experience.lessons if self.experience else ()

    def _learned(self) -> Experience:
        if self.experience is None:
            raise UserError("Nothing is learned yet. Keep what `learn` returns.")
        return self.experience

    def _read(self, data: Any, y: Any, options: dict[str, Any]) -> Dataset:
        read = self.experience.schema.examples if self.experience else schema.examples
        return read(data, y, **options, test_fraction=0)

    def _free_name(self, stem: str | None) -> str:
        stem = stem or f"task {len(self.tasks) + 1}"
        names = itertools.chain([stem], (f"{stem} ({n})" for n in itertools.count(2)))
        return next(name for name in names if name not in self.tasks)

    def _admit(self, lesson: Lesson, task: Dataset, options: Any) -> tuple[Experience, Any]:
        """The experience with this task's lesson, labels and held-out rows; and its other rows."""
        if len(self.tasks) >= MAX_TASKS:
            raise UserError(f"A learner takes at most {MAX_TASKS} tasks.")
        x, y, x_held, y_held = task.x_train, task.y_train, task.x_test, task.y_test
        if not len(x_held):
            strata = np.zeros(len(y)) if task.labels is None else y
            kept, held = hold_out(strata, min(self.test_fraction, MOST_HELD_OUT / len(y)))
            x, y, x_held, y_held = x[kept], y[kept], x[held], y[held]
        past = self.experience or Experience(
            schema.Schema.of(task, options),
            posing.fit_scaling(dataclasses.replace(task, x_train=x, y_train=y), np.arange(len(x))),
            (),
            x[:0],
            y[:0],
            {},
        )
        form, outputs = past.schema, np.arange(past.schema.targets)
        if task.labels is not None:
            outputs, labels = schema.match_labels(form.labels or (), task.labels)
            form, y, y_held = dataclasses.replace(form, labels=labels), outputs[y], outputs[y_held]
        rows = thinned(np.arange(len(x_held)))
        used = tuple(np.unique(outputs).tolist())
        lessons = (*past.lessons, lesson._replace(outputs=used, trained=len(x), held_out=len(rows)))
        x_held = np.concatenate([past.x_held, x_held[rows]])
        y_held = np.concatenate([past.y_held, y_held[rows]])
        return Experience(form, past.scaling, lessons, x_held, y_held, past.state), (x, y)

    def _learn(self, experience: Experience, train: Any, progress: Any) -> Self:
        part = self._part(self._course(experience, train), as_recipe(self.optimizer))  # type: ignore[arg-type]
        learn_task(part, len(self.tasks), lambda steps: progress and progress(part))
        state = part.lane_state(0)
        if not all(np.isfinite(a).all() for k, a in state.items() if k.startswith(".variables")):
            raise UserError(
                "Training diverged. Lower the learning rate or the strategy's strength."
            )
        *before, lesson = experience.lessons
        lessons = (*before, lesson._replace(scores=tuple(part.course.evaluate(part)[0].tolist())))
        learned = dataclasses.replace(experience, lessons=lessons, state=state)
        return dataclasses.replace(self, experience=learned)

    @functools.cached_property
    def _predictor(self) -> Part:
        course = self._course(self._learned())
        part = self._part(course, Partial(optax.identity))
        part.enter(*course.last_phase(part.members[0]))
        return part

    def _part(self, course: ArrivalCourse, optimizer: Partial) -> Part:
        """One lane, which holds what was learned so far. The loop grows it as the course needs."""
        member = Member(self.seed, course.prepare(self.strategy), optimizer)
        shapes = state_shapes(course.setup(member, *course.last_phase(member)))
        check_fits("The model, with its optimizer and memory,", count_bytes(shapes))
        part = Part(course, [member], Lanes(1, 1))
        if self.experience:
            part.state = part.lanes.spread(self._course(self.experience).saved_state(member))
        return part

    def _course(self, experience: Experience, train: Any = None) -> ArrivalCourse:
        schedule = self._schedule()
        return ArrivalCourse(experience, self.scenario, self.model, schedule, self.weights, train)

    def _schedule(self) -> Schedule:
        return Schedule(
            self.batch_size, self.epochs, self.steps, self.reset_optimizer, precision=self.precision
        )


OPTIONS = [f.name for f in dataclasses.fields(Learner) if f.kw_only and f.repr]


def _digest(task: Dataset) -> str:
    labels = repr([str(label) for label in task.labels or ()]).encode()
    return digest(labels, task.x_train, task.y_train)
