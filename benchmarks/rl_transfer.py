"""Prints the transfer table of docs/rl.md from the --out folders of `cl-rl`.

    python -m benchmarks.rl_transfer runs/catch_soup runs/breakout_soup runs/minatar runs/maze

For a sweep over learning_rate it prints each method's best rate instead.
"""

import sys

import numpy as np

from cl_jax.analysis.statistics import interval
from cl_jax.report.results import Results, Run

METHODS = ("head_only", "naive", "random_column", "progressive")


def by_seed(run: Run) -> np.ndarray:
    return run.over_seeds(run.extras["transfer"]).mean(1)


def cell(run: Run) -> str:
    """The mean with its interval over seeds, then the median over targets."""
    mean, half_width, _ = interval(by_seed(run))
    median = np.median(run.over_seeds(run.extras["transfer"]).mean(0))
    return f"{mean:.0f} ± {half_width:.0f} / {median:.0f}"


def table_row(results: Results) -> str:
    lead = interval(by_seed(results["progressive"]) - by_seed(results["naive"]))
    cells = [results.title.partition(": ")[2], str(len(results.runs[0].seeds))]
    cells += [cell(results[name]) for name in METHODS]
    return f"| {' | '.join(cells)} | {lead.mean:+.0f} ± {lead.half_width:.0f} |"


def best_rates(results: Results) -> str:
    lines = [results.title]
    for name in dict.fromkeys(run.name for run in results.runs):
        own = [run for run in results.runs if run.name == name]
        scores = {run.settings["learning_rate"]: interval(by_seed(run)).mean for run in own}
        best = max(scores, key=lambda rate: np.nan_to_num(scores[rate]))
        edge = ", at the edge of the grid" * (best in (min(scores), max(scores)))
        tried = "  ".join(f"{rate:g}: {score:.0f}" for rate, score in scores.items())
        lines.append(f"  {name}: {best:g}{edge}  ({tried})")
    return "\n".join(lines)


if __name__ == "__main__":
    for results in map(Results.load, sys.argv[1:]):
        swept = len({run.name for run in results.runs}) < len(results.runs)
        print(best_rates(results) if swept else table_row(results))
