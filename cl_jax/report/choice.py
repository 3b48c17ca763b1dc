"""Which run of a sweep is the best, by its score on validation data."""

import warnings
from collections.abc import Sequence

import numpy as np

from cl_jax.report.run import Run
from cl_jax.report.scores import SCORES


def mark_best(runs: Sequence[Run], metric: str) -> None:
    """Marks the best validated run of each name, and warns if that is at the grid's edge."""
    sign = 1 if SCORES[metric].higher_is_better else -1
    for name in dict.fromkeys(run.name for run in runs):
        sweep = [run for run in runs if run.name == name]
        scores = sign * np.array([run.extras.get("validation") for run in sweep], float)
        if (finite := np.isfinite(scores)).any():
            best = sweep[np.where(finite, scores, -np.inf).argmax()]
            for run in sweep:
                run.extras["chosen"] = run is best
            _warn_at_edges(best, sweep)


def _warn_at_edges(best: Run, sweep: Sequence[Run]) -> None:
    for setting, value in best.settings.items():
        tried = [run.settings.get(setting, "unset") for run in sweep]
        is_axis = all(type(one) in (int, float) for one in tried) and len(set(tried)) > 1
        if is_axis and value in (min(tried), max(tried)):
            warnings.warn(
                f"The best {setting} for '{best.name}', {value:g}, is at the edge of the grid.",
                stacklevel=4,
            )
