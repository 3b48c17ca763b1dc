"""What a run did on each game after the first: its learning curve, and its transfer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cl_jax.analysis.transfer import curve_areas, transfer_score
from cl_jax.report.results import Run
from cl_jax.rl.tasks import Curriculum
from cl_jax.strategies.separate import Separate

SCRATCH = Separate.name


class Curve(NamedTuple):
    """One task's part of a training curve."""

    steps: np.ndarray  # [point], counted from the task's start
    returns: np.ndarray  # [seed, point]


def add_transfer(curriculum: Curriculum, runs: Sequence[Run]) -> None:
    """Of several runs from scratch, the best is the baseline, so that a sweep flatters nobody."""
    baselines = [run for run in runs if run.name == SCRATCH]
    scratch = max(baselines, key=lambda run: np.nan_to_num(_areas(run).mean(), nan=-np.inf))
    floors = [
        np.fmin.reduce(curve.returns, None) if task.lowest is None else task.lowest
        for task, curve in zip(curriculum.tasks[1:], _curves(scratch)[1:], strict=True)
    ]
    for run in runs:
        run.extras["transfer"] = transfer_score(_areas(run), _areas(scratch), floors)


def add_targets(curriculum: Curriculum, run: Run) -> None:
    """Keeps each target's curve. Branches become one two-task sequence: their mean."""
    source, *later = _curves(run)
    steps, curves = zip(*later, strict=True)
    first, *names = curriculum.names
    targets: dict[str, Any] = {"source": first, "names": names, "steps": steps, "curves": curves}
    run.extras["targets"] = targets
    if curriculum.branching:
        pairs = [run.matrix[:, [0, 1, at + 1]][..., [0, at]] for at in range(1, len(later) + 1)]
        targets["matrices"] = np.stack(pairs, 1)
        run.matrix = np.mean(pairs, 0)
        run.extras["stage_steps"] = run.extras["stage_steps"][:2]
        run.extras["training_curve"] = {
            "steps": np.append(source.steps, source.steps[-1] + steps[0]),
            "score": np.hstack([source.returns, np.mean(curves, 0)]),
        }


def _areas(run: Run) -> np.ndarray:
    """The mean height [seed, target] of each learning curve, or NaN where the seed diverged."""
    curve = run.extras["training_curve"]
    heights = curve_areas(curve["steps"], curve["score"], run.extras["stage_steps"])
    just_learned = run.matrix[:, 1:].diagonal(axis1=1, axis2=2)
    return np.where(np.isfinite(just_learned), heights, np.nan)[:, 1:]


def _curves(run: Run) -> list[Curve]:
    curve, ends = run.extras["training_curve"], run.extras["stage_steps"]
    stage = np.searchsorted(ends, curve["steps"])
    return [
        Curve(curve["steps"][stage == at] - start, curve["score"][:, stage == at])
        for at, start in enumerate([0, *ends[:-1]])
    ]
