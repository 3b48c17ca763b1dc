"""Turns one lane of a finished run into a learner's experience."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from cl_jax.data.dataset import Label
from cl_jax.data.schema import Schema
from cl_jax.data.streams import Stream
from cl_jax.training.experience import Experience, Lesson, thinned
from cl_jax.training.loop import Part
from cl_jax.training.stream_course import StreamCourse


def experience_of(
    course: StreamCourse, part: Part, lane: int, held_out: bool, reading: Mapping[str, Any]
) -> Experience:
    member, data = part.members[lane], course.stream.dataset
    problem, matrix = course.problem(member.seed, member.strategy), part.log["matrix"][lane]
    lessons, x, y = [], [], []
    for at, task in enumerate(course.tasks(member.seed)):
        rows = thinned(task.test)[: None if held_out and task.pixels is None else 0]
        x.append(data.x_test[rows])
        y.append(data.y_test[rows] if task.label_map is None else task.label_map[data.y_test[rows]])
        used = tuple(own for own in problem.labels[at].tolist() if own >= 0)
        scores = tuple(matrix[at + 1, : at + 1].tolist())
        lessons.append(Lesson(course.names[at], "", used, len(task.train), len(rows), scores))
    labels = _output_labels(course.stream, member.seed, problem.outputs)
    return Experience(
        dataclasses.replace(Schema.of(data, reading), labels=labels),
        (problem.scaler, problem.objective),
        tuple(lessons),
        np.concatenate(x),
        np.concatenate(y).astype(data.y_test.dtype),
        part.lane_state(lane),
    )


def _output_labels(stream: Stream, seed: int, outputs: int) -> tuple[Label, ...] | None:
    """What each output stands for: one label, several ("0 or 2"), or a label in one task."""
    data = stream.dataset
    if data.labels is None:
        return None
    meanings: list[dict[Label, str]] = [{} for _ in range(outputs)]
    for name, task in zip(stream.names, stream.tasks(seed), strict=True):
        for own in np.unique(data.y_train[task.train]):
            output = own if task.label_map is None else task.label_map[own]
            meanings[output][data.labels[own]] = name
    if outputs > len(data.labels):
        return tuple(f"{label} ({name})" for own in meanings for label, name in own.items())
    return tuple(
        next(iter(own)) if len(own) == 1 else " or ".join(map(str, own)) for own in meanings
    )
