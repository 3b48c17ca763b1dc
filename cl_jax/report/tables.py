"""The standard tables, and their form in a terminal."""

import numpy as np

from cl_jax.analysis.statistics import Interval, interval
from cl_jax.report.base import BaseResults
from cl_jax.report.run import Run
from cl_jax.report.scores import (
    METRIC_TITLES,
    format_bytes,
    format_cell,
    format_interval,
    format_number,
    text_columns,
)
from cl_jax.report.sections import Table


def summary_table(results: BaseResults) -> Table:
    """Each run's metrics, with their intervals."""
    metrics = list(METRIC_TITLES) if len(results.tasks) > 1 else ["final_mean"]
    rows = []
    for label, run in results.labelled_runs:
        per_seed = results.metrics(run)._asdict()
        cells = [_score(results, interval(per_seed[metric])) for metric in metrics]
        rows.append([label + " *" * run.chosen, _seed_count(run), *cells])
    direction = "higher" if results.score.higher_is_better else "lower"
    caption = f"Scores are {results.score.label}; {direction} is better."
    if any(len(run.seeds) > 1 for run in results.runs):
        caption += " Mean ± 95% interval over seeds."
    if any(run.chosen for run in results.runs):
        caption += " * is the best of its sweep on validation data."
    columns = ["run", "seeds", *(METRIC_TITLES[metric] for metric in metrics)]
    extras = [_extra_cells(results, run) for run in results.runs]
    titles = list(dict.fromkeys(title for cells in extras for title in cells))
    for row, extra in zip(rows, extras, strict=True):
        row += [extra.get(title, "") for title in titles]
    return Table(columns + titles, rows, caption=caption)


def _extra_cells(results: BaseResults, run: Run) -> dict[str, str]:
    """The scores that only some runs have, by column."""
    cells = {}
    if (validation := run.extras.get("validation")) is not None:
        cells["validation"] = _score(results, interval([validation]))
    if (transfer := run.extras.get("transfer")) is not None:
        over_targets = run.over_seeds(transfer).mean(axis=1)
        cells["transfer (%)"] = format_interval(interval(over_targets), decimals=0)
    return cells


def difference_table(results: BaseResults) -> Table | None:
    """Each run less a baseline, seed by seed. The baseline is naive, or else the first strategy."""
    finished = [(label, run) for label, run in results.labelled_runs if run.finished]
    if len(finished) < 2:
        return None
    names = [run.name for _, run in finished]
    name = "naive" if "naive" in names else names[0]
    sweep = [(label, run) for label, run in finished if run.name == name]
    baseline_label, baseline = next((pair for pair in sweep if pair[1].chosen), sweep[0])
    metrics = ["old", "new", "forgetting"] * (len(results.tasks) > 1) + ["final_mean"]
    rows = []
    for label, run in finished:
        if run is not baseline:
            differences = [results.difference(run, baseline, metric) for metric in metrics]
            cells = [_signed(_score(results, one), one) for one in differences]
            final = differences[-1]
            rows.append([label, final.seeds, *cells, _verdict(results, final)])
    return Table(
        ["run", "seeds", *(METRIC_TITLES[metric] for metric in metrics), "verdict"],
        rows,
        title=f"Paired difference from {baseline_label}",
        caption="On the seeds that both finished. The verdict says whether the 95% interval of "
        "the final mean excludes zero, with no correction for the number of rows.",
    )


def _verdict(results: BaseResults, difference: Interval) -> str:
    if difference.seeds < 2:
        return "too few seeds"
    if difference.low <= 0 <= difference.high:
        return "unclear"
    return "better" if (difference.mean > 0) == results.score.higher_is_better else "worse"


def routing_table(results: BaseResults) -> Table | None:
    """For runs that find the task from the input: what not being told it costs."""
    rows = [
        [
            label,
            _score(results, results.interval(run)),
            _score(results, interval(run.over_seeds(routing["with_label"]).mean(axis=1))),
            format_interval(interval(run.over_seeds(routing["router_accuracy"])), 100, 2),
            format_bytes(routing["bytes"]),
        ]
        for label, run in results.labelled_runs
        if (routing := run.extras.get("routing"))
    ]
    columns = ["run", "routed", "with task label", "router accuracy (%)", "router memory"]
    return Table(columns, rows, title="Final mean without the task label") if rows else None


def cost_table(results: BaseResults) -> Table:
    phases = list(dict.fromkeys(phase for run in results.runs for phase in run.seconds))
    counted = any("examples_seen" in run.extras for run in results.runs)
    rows = [
        [label, run.steps, run.parameters, format_bytes(run.memory_bytes)]
        + [_examples_seen(run)] * counted
        + [format_number(run.seconds.get(phase), 2) for phase in phases]
        for label, run in results.labelled_runs
    ]
    columns = ["run", "steps", "parameters", "memory"] + ["examples seen by task"] * counted
    return Table(
        columns + [f"{phase} (s)" for phase in phases],
        rows,
        caption="Seconds are for all of a run's seeds together; the rest is for one seed.",
    )


def _examples_seen(run: Run) -> str:
    seen = run.extras.get("examples_seen")
    counts = [] if seen is None else [f"{count:,.0f}" for count in np.asarray(seen, float)]
    return " / ".join(counts if len(counts) <= 5 else [*counts[:2], "…", *counts[-2:]])


def divergence_notes(results: BaseResults) -> list[str]:
    """A sentence for each run with diverged seeds, which names them."""
    return [
        f"{label}: {len(seeds)} of {len(run.seeds)} seeds diverged, and no mean includes them "
        f"(seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))})."
        for label, run in results.labelled_runs
        if (seeds := run.diverged_seeds)
    ]


def terminal_summary(results: BaseResults) -> str:
    summary = summary_table(results)
    if len(results.tasks) > 1:
        summary = _without(summary, "diagonal")
    parts = [results.title, f"{as_text(summary)}\n{summary.caption}"]
    for table in difference_table(results), routing_table(results):
        if table:
            parts.append(f"{table.title}\n{as_text(table)}")
    parts += [as_text(cost_table(results)), "\n".join(divergence_notes(results))]
    return "\n\n".join(part for part in parts if part)


def _without(table: Table, column: str) -> Table:
    kept = [index for index, name in enumerate(table.columns) if name != column]
    columns, *rows = ([row[index] for index in kept] for row in (table.columns, *table.rows))
    return Table(columns, rows, caption=table.caption)


def as_text(table: Table) -> str:
    """The table in aligned columns, the first to the left and the rest to the right."""
    lines = [[format_cell(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(text_columns, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])

    def align(line: list[str]) -> str:
        gaps = [" " * (w - text_columns(cell)) for cell, w in zip(line, widths, strict=True)]
        rest = (gap + cell for gap, cell in zip(gaps[1:], line[1:], strict=True))
        return "  ".join([line[0] + gaps[0], *rest]).rstrip()

    return "\n".join(map(align, lines))


def _score(results: BaseResults, estimate: Interval) -> str:
    return format_interval(estimate, results.score.scale, results.score.decimals)


def _signed(text: str, estimate: Interval) -> str:
    return "+" + text if estimate.mean > 0 else text


def _seed_count(run: Run) -> str:
    lost = len(run.diverged_seeds)
    return f"{len(run.seeds) - lost} of {len(run.seeds)}" if lost else str(len(run.seeds))
