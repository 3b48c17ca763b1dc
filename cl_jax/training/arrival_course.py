"""The course of a learner: one task at hand, and of those before it only held-out examples."""

from typing import Any

import jax
import numpy as np
from flax import linen as nn

from cl_jax.data.dataset import Dataset
from cl_jax.data.streams import Stream, Task
from cl_jax.errors import UserError
from cl_jax.problem import Problem, Variables
from cl_jax.training import posing
from cl_jax.training.checkpoint import filled
from cl_jax.training.experience import Experience
from cl_jax.training.loop import Member, Part, state_shapes
from cl_jax.training.schedule import Schedule
from cl_jax.training.state import State
from cl_jax.training.stream_course import StreamCourse


class ArrivalCourse(StreamCourse):
    """`train` holds the last lesson's training examples, if it is yet to be learned."""

    def __init__(
        self,
        experience: Experience,
        scenario: str,
        model: nn.Module,
        schedule: Schedule,
        weights: Variables | None,
        train: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> None:
        self.experience = experience
        lessons, held = experience.lessons, (experience.x_held, experience.y_held)
        x, y = train or (held[0][:0], held[1][:0])
        sizes = (0,) * (len(lessons) - 1) + (len(x),)
        tests = np.split(np.arange(len(held[0])), np.cumsum([own.held_out for own in lessons])[:-1])
        tasks = [Task(np.arange(size), test) for size, test in zip(sizes, tests, strict=True)]
        dataset = Dataset(x, y, *held, experience.schema.labels)
        names = tuple(lesson.name for lesson in lessons)
        stream = Stream(dataset, scenario, names, lambda seed: tasks, sizes, len(x))
        super().__init__(stream, model, schedule, weights)

    def _pose(self, seed: int, modular: bool) -> Problem:
        schema = self.experience.schema
        return posing.pose(
            self.model,
            self.stream.scenario,
            self.stream.dataset,
            [np.array(lesson.outputs) for lesson in self.experience.lessons],
            schema.targets or len(schema.labels or ()),
            self.experience.scaling,
            modular,
            weights=self.weights,
            precision=self.schedule.precision,
        )

    def evaluate(self, part: Part) -> np.ndarray:
        if not len(self.experience.x_held):
            return np.full((part.lanes.size, len(self.names)), np.nan)
        return super().evaluate(part)

    def saved_state(self, member: Member) -> State:
        """The experience's state as one lane [1, ...] of this member's."""
        like = state_shapes(self.setup(member, *self.last_phase(member)))

        def checked(path: Any, wanted: Any, saved: np.ndarray) -> np.ndarray:
            if wanted.shape != saved.shape:
                raise UserError(
                    "What was saved belongs to another model or strategy: "
                    f"{jax.tree_util.keystr(path)} has the shape {saved.shape}, not {wanted.shape}."
                )
            return saved[None]

        return jax.tree.map_with_path(checked, like, filled(like, self.experience.state))
