"""The standard figures that compare runs by their final scores."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from cl_jax.analysis.statistics import interval
from cl_jax.report.lineup import Entry, Lineup
from cl_jax.report.run import Run
from cl_jax.report.scores import METRIC_TITLES, Score
from cl_jax.report.sections import Bars, Block, Chart, Series

Measure = Callable[[Entry], Any]  # a run's values, one for each seed or one for all


def final_scores(lineup: Lineup, score: Score, tasks: int) -> list[Block]:
    entries, note = lineup.select()
    estimates = {
        METRIC_TITLES[metric]: np.array([interval(_measure(metric, score)(e)) for e in entries])
        for metric in (("old", "new") if tasks > 1 else ("final_mean",))
    }
    bars = Bars(
        [entry.label for entry in entries],
        {name: rows[:, 0] for name, rows in estimates.items()},
        {name: rows[:, 1] for name, rows in estimates.items()},
        score.label,
        title="Scores after the last task",
        caption=note,
    )
    if tasks == 1 or len(lineup.entries) == 1:
        return [bars]
    swept = len(lineup.entries) > len(lineup.sweeps)
    corner = "top right" if score.higher_is_better else "bottom left"
    trade_off = Chart(
        _points(lineup, _measure("new", score), _measure("old", score), always_join=True),
        f"new task: {score.label}",
        f"old tasks: {score.label}",
        title="Old against new",
        caption=f"The {corner} is best." + " A line joins the settings of one strategy." * swept,
    )
    return [bars, trade_off]


def score_against_costs(lineup: Lineup, score: Score) -> list[Block]:
    """The final mean against each cost on which the runs differ."""
    costs: dict[str, Callable[[Run], float]] = {
        "memory (bytes)": lambda run: run.memory_bytes,
        "parameters": lambda run: run.parameters,
        "training time (seconds a seed)": lambda run: run.seconds.get("train", 0) / len(run.seeds),
    }

    def chart(name: str, cost: Callable[[Run], float]) -> Chart:
        spent = [cost(entry.run) for entry in lineup.entries]
        log = max(spent) > 10 * min((one for one in spent if one > 0), default=0)
        return Chart(
            _points(lineup, lambda entry: [cost(entry.run)], _measure("final_mean", score)),
            name,
            f"final mean: {score.label}",
            log_x=log,
            x_range=None if log else (0, max(spent)),
            title=f"Score against {name.partition(' (')[0]}",
        )

    return [
        chart(name, cost)
        for name, cost in costs.items()
        if len({cost(entry.run) for entry in lineup.entries}) > 1
    ]


def _measure(metric: str, score: Score) -> Measure:
    return lambda entry: getattr(entry.metrics, metric) * score.scale


def _points(lineup: Lineup, x: Measure, y: Measure, always_join: bool = False) -> list[Series]:
    series = []
    for color, sweep in enumerate(lineup.sweeps):
        for index, curve in enumerate(_curves(sweep)):
            xs, ys = (np.array([interval(measure(one)) for one in curve]) for measure in (x, y))
            name = curve[0].run.name
            # Costs that a sweep leaves alone vary by noise, which a line would only scribble.
            steps = np.diff(xs[:, 0])
            joined = always_join or (steps > 0).all() or (steps < 0).all()
            labels = [entry.setting_values or name for entry in curve]
            if len(sweep[0].settings) == 1:
                name += f" (by {next(iter(sweep[0].settings)).removeprefix(name + '.')})"
            series.append(
                Series(
                    name if index == 0 else "",
                    xs[:, 0],
                    ys[:, 0],
                    error=ys[:, 1],
                    x_error=xs[:, 1],
                    labels=labels,
                    style="line+points" if joined else "points",
                    color=color,
                )
            )
    return series


def _curves(sweep: list[Entry]) -> list[list[Entry]]:
    """The sweep as curves along its longest numeric setting, one for each choice of the others."""
    numeric = [
        key
        for key in sweep[0].settings
        if all(type(entry.settings.get(key)) in (int, float) for entry in sweep)
    ]
    if not numeric:
        return [[entry] for entry in sweep]
    along = max(numeric, key=lambda key: len({entry.settings[key] for entry in sweep}))
    curves = defaultdict(list)
    for entry in sorted(sweep, key=lambda entry: entry.run.settings[along]):
        curves[repr(sorted((entry.settings | {along: None}).items()))].append(entry)
    return list(curves.values())
