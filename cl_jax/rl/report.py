"""What a report of games shows beside the standard figures."""

import os
import re

import jax
import numpy as np

from cl_jax.analysis.statistics import interval
from cl_jax.report.lineup import Entry, Lineup
from cl_jax.report.progress import run_series
from cl_jax.report.results import Results, Run
from cl_jax.report.sections import Animation, Block, Chart, HeatMap, Network, Section
from cl_jax.rl import programs
from cl_jax.rl.course import GameCourse
from cl_jax.rl.rollout import FRAMES
from cl_jax.rl.tasks import Curriculum
from cl_jax.strategies.progressive import RandomColumn
from cl_jax.training.state import entropy

MOST_FILMS = 8


def sections(curriculum: Curriculum, results: Results) -> list[Section]:
    lineup = Lineup(results)
    if len(curriculum.tasks) < 2 or not lineup.entries:
        return []
    return [_transfer(curriculum, lineup), *_sensitivities(curriculum, lineup.select()[0])]


def _transfer(curriculum: Curriculum, lineup: Lineup) -> Section:
    targets, (entries, left_out) = curriculum.names[1:], lineup.select()
    blocks: list[Block] = []
    for title, rows, group in _by_source(lineup.entries):
        values = [_mean(one, one.extras["transfer"]) for one in group]
        axes = (rows, _short(targets), "", "target")
        blocks.append(HeatMap(values, *axes, center=100, decimals=0, title=f"Transfer (%) {title}"))
        if curriculum.branching:
            kept = [_mean(one, one.extras["targets"]["matrices"])[:, -1, 0] for one in group]
            blocks.append(HeatMap(kept, *axes, decimals=2, title="The source's return afterwards"))
    for at, target in enumerate(targets):
        curves = [(entry, entry.run.extras["targets"]) for entry in entries]
        series = [run_series(entry, own["steps"][at], own["curves"][at]) for entry, own in curves]
        blocks.append(Chart(series, "environment steps", "return in training", title=target))
    text = (
        "Transfer is the area under a target's learning curve, above the game's lowest return, in "
        "percent of that from scratch (separate). Above 100, what came before helped."
    )
    if curriculum.branching:
        text += (
            " Each target starts from the same agent, trained on the source. The figures below "
            "this section show the mean of these two-task sequences."
        )
    else:
        text += " Each target follows the source and the targets before it."
    if not all(np.isfinite(entry.run.extras["transfer"]).all() for entry in entries):
        text += " A gap means that no episode ended in training, or that scratch earned nothing."
    return Section("Transfer", text + left_out, blocks, first=True)


def _by_source(entries: list[Entry]) -> list[tuple[str, list[str], list[Run]]]:
    """Titles, rows and runs: one matrix of methods, or for several sources one for each method."""
    sources = {entry.run.extras["targets"]["source"] for entry in entries}
    if len(sources) == 1:
        return [(f"from {sources.pop()}", [e.label for e in entries], [e.run for e in entries])]
    names = dict.fromkeys(entry.run.name for entry in entries)
    groups = [[entry for entry in entries if entry.run.name == name] for name in names]
    return [
        (f"of {name}, by source", _short([e.setting_values for e in own]), [e.run for e in own])
        for name, own in zip(names, groups, strict=True)
    ]


def _short(names: list[str]) -> list[str]:
    """Without a game or family that all of them share."""
    shared = re.match(r".*[:/]", os.path.commonprefix(names))
    return [name.removeprefix(shared[0] if shared else "") for name in names]


def _sensitivities(curriculum: Curriculum, entries: list[Entry]) -> list[Section]:
    found: list[Section] = []
    targets = _short(curriculum.names[1:])
    for entry in sorted(entries, key=_is_control):
        if "afs" not in entry.run.extras:
            continue
        blocks, first = [], "random" if _is_control(entry) else "source"
        for at, target in enumerate(targets):
            for measure in "afs", "aps":
                shares = _mean(entry.run, entry.run.extras[measure][at])
                layers = [f"layer {number + 1}" for number in range(len(shares))]
                columns = [first, *targets[: shares.shape[1] - 2], target]
                title = f"{measure.upper()} on {target}"
                blocks.append(Network(shares, layers, columns, title=title))
        text = (
            "Each column's share of a layer, as a mean over seeds. AFS (Average Fisher "
            "Sensitivity) is how much the policy depends on its features. APS (Average "
            "Perturbation Sensitivity) is how little noise in them halves the return."
        )
        found.append(Section(f"Which columns {entry.label} uses", text, blocks, folded=bool(found)))
    return found


def _is_control(entry: Entry) -> bool:
    """By its settings, since a run may have any name."""
    return any(name.startswith(f"{RandomColumn.name}.") for name in entry.run.settings)


def films(course: GameCourse, runs: list[Run]) -> Section:
    """The first seed of the last run, as it played its first test episodes after each task."""
    run, blocks = runs[-1], []
    for task, name in enumerate(course.names[:MOST_FILMS]):
        actions = run.extras["actions"][0, task].astype(np.int32)
        played = jax.jit(programs.replay)(entropy(run.seeds[0]), actions, course.arena(task))
        pictures, shown = jax.device_get(played)
        blocks.append(Animation(pictures[shown][:FRAMES], title=name))
    text = f"Test episodes of {run.name}, seed {run.seeds[0]}, just after it learned each task."
    return Section("The trained agent", text, blocks)


def _mean(run: Run, values: np.ndarray) -> np.ndarray:
    return np.asarray(interval(run.over_seeds(values)).mean)
