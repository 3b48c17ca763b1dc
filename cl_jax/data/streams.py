"""Sequences of tasks over one data set. A task is rows, a label map and a pixel map."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from cl_jax.data.arrays import hold_out
from cl_jax.data.dataset import Dataset
from cl_jax.errors import UserError, unknown

SCENARIOS = ("task", "domain", "class")
MAX_TASKS = 1000


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    train: np.ndarray  # rows of x_train
    test: np.ndarray  # rows of x_test
    label_map: np.ndarray | None = None  # [classes]: each class's output; by default its own
    pixels: np.ndarray | None = None  # [pixels]: where each pixel comes from; -1 is blank


@dataclasses.dataclass(frozen=True, eq=False)
class Stream:
    """Tasks in order. They may differ by seed, as permutations and class orders do.

    The scenario says what is asked at test time (van de Ven, Tuytelaars and Tolias 2022): "task"
    gives the task's label, "domain" asks for the label within an unknown task, and "class" asks
    for the class among all.
    """

    dataset: Dataset
    scenario: str
    names: tuple[str, ...]
    tasks: Callable[[int], Sequence[Task]]  # by seed
    sizes: tuple[int, ...]  # training examples in an epoch of each task, the same for all seeds
    largest: int  # no task of any seed has more training examples

    def __post_init__(self) -> None:
        if self.scenario not in SCENARIOS:
            raise unknown("scenario", self.scenario, SCENARIOS)

    @property
    def metric(self) -> str:
        return "mse" if self.dataset.labels is None else "accuracy"


def of_tasks(
    dataset: Dataset, tasks: Sequence[Task], names: Sequence[str], scenario: str
) -> Stream:
    """A stream with the same tasks for every seed."""
    _check_count(len(tasks))
    for name, task in zip(names, tasks, strict=True):
        if not len(task.train):
            raise UserError(f"The task '{name}' has no training examples.")
    sizes = tuple(len(task.train) for task in tasks)
    return Stream(dataset, scenario, tuple(names), lambda seed: tasks, sizes, max(sizes))


def given(dataset: Dataset, scenario: str = "class") -> Stream:
    """The tasks that the data itself names. A class may come back in a later task."""
    train, test = dataset.task_train, dataset.task_test
    if train is None or test is None:
        raise UserError("The data names no tasks. Give each example's task, or split by class.")
    tasks = [
        Task(np.flatnonzero(train == index), np.flatnonzero(test == index))
        for index in range(len(dataset.task_names))
    ]
    return of_tasks(dataset, tasks, dataset.task_names, scenario)


def split(
    dataset: Dataset, tasks: int = 5, scenario: str = "class", shuffle: bool = False
) -> Stream:
    """The classes dealt out to tasks in order; earlier tasks take any that are left over.

    With `shuffle`, each seed has its own class order. An epoch is then as long as a task with
    that many classes is on average, so that all seeds take the same steps.
    """
    _check_count(tasks)
    if dataset.labels is None and tasks == 1:
        whole = Task(np.arange(len(dataset.x_train)), np.arange(len(dataset.x_test)))
        return of_tasks(dataset, [whole], _numbered(1), scenario)
    if dataset.labels is None:
        raise UserError("Regression data has no classes to split by. Give each example's task.")
    labels = dataset.labels
    if tasks > len(labels):
        raise UserError(f"{len(labels)} classes cannot be split into {tasks} tasks.")

    def task_of(classes: np.ndarray) -> Task:
        label_map = np.zeros(len(labels), np.int32)
        label_map[classes] = np.arange(len(classes)) if scenario == "domain" else classes
        parts = (dataset.y_train, dataset.y_test)
        train, test = (np.flatnonzero(np.isin(y, classes)) for y in parts)
        return Task(train, test, label_map)

    groups = np.array_split(np.arange(len(labels)), tasks)
    if not shuffle:
        names = [_describe([str(labels[index]) for index in group]) for group in groups]
        return of_tasks(dataset, [task_of(group) for group in groups], names, scenario)

    def shuffled(seed: int) -> list[Task]:
        order = _random(seed).permutation(len(labels))
        return [task_of(order[group]) for group in groups]

    counts = np.sort(np.bincount(dataset.y_train))[::-1]
    sizes = tuple(max(1, round(counts.mean() * len(group))) for group in groups)
    largest = int(counts[: len(groups[0])].sum())
    return Stream(dataset, scenario, _numbered(tasks), shuffled, sizes, largest)


def permuted(dataset: Dataset, tasks: int = 10, scenario: str = "domain") -> Stream:
    """Every task is the whole data set under a permutation of pixels (Goodfellow et al. 2013)."""
    shape = dataset.x_train.shape[1:]
    count = int(np.prod(shape[:2] if len(shape) == 3 else shape))
    return _transformed(dataset, tasks, scenario, lambda random: random.permutation(count))


def rotated(dataset: Dataset, tasks: int = 20, scenario: str = "domain") -> Stream:
    """Every task is the whole data set turned by a random angle in [0, 180) degrees.

    Pixels take their nearest source (Buzzega et al. 2020).
    """
    if dataset.x_train.ndim != 4:
        raise UserError(f"Only images can be rotated, not rows of {dataset.x_train.shape[1:]}.")
    height, width = dataset.x_train.shape[1:3]
    return _transformed(
        dataset, tasks, scenario, lambda random: rotation(height, width, random.uniform(0, 180))
    )


def rotation(height: int, width: int, degrees: float) -> np.ndarray:
    """The pixel map that turns an image anticlockwise about its centre."""
    middle = complex((width - 1) / 2, (height - 1) / 2)
    rows, columns = np.indices((height, width)).reshape(2, -1)
    source = (columns + 1j * rows - middle) * np.exp(1j * np.radians(degrees)) + middle
    row, column = np.rint(source.imag), np.rint(source.real)
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    return np.where(inside, row * width + column, -1).astype(np.int32)


def padded(dataset: Dataset, pixels: int) -> Dataset:
    """The images with a blank border, as permuted MNIST has in van de Ven and Tolias 2019."""
    if not pixels:
        return dataset
    if dataset.x_train.ndim != 4:
        raise UserError(f"Only images can be padded, not rows of {dataset.x_train.shape[1:]}.")
    border = ((0, 0), (pixels, pixels), (pixels, pixels), (0, 0))
    x_train, x_test = np.pad(dataset.x_train, border), np.pad(dataset.x_test, border)
    return dataclasses.replace(dataset, x_train=x_train, x_test=x_test)


def validation(stream: Stream, fraction: float = 0.1) -> Stream:
    """The same tasks, scored on a held-out part of their training examples, with no test data."""
    data = stream.dataset
    strata = np.zeros(len(data.y_train)) if data.task_train is None else data.task_train
    if data.labels is not None:
        strata = strata * len(data.labels) + data.y_train
    held = hold_out(strata, fraction)[1]
    position = np.full(len(strata), -1)
    position[held] = np.arange(len(held))

    def tasks(seed: int) -> list[Task]:
        parts = [(task, position[task.train]) for task in stream.tasks(seed)]
        return [
            dataclasses.replace(task, train=task.train[at < 0], test=at[at >= 0])
            for task, at in parts
        ]

    dataset = dataclasses.replace(
        data,
        x_test=data.x_train[held],
        y_test=data.y_train[held],
        task_test=None if data.task_train is None else data.task_train[held],
    )
    sizes = tuple(max(1, round(size * (1 - len(held) / len(strata)))) for size in stream.sizes)
    return dataclasses.replace(stream, dataset=dataset, tasks=tasks, sizes=sizes)


def _transformed(
    dataset: Dataset, tasks: int, scenario: str, draw: Callable[[np.random.Generator], np.ndarray]
) -> Stream:
    _check_count(tasks)
    train, test = np.arange(len(dataset.x_train)), np.arange(len(dataset.x_test))
    classes = len(dataset.labels or ())

    def drawn(seed: int) -> list[Task]:
        random = _random(seed)
        # In the class scenario a digit under another transform is another class.
        apart = scenario == "class" and classes > 0
        return [
            Task(train, test, np.arange(classes) + index * classes if apart else None, draw(random))
            for index in range(tasks)
        ]

    return Stream(dataset, scenario, _numbered(tasks), drawn, (len(train),) * tasks, len(train))


def _random(seed: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0,)))


def _numbered(tasks: int) -> tuple[str, ...]:
    return tuple(f"task {index + 1}" for index in range(tasks))


def _describe(labels: list[str]) -> str:
    return ", ".join(labels) if len(labels) <= 3 else f"{labels[0]} to {labels[-1]}"


def _check_count(tasks: int) -> None:
    if not 1 <= tasks <= MAX_TASKS:
        raise UserError(f"The number of tasks must be from 1 to {MAX_TASKS}, not {tasks}.")
