"""Results for other tools: tidy tables, CSV and LaTeX."""

import re
from typing import Any

import numpy as np
import pandas as pd

from cl_jax.analysis.metrics import diverged
from cl_jax.report.base import BaseResults
from cl_jax.report.scores import format_cell
from cl_jax.report.tables import divergence_notes, summary_table

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`"}  # these act after \\, ! or ?
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


def score_frame(results: BaseResults) -> pd.DataFrame:
    scores = np.concatenate([run.matrix for run in results.runs])
    row, stage, task = np.indices(scores.shape).reshape(3, -1)
    frame = _with_run_columns(results, {}).iloc[row].reset_index(drop=True)
    return frame.assign(stage=stage, task=pd.Index(results.tasks)[task], score=scores.ravel())


def metric_frame(results: BaseResults) -> pd.DataFrame:
    columns = [
        results.metrics(run)._asdict()
        | {cost: getattr(run, cost) for cost in ("steps", "parameters", "memory_bytes")}
        | {f"{phase}_seconds": spent / len(run.seeds) for phase, spent in run.seconds.items()}
        for run in results.runs
    ]
    return _with_run_columns(results, pd.concat(map(pd.DataFrame, columns), ignore_index=True))


def _with_run_columns(results: BaseResults, values: Any) -> pd.DataFrame:
    """One row for each run and seed: what identifies it, and then the values."""
    own = {"run", "name", "seed", "diverged", "stage", "task", "score", *values}
    frames = []
    for label, run in results.labelled_runs:
        settings = {
            f"setting.{key}" if key in own else key: (
                str(value) if isinstance(value, list | dict) else value
            )
            for key, value in run.settings.items()
        }
        seeds = {"seed": run.seeds, "diverged": diverged(run.matrix)}
        frames.append(pd.DataFrame({"run": label, "name": run.name, **seeds, **settings}))
    return pd.concat(frames, ignore_index=True).assign(**values)


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which text that a spreadsheet would run as a formula starts with an apostrophe."""

    def defuse(cell: Any) -> Any:
        return "'" + cell if isinstance(cell, str) and re.match(r"\s*[-=+@]", cell) else cell

    texts = frame.select_dtypes(exclude=["number", "bool"])
    safe = {name: column.astype("category").map(defuse) for name, column in texts.items()}
    return frame.assign(**safe).rename(columns=defuse).to_csv(index=False, lineterminator="\r\n")


def to_latex(results: BaseResults) -> str:
    table = summary_table(results)
    header, *rows = (
        " & ".join(_escape(format_cell(cell)) for cell in row) + r" \\"
        for row in (table.columns, *table.rows)
    )
    notes = [table.caption, *divergence_notes(results)]
    lines = [
        r"% Needs \usepackage{booktabs}.",
        *("% " + " ".join(note.split()) for note in notes),
        rf"\begin{{tabular}}{{l{'r' * (len(table.columns) - 1)}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"),
    ]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    escaped = " ".join(text.split()).translate(_LATEX)
    return re.sub(r"^-(?=\d)", "$-$", re.sub("-(?=-)", "-{}", escaped))
