"""Compares strategies on a curriculum of games, and measures transfer against scratch."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flax import linen as nn

from cl_jax import experiment
from cl_jax.errors import UserError, check_options
from cl_jax.experiment import Variant
from cl_jax.report.results import Results, Run
from cl_jax.rl import report
from cl_jax.rl.course import GameCourse
from cl_jax.rl.optimizer import adam
from cl_jax.rl.ppo import PPO
from cl_jax.rl.schedule import Schedule
from cl_jax.rl.targets import SCRATCH, add_targets, add_transfer
from cl_jax.rl.tasks import Curriculum, sequence
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.chain import by_name
from cl_jax.strategies.separate import Separate


def run(
    tasks: Curriculum | Sequence[Any],
    model: nn.Module,
    strategy: Strategy | Sequence[Strategy] | Mapping[str, Strategy],
    learning_rate: float | Mapping[str, float] = 2e-3,
    seeds: int | Sequence[int] = 1,
    *,
    first_learning_rate: float = 0.0,
    gradient_norm: float = 0.5,
    objective: PPO = PPO(),  # noqa: B008 (it is frozen)
    checkpoints: str | os.PathLike[str] | None = None,
    **schedule: Any,
) -> Results:
    """Trains each strategy with PPO, and "separate" too: that is training from scratch.

    Args:
      tasks: a Curriculum, or a list of tasks to learn in turn.
      strategy: one, several, or several by name.
      learning_rate: one for all, or one for each name and for "separate".
      first_learning_rate: for the first task, in place of each strategy's own, unless 0.
      gradient_norm: gradients are clipped to this global norm.
      checkpoints: a folder to save progress in, and to resume from.
      **schedule: the fields of `Schedule`, such as `steps` and `environments`.
    """
    check_options(schedule, Schedule)
    curriculum = tasks if isinstance(tasks, Curriculum) else sequence(tasks)
    named = by_name(strategy)
    if len(curriculum.tasks) > 1 and SCRATCH not in dict(named):
        named.insert(0, (SCRATCH, Separate()))
    variants = []
    for name, one in named:
        rate = learning_rate.get(name) if isinstance(learning_rate, Mapping) else learning_rate
        if rate is None:
            raise UserError(f"learning_rate has no entry for '{name}'.")
        optimizer = adam(rate, first_learning_rate, gradient_norm)
        variants.append(Variant(name, one, optimizer, {"learning_rate": rate}))
    course = GameCourse(curriculum, model, Schedule(**schedule), objective)
    runs = compare(course, variants, seeds, None if checkpoints is None else Path(checkpoints))
    results = present([(course, runs)])
    results.config = {
        "model": " ".join(str(model).split()),
        "first_learning_rate": first_learning_rate,
        "gradient_norm": gradient_norm,
        "ppo": dataclasses.asdict(objective),
        **dataclasses.asdict(course.schedule),
    }
    return results


def compare(
    course: GameCourse,
    variants: Sequence[Variant],
    seeds: int | Sequence[int],
    checkpoints: Path | None = None,
) -> list[Run]:
    """One Run for each variant, with a stage for each task, and its transfer."""
    runs = experiment.compare(course, variants, seeds, checkpoints)
    for one in runs:
        one.steps *= course.schedule.rows
    if len(course.names) > 1:
        add_transfer(course.curriculum, runs)
    return runs


def present(trials: Sequence[tuple[GameCourse, list[Run]]]) -> Results:
    """The results of courses that share their targets, with the report's own sections."""
    curriculum = trials[0][0].curriculum
    films = report.films(*trials[0])
    runs = []
    for course, own in trials:
        for one in own:
            del one.extras["actions"]
            runs.append(one)
            if len(course.names) > 1:
                add_targets(course.curriculum, one)
    names = curriculum.names
    if any(course.names[0] != names[0] for course, _ in trials):
        names[0] = "source"
    if curriculum.branching and len(names) > 2:
        names = [names[0], f"mean of {len(names) - 1} targets"]
    results = Results("return", names, runs)
    results.sections = [*report.sections(curriculum, results), films]
    return results
