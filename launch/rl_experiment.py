"""What `launch.rl` does with its flags."""

import dataclasses
from collections import defaultdict
from pathlib import Path
from typing import Any

from flax import linen as nn

from cl_jax.errors import UserError, unknown
from cl_jax.experiment import Variant
from cl_jax.report.results import Results
from cl_jax.rl import experiment, maze, tasks, views
from cl_jax.rl.agent import Agent
from cl_jax.rl.course import GameCourse
from cl_jax.rl.optimizer import adam
from cl_jax.rl.ppo import PPO
from cl_jax.rl.schedule import Schedule
from cl_jax.rl.targets import SCRATCH

from . import builders, choices, flags, output
from .choices import Choice, Settings
from .rl_presets import DEFAULTS, PRESETS, Preset
from .settings import name_of, show

OPTIMIZER = ("learning_rate", "first_learning_rate", "gradient_norm")


def chosen_preset() -> tuple[str, Preset]:
    name = flags.PRESET.value or next(iter(PRESETS))
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return name, PRESETS[name]


def listing() -> str:
    name, preset = chosen_preset()
    settings = {**DEFAULTS, **preset.settings}
    lines = [
        "Presets:",
        *(f"  {title}: {one.about}" for title, one in PRESETS.items()),
        f"\nSettings of {name}:",
        *(f"  {key}={show(value)}" for key, value in settings.items()),
        *(f"  learning_rate={rate} for {method}" for method, rate in preset.rates.items()),
        f"\nVariants: {', '.join(views.VARIANTS)}\nMaze levels: {', '.join(maze.LEVELS)}\n",
        choices.list_strategies(),
    ]
    return "\n".join(lines)


def conduct(games: list[str] | None, branch: bool | None) -> None:
    """Runs the preset as the flags change it, and saves and prints its results."""
    title, preset = chosen_preset()
    if games is not None:
        # A preset lends its settings, but not the rates that were tuned on its own games.
        preset = Preset("", tuple(games), False, preset.settings if flags.PRESET.value else {})
        title = ", ".join(games)
    if branch is not None:
        preset = dataclasses.replace(preset, branching=branch)
    names = preset.strategies if flags.STRATEGY.value is None else flags.STRATEGY.value
    runs = choose(preset, list(names), flags.SET.value, flags.SWEEP.value)
    trials, seeds = plan(preset, runs), flags.seeds(preset.seeds)

    def compute(folder: Path) -> Results:
        done = []
        for at, (course, variants) in enumerate(trials):
            saves = folder / "checkpoints" / f"course{at}"
            done.append((course, experiment.compare(course, variants, seeds, saves)))
        results = experiment.present(done)
        results.title = f"Reinforcement learning: {title}"
        return results

    links = [link for one in runs for link in one.strategy.links]
    identity = {
        "games": preset.games,
        "branch": preset.branching,
        "seeds": seeds,
        "settings": {key: v for key, v in runs[-1].settings.items() if key not in runs[-1].own},
        "runs": [[one.name, one.strategy.settings() | one.own] for one in runs],
        "sources": choices.source_digests([*links, *(course.model for course, _ in trials)]),
    }
    output.produce("rl", identity, compute)


def choose(preset: Preset, names: list[str], sets: list[str], sweeps: list[str]) -> list[Choice]:
    """Where there is a target, training from scratch is among the runs."""
    if names and len(preset.games) > 1 and SCRATCH not in names:
        names = [SCRATCH, *names]
    rates = {name: {"learning_rate": rate} for name, rate in preset.rates.items()}
    runs = choices.choose(names, {**DEFAULTS, **preset.settings}, rates, sets, sweeps)
    if all(one.settings["model"] != "agent" for one in runs):
        for name in map(name_of, (*sets, *sweeps)):
            if name.startswith("model."):
                raise UserError(f"{name} would change nothing: it is a setting of model=agent.")
    return runs


def plan(preset: Preset, runs: list[Choice]) -> list[tuple[GameCourse, list[Variant]]]:
    """Runs share a course unless a sweep changes more than their strategy or optimizer."""
    groups = defaultdict(list)
    for one in runs:
        optimizer = adam(**{name: one.settings[name] for name in OPTIMIZER})
        shared = tuple((key, v) for key, v in one.settings.items() if key not in OPTIMIZER)
        groups[shared].append(Variant(one.name, one.strategy, optimizer, one.own))
    trials = [(_course(preset, dict(shared)), group) for shared, group in groups.items()]
    for course, variants in trials:
        for variant in variants:
            course.prepare(variant.strategy)  # Refuses before any run starts.
    return trials


def _course(preset: Preset, settings: Settings) -> GameCourse:
    games = (settings["source"], *preset.games[1:]) if settings["source"] else preset.games
    if preset.branching and games:
        curriculum = tasks.branches(games[0], games[1:])
    else:
        curriculum = tasks.sequence(games)
    schedule = Schedule(
        **{field.name: settings[field.name] for field in dataclasses.fields(Schedule)}
    )
    return GameCourse(curriculum, _model(settings), schedule, PPO(**_under("ppo.", settings)))


def _model(settings: Settings) -> nn.Module:
    if (name := settings["model"]) == "agent":
        return Agent(**_under("model.", settings))
    if ":" not in name:
        raise UserError(f"model is 'agent', or your own Flax module as module:name; not '{name}'.")
    return builders.plain_model(name)


def _under(prefix: str, settings: Settings) -> dict[str, Any]:
    return {key.removeprefix(prefix): v for key, v in settings.items() if key.startswith(prefix)}
