"""Compares strategies on a task sequence over many seeds, and chooses their settings."""

import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from flax import linen as nn

from cl_jax.data import streams
from cl_jax.errors import UserError, check_options
from cl_jax.problem import Variables
from cl_jax.report.choice import mark_best
from cl_jax.report.results import Results, Run
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.chain import by_name
from cl_jax.strategies.settings import check_number
from cl_jax.training.checkpoint import Checkpoints
from cl_jax.training.loop import Course, Member, state_shapes
from cl_jax.training.optimizers import Optimizer, as_recipe
from cl_jax.training.schedule import Schedule
from cl_jax.training.state import count_costs
from cl_jax.training.stream_course import StreamCourse
from cl_jax.training.sweep import ACCOUNTS, Sweep, Watch

MAX_MEMBERS = 1_000_000
VALIDATION_SEEDS = 4


@dataclasses.dataclass(frozen=True)
class Variant:
    """One run of an experiment. `settings` are shown beside the strategy's own."""

    name: str
    strategy: Strategy
    optimizer: Optimizer
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)


def run(
    stream: streams.Stream,
    model: nn.Module,
    strategy: Strategy | Sequence[Strategy] | Mapping[str, Strategy],
    optimizer: Optimizer,
    seeds: int | Sequence[int] = 1,
    *,
    weights: Variables | None = None,
    choose: bool = False,
    checkpoints: str | os.PathLike[str] | None = None,
    watch: Watch | None = None,
    **schedule: Any,
) -> Results:
    """Trains each strategy on the stream, for each seed.

    Args:
      strategy: one, several, or several by name. Those that differ only in floats compile once.
      seeds: a count from 0, or the seeds themselves.
      weights: initial values for some or all of the model's variables.
      choose: mark the best run of each name, by training again with a validation split.
      checkpoints: a folder to save progress in, and to resume from.
      watch: called as `watch(part, stage)` after each stage, to look inside the models.
      **schedule: the fields of `Schedule`, such as `batch_size`, `epochs` and `steps`.
    """
    named = by_name(strategy)
    variants = [Variant(name, one, optimizer) for name, one in named]
    check_options(schedule, Schedule)
    course = StreamCourse(stream, model, Schedule(**schedule), weights)
    folder = None if checkpoints is None else Path(checkpoints)
    runs = compare(course, variants, seeds, folder and folder / "test", watch)
    if choose:
        validate(course, variants, runs, folder and folder / "validation")
        mark_best(runs, course.metric)
    config = {"scenario": stream.scenario, "model": " ".join(str(model).split()), **schedule}
    return Results(stream.metric, list(stream.names), runs, config)


def compare(
    course: Course,
    variants: Sequence[Variant],
    seeds: int | Sequence[int],
    checkpoints: Path | None = None,
    watch: Watch | None = None,
) -> list[Run]:
    """One Run for each variant, on any course."""
    seeds = _list_seeds(seeds, len(variants))
    prepared = [(course.prepare(v.strategy), as_recipe(v.optimizer)) for v in variants]
    members = [Member(seed, *pair, at) for at, pair in enumerate(prepared) for seed in seeds]
    saver = None if checkpoints is None else Checkpoints(checkpoints)
    sweep = Sweep(course, members, saver, watch)
    logs = sweep.run(", ".join(dict.fromkeys(variant.name for variant in variants))[:40])
    if saver is not None and saver.due(boundary=True):
        sweep.save()
    runs = []
    for variant, first in zip(variants, range(0, len(members), len(seeds)), strict=True):
        own, member = logs[first : first + len(seeds)], members[first]
        log = {name: np.stack([one[name] for one in own]) for name in own[0]}
        final = course.setup(member, *course.last_phase(member))
        watched = {k.partition("/")[2]: v for k, v in log.items() if k.startswith("watched/")}
        runs.append(
            Run(
                variant.name,
                {**member.strategy.settings(), **variant.settings},
                seeds,
                log["matrix"],
                sweep.steps(first),
                *count_costs(state_shapes(final)),
                dict(zip(ACCOUNTS, log["seconds"].sum((0, 1)), strict=True)),
                course.extras(log) | ({"watched": watched} if watched else {}),
            )
        )
    return runs


def validate(
    course: StreamCourse, variants: Sequence[Variant], runs: Sequence[Run], checkpoints: Path | None
) -> None:
    """Gives each run its final mean on a tenth of the training data, held out from a new run."""
    schedule = dataclasses.replace(course.schedule, evaluations=0, interference=False)
    held_out = StreamCourse(
        streams.validation(course.stream), course.model, schedule, course.weights
    )
    seeds = runs[0].seeds[:VALIDATION_SEEDS]
    for own, trial in zip(runs, compare(held_out, variants, seeds, checkpoints), strict=True):
        own.extras["validation"] = float(trial.matrix[:, -1].mean())


def _list_seeds(seeds: int | Sequence[int], variants: int) -> list[int]:
    if isinstance(seeds, numbers.Number):
        check_number("seeds", seeds, 1, whole=True)
    listed = range(seeds) if isinstance(seeds, int | np.integer) else seeds
    if not 0 < len(listed) * variants <= MAX_MEMBERS:
        raise UserError(
            f"Seeds times runs must be from 1 to {MAX_MEMBERS:,}, not {len(listed) * variants:,}."
        )
    for seed in listed:
        check_number("A seed", seed, whole=True)
    if len(set(listed)) < len(listed):
        raise UserError("A seed is given twice.")
    return [int(seed) for seed in listed]
