"""An experiment's runs and their statistics, from which tables, figures and merges are made."""

import platform
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cl_jax.analysis.metrics import Metrics, compute_metrics
from cl_jax.analysis.statistics import Interval, interval, paired_difference
from cl_jax.errors import UserError, unknown
from cl_jax.report.run import Run, label_runs
from cl_jax.report.scores import SCORES, Score
from cl_jax.report.sections import Section


def installed_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"python": platform.python_version()}
    for package in ("cl-jax", "jax", "jaxlib", "flax", "optax", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


@dataclass(eq=False, repr=False)
class BaseResults:
    """`Results`, less the ways to show and store it."""

    metric: str  # accuracy (0 to 1), mse, bits_per_char or return
    tasks: list[str]
    runs: list[Run]
    config: dict[str, Any] = field(default_factory=dict)  # "command" is shown as the command
    versions: dict[str, str] = field(default_factory=installed_versions)
    title: str = ""
    sections: list[Section] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.metric not in SCORES:
            raise unknown("metric", str(self.metric), SCORES)
        self.tasks = [str(task) for task in self.tasks]
        if not self.tasks or not self.runs:
            raise UserError("Results need at least one task and one run.")
        for run in self.runs:
            if run.matrix.shape[1:] != (len(self.tasks) + 1, len(self.tasks)):
                raise UserError(
                    f"The matrix of run '{run.name}' has shape {list(run.matrix.shape)}, but "
                    f"needs [seeds, {len(self.tasks) + 1} stages, {len(self.tasks)} tasks]."
                )

    @property
    def score(self) -> Score:
        return SCORES[self.metric]

    @property
    def labels(self) -> list[str]:
        """Each run's name, with the settings that tell it from other runs of that name."""
        return label_runs(self.runs)

    @property
    def labelled_runs(self) -> list[tuple[str, Run]]:
        return list(zip(self.labels, self.runs, strict=True))

    def __getitem__(self, key: str | Run) -> Run:
        """The run with this label. The name of a sweep gives the run chosen on validation data."""
        if isinstance(key, Run):
            return key
        by_label = dict(self.labelled_runs)
        if key in by_label:
            return by_label[key]
        named = {label: run for label, run in by_label.items() if run.name == key}
        chosen = [run for run in named.values() if run.chosen]
        if len(chosen) == 1:
            return chosen[0]
        if named:
            raise UserError(f"Several runs are named '{key}'. Choose from: {'; '.join(named)}.")
        raise unknown("run", str(key), by_label)

    def metrics(self, run: str | Run) -> Metrics:
        """Each metric for each seed, as in `results.metrics("ewc").forgetting`."""
        return compute_metrics(self[run].matrix, self.score.higher_is_better)

    def interval(self, run: str | Run, metric: str = "final_mean") -> Interval:
        """A metric's mean and 95% interval, over the seeds that did not diverge."""
        return interval(self._per_seed(run, metric))

    def difference(
        self, run: str | Run, baseline: str | Run, metric: str = "final_mean"
    ) -> Interval:
        """The mean and 95% interval of run - baseline, paired on the seeds that both finished."""
        return paired_difference(
            self._per_seed(run, metric),
            self[run].seeds,
            self._per_seed(baseline, metric),
            self[baseline].seeds,
        )

    def _per_seed(self, run: str | Run, metric: str) -> np.ndarray:
        if metric not in Metrics._fields:
            raise unknown("metric", metric, Metrics._fields)
        return getattr(self.metrics(run), metric)
