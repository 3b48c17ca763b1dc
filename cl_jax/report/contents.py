"""The sections of a report, in order."""

from collections.abc import Iterator
from typing import Any

from cl_jax.report import comparisons, progress, tables
from cl_jax.report.base import BaseResults
from cl_jax.report.extras import check_extras
from cl_jax.report.interference import interference_sections
from cl_jax.report.lineup import RUN_LIMIT, Lineup
from cl_jax.report.run import describe_setting, flatten
from cl_jax.report.sections import Block, Section, Table

DEFINITIONS = [
    ("old tasks", "The mean final score of every task but the last."),
    ("new task", "The final score of the last task."),
    ("final mean", "The mean final score of all tasks."),
    ("diagonal", "The mean of each task's score just after it was learned."),
    ("forgetting", "How far an old task ends below its earlier best, on average. Positive is bad."),
    ("backward", "Transfer: an old task's gain from just after it was learned to the end."),
    ("forward", "Transfer: a later task's gain from the start to just before it is learned."),
    ("±, bands, bars", "A 95% Student-t interval for the mean over seeds."),
    ("memory", "What a strategy stores beside the model's parameters."),
    ("diverged", "A seed with a score that is not finite. It is named, and is in no mean."),
]


def report_sections(results: BaseResults) -> list[Section]:
    """The standard sections, and the experiment's own around them."""
    for run in results.runs:
        check_extras(run)
    return [
        *(section for section in results.sections if section.first),
        *(section for section in _standard_sections(results) if section.blocks),
        *(section for section in results.sections if not section.first),
        Section("Definitions", blocks=[Table(["term", "meaning"], DEFINITIONS)]),
        _provenance(results),
    ]


def _standard_sections(results: BaseResults) -> Iterator[Section]:
    lineup, score, tasks = Lineup(results), results.score, results.tasks
    summary: list[Block | None] = [tables.summary_table(results)]
    if lineup.entries:
        summary += comparisons.final_scores(lineup, score, len(tasks))
    summary += [tables.difference_table(results), tables.routing_table(results)]
    yield Section("Summary", blocks=[block for block in summary if block])
    if lineup.entries:
        entries, note = lineup.select()
        yield Section(
            "Retention",
            f"Each task's held-out {score.label} after each stage, as a mean over seeds. Darker is "
            "better. Read down a column to see a task learned, then kept or lost." + note,
            progress.retention_maps(entries, score, tasks),
        )
        yield Section("Learning curves", note, progress.curves_of_all_runs(entries, score, tasks))
        yield Section(
            "Task by task",
            "Each task's held-out score as training goes on." + note,
            progress.curves_by_task(entries, score, tasks),
            folded=len(entries) > RUN_LIMIT,
        )
    costs = [tables.cost_table(results), *comparisons.score_against_costs(lineup, score)]
    yield Section("Costs", blocks=costs)
    yield from interference_sections(lineup)


def _provenance(results: BaseResults) -> Section:
    config = [[key, describe_setting(value)] for key, value in flatten(results.config).items()]
    config.sort(key=lambda row: row[0] != "command")
    runs = [
        [label, _seed_ranges(run.seeds), _listing(run.settings, "=")]
        for label, run in results.labelled_runs
    ]
    experiment = [*config, ["versions", _listing(results.versions, " ")]]
    blocks = [Table(["experiment", ""], experiment), Table(["run", "seeds", "settings"], runs)]
    return Section("How it was made", blocks=blocks)


def _listing(values: dict[str, Any], sign: str) -> str:
    return ", ".join(f"{key}{sign}{describe_setting(value)}" for key, value in values.items())


def _seed_ranges(seeds: list[int]) -> str:
    known = set(seeds)
    firsts = sorted(seed for seed in known if seed - 1 not in known)
    lasts = sorted(seed for seed in known if seed + 1 not in known)
    return ", ".join(f"{a}–{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
