"""The n-gram experiment's outcomes, as results and report sections."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from cl_jax.analysis.statistics import interval
from cl_jax.report.results import Results, Run
from cl_jax.report.scores import format_interval
from cl_jax.report.sections import Areas, Block, Chart, Section, Series, Table, Text
from cl_jax.report.tables import as_text
from n_gram import Outcome
from n_gram.trial import TRACKED_ORDER

CLAIMED_RATIO = 21  # of flat's forgetting to dual's; see "The claim" in docs/ngram.md
MOST_DRAWN = 8
COST = "bits per character"

Named = Sequence[tuple[str, Outcome]]


def results(
    title: str,
    tasks: list[str],
    seeds: list[int],
    runs: Named,
    capacities: Named,
    ablations: Mapping[str, Outcome],
) -> Results:
    built = Results("bits_per_char", tasks, [_run(*run, seeds) for run in runs], title=title)
    labelled = dict(zip(built.labels, (outcome for _, outcome in runs), strict=True))
    drawn = dict(list(labelled.items())[:MOST_DRAWN])
    sections = [
        _totals(tasks, labelled),
        _ablation(ablations) if ablations else None,
        _along_the_stream(tasks, drawn),
        _capacity(capacities),
    ]
    built.sections = [section for section in sections if section]
    return built


def totals_text(results: Results) -> str:
    """The table of the first section, for the terminal."""
    table = results.sections[0].blocks[0]
    assert isinstance(table, Table)
    return as_text(table)


def _run(name: str, outcome: Outcome, seeds: list[int]) -> Run:
    settings = asdict(outcome.config)
    settings |= {f"{name}.{key}": value for key, value in settings.pop("policy").items()}
    measures = ("positions", "running_cost", "holdings", "kept")
    extras = {measure: getattr(outcome, measure) for measure in measures}
    return Run(
        name,
        settings,
        seeds,
        outcome.matrix,
        steps=outcome.positions[-1],
        parameters=outcome.count_cells.max(),
        memory_bytes=outcome.table_bytes.max(),
        seconds=outcome.seconds,
        extras=extras | {"total_forgetting": outcome.forgetting},
    )


def _cells(*per_seed: np.ndarray) -> list[str]:
    return [format_interval(interval(values), decimals=3) for values in per_seed]


def _totals(tasks: list[str], outcomes: Mapping[str, Outcome]) -> Section:
    rows = [
        [label, *_cells(one.diagonal, one.forgetting, one.final_mean)]
        + [f"{one.kept[:, -1].mean():.0f} of {one.kept[:, 0].mean():.0f}"]
        for label, one in outcomes.items()
    ]
    order = min(TRACKED_ORDER, *(outcome.config.order for outcome in outcomes.values()))
    kept = f"order-{order} contexts of {tasks[0]} kept"
    blocks: list[Block] = [
        Table(["run", "mean diagonal", "total forgetting", "final mean", kept], rows)
    ]
    if {"flat", "dual"} <= outcomes.keys() and len(tasks) > 1:
        blocks.append(Text(_ratio(outcomes["flat"].forgetting, outcomes["dual"].forgetting)))
    text = (
        "The mean diagonal is the cost of each text just after it was learned. Total forgetting "
        "sums, over the earlier texts, how far that cost had risen by the end. A policy that "
        "learns worse has less to forget, so judge by the final mean as well."
    )
    return Section("What each policy keeps", text, blocks, first=True)


def _ratio(flat: np.ndarray, dual: np.ndarray) -> str:
    """Flat's forgetting over dual's, which means nothing where either forgot nothing."""
    claim = f"The claim for the three books is {CLAIMED_RATIO}x."
    both = (flat > 0) & (dual > 0)
    if min(flat.mean(), dual.mean()) <= 0 or not both.any():
        return f"Flat or dual forgot nothing on average, so they have no ratio. {claim}"
    ratios = flat[both] / dual[both]
    return (
        f"Flat forgets {flat.mean() / dual.mean():.1f}x as much as dual, as a ratio of means. "
        f"{claim} Seed by seed the ratio runs from {ratios.min():.1f}x to {ratios.max():.1f}x, on "
        f"the {both.sum()} of {len(both)} seeds where both forgot. Dual's own forgetting runs from "
        f"{dual.min():+.3f} to {dual.max():+.3f}."
    )


def _ablation(outcomes: Mapping[str, Outcome]) -> Section:
    rows = []
    for label, one in outcomes.items():
        change = one.final_mean - outcomes[label.split()[0]].final_mean
        rows.append([label, *_cells(one.diagonal, one.forgetting, one.final_mean, change)])
    columns = ["variant", "mean diagonal", "total forgetting", "final mean", "change in final mean"]
    text = (
        "Each row switches one mechanism of dual or dual_full, in the same bytes. The change is "
        "from that policy, paired by seed; below zero is better."
    )
    return Section("Ablation", text, [Table(columns, rows)])


def _along_the_stream(tasks: list[str], outcomes: Mapping[str, Outcome]) -> Section:
    first = next(iter(outcomes.values()))
    marks = list(zip([0, *first.boundaries[:-1]], tasks, strict=True))
    costs = [Series.over_seeds(name, o.positions, o.running_cost) for name, o in outcomes.items()]
    blocks: list[Block] = [Chart(costs, "symbols read", COST, marks=marks, title="Running cost")]
    for label, outcome in outcomes.items():
        held = np.pad(outcome.holdings.mean(0).T, ((0, 0), (1, 0)))
        blocks.append(
            Areas(
                [0, *outcome.positions],
                dict(zip(tasks, held, strict=True)),
                "symbols read",
                "stored contexts",
                title=f"Who holds the table: {label}",
            )
        )
    text = (
        "The running cost is what each stretch of text cost just before it was learned. A context "
        f"belongs to the text that stored it. Up to {MOST_DRAWN} runs are drawn."
    )
    return Section("Along the stream", text, blocks)


def _capacity(outcomes: Named) -> Section | None:
    """A line for each group of runs that differ only in their size."""
    groups = defaultdict(list)
    for name, outcome in sorted(outcomes, key=lambda pair: pair[1].config.memory_bytes):
        groups[name, outcome.config.resized(0)].append(outcome)
    lines = [(name, group) for (name, _), group in groups.items() if len(group) > 1][:MOST_DRAWN]

    def chart(title: str, measure: str) -> Chart:
        series = [
            Series.over_seeds(
                name,
                [one.table_bytes.max() for one in group],
                np.stack([getattr(one, measure) for one in group], 1),
                style="line+points",
            )
            for name, group in lines
        ]
        return Chart(series, "bytes", COST, log_x=True, title=title)

    charts = [chart("Final mean", "final_mean"), chart("Total forgetting", "forgetting")]
    return Section("Quality against capacity", blocks=charts) if lines else None
