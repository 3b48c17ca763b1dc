"""What every experiment returns, and its file, results.json."""

import os
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import orjson

from cl_jax.analysis.metrics import Metrics, compute_metrics
from cl_jax.analysis.statistics import Interval, interval, paired_difference
from cl_jax.errors import UserError, unknown
from cl_jax.report.contents import report_sections
from cl_jax.report.extras import check_extras
from cl_jax.report.merge import merge
from cl_jax.report.run import Run, label_runs
from cl_jax.report.scores import SCORES, Score
from cl_jax.report.sections import Section
from cl_jax.report.storage import to_json_bytes, write_atomically
from cl_jax.report.tables import terminal_summary

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["FORMAT", "Results", "Run"]

FORMAT = 1


def installed_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"python": platform.python_version()}
    for package in ("cl-jax", "jax", "jaxlib", "flax", "optax", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


@dataclass(eq=False, repr=False)
class Results:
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

    def __getitem__(self, key: str | Run) -> Run:
        """The run with this label. The name of a sweep gives the run chosen on validation data."""
        if isinstance(key, Run):
            return key
        by_label = dict(zip(self.labels, self.runs, strict=True))
        if key in by_label:
            return by_label[key]
        named = {label: run for label, run in by_label.items() if run.name == key}
        chosen = [run for run in named.values() if run.extras.get("chosen")]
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

    def _per_seed(self, run: str | Run, metric: str) -> Any:
        if metric not in Metrics._fields:
            raise unknown("metric", metric, Metrics._fields)
        return getattr(self.metrics(run), metric)

    def __str__(self) -> str:
        return terminal_summary(self)

    def __repr__(self) -> str:
        return f"<Results: {self.metric} on {len(self.tasks)} tasks, runs {self.labels}>"

    @staticmethod
    def merge(parts: Sequence["Results"]) -> "Results":
        """Results on the same tasks, as one. Runs that differ only in their seeds are pooled."""
        return merge(parts)

    def to_frame(self) -> "pd.DataFrame":
        """A tidy table with one score in each row: by run, seed, stage and task."""
        from cl_jax.report.export import score_frame

        return score_frame(self)

    def metrics_frame(self) -> "pd.DataFrame":
        """A table of metrics and costs, with one row for each run and seed."""
        from cl_jax.report.export import metric_frame

        return metric_frame(self)

    def to_latex(self) -> str:
        """The summary as a booktabs tabular."""
        from cl_jax.report.export import to_latex

        return to_latex(self)

    def to_html(self) -> str:
        """The content of report.html."""
        from cl_jax.report.page import render_page

        return render_page(self)

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Write scores.csv, metrics.csv, summary.tex and figures.pdf."""
        from cl_jax.report.drawing.pdf import to_pdf
        from cl_jax.report.export import to_csv

        write_atomically(Path(folder, "scores.csv"), to_csv(self.to_frame()).encode())
        write_atomically(Path(folder, "metrics.csv"), to_csv(self.metrics_frame()).encode())
        write_atomically(Path(folder, "summary.tex"), self.to_latex().encode())
        if figures := to_pdf(report_sections(self)):
            write_atomically(Path(folder, "figures.pdf"), figures)

    def to_json_bytes(self) -> bytes:
        """The content of results.json."""
        runs = [run.record() for run in self.runs]
        sections = [section.to_json() for section in self.sections]
        return to_json_bytes({"format": FORMAT, **vars(self), "runs": runs, "sections": sections})

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write results.json and report.html, in place of any that the folder holds."""
        write_atomically(Path(folder, "results.json"), self.to_json_bytes())
        write_atomically(Path(folder, "report.html"), self.to_html().encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a results.json, or the one in a folder."""
        file = Path(path, "results.json") if Path(path).is_dir() else Path(path)
        try:
            stored = orjson.loads(file.read_text(encoding="utf-8-sig"))
            version = int(stored["format"])
            if version <= FORMAT:
                runs = [Run.from_json(run) for run in stored["runs"]]
                for run in runs:
                    check_extras(run)
                return cls(
                    metric=stored["metric"],
                    tasks=stored["tasks"],
                    runs=runs,
                    config=dict(stored.get("config", {})),
                    versions=dict(stored.get("versions", {})),
                    title=str(stored.get("title") or ""),
                    sections=[Section.from_json(one) for one in stored.get("sections", [])],
                )
        except OSError as error:
            raise UserError(f"Cannot read {file}: {error.strerror}.") from error
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{file} is damaged, or is not a results file: {cause}") from error
        raise UserError(
            f"{file} has format {version}, and this cl-jax reads up to {FORMAT}. Upgrade cl-jax."
        )
