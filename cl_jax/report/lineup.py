"""Which runs the standard figures show, and in which colours."""

from collections import defaultdict
from typing import NamedTuple

from cl_jax.analysis.metrics import Metrics
from cl_jax.report.base import BaseResults
from cl_jax.report.colors import SERIES
from cl_jax.report.run import Run, describe_setting, telling_settings

RUN_LIMIT = len(SERIES)  # as many as have colours of their own


class Entry(NamedTuple):
    run: Run
    label: str
    settings: dict[str, object]  # those that tell it from other runs of its name
    metrics: Metrics
    color: int

    @property
    def setting_values(self) -> str:
        return ", ".join(map(describe_setting, self.settings.values()))


class Lineup:
    """The runs with a seed that did not diverge, grouped into sweeps by name."""

    def __init__(self, results: BaseResults) -> None:
        named = defaultdict(list)
        telling = telling_settings(results.runs)
        for (label, run), settings in zip(results.labelled_runs, telling, strict=True):
            if run.finished:
                named[run.name].append(Entry(run, label, settings, results.metrics(run), 0))
        self.sweeps: list[list[Entry]] = list(named.values())
        # A sweep's colour is that of its leader, so that colours agree between figures.
        spare = len(self.sweeps)
        for color, sweep in enumerate(self.sweeps):
            leader = _leader(sweep)
            for index, entry in enumerate(sweep):
                sweep[index] = entry._replace(color=color if entry is leader else spare)
                spare += entry is not leader
        self.entries = [entry for sweep in self.sweeps for entry in sweep]

    def select(self) -> tuple[list[Entry], str]:
        """All the runs, or past RUN_LIMIT one of each sweep, with a sentence that says so."""
        if len(self.entries) <= RUN_LIMIT or len(self.entries) == len(self.sweeps):
            return self.entries, ""
        return [_leader(sweep) for sweep in self.sweeps], (
            " One run stands for each sweep: the one chosen on validation data, or else its middle."
        )


def _leader(sweep: list[Entry]) -> Entry:
    return next((one for one in sweep if one.run.chosen), sweep[len(sweep) // 2])
