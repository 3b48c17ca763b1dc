"""What every experiment returns, and its file, results.json."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import orjson

from cl_jax.errors import UserError
from cl_jax.report.base import BaseResults
from cl_jax.report.contents import report_sections
from cl_jax.report.extras import check_extras
from cl_jax.report.merge import merge
from cl_jax.report.run import Run
from cl_jax.report.sections import Section
from cl_jax.report.tables import terminal_summary
from cl_jax.storage import to_json_bytes, write_atomically

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["FORMAT", "Results", "Run"]

FORMAT = 1


class Results(BaseResults):
    """Runs on one sequence of tasks, to print, save, merge and export."""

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
