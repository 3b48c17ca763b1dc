"""What `launch.learn` does, once its flags are parsed."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from cl_jax.errors import UserError
from cl_jax.learner import OPTIONS, Learner
from cl_jax.report.scores import SCORES, format_number
from cl_jax.report.sections import Table
from cl_jax.report.tables import as_text
from cl_jax.strategies.router import with_router
from cl_jax.training import experience, recipe
from cl_jax.training.loop import Part

from . import builders, choices, learners, output
from .presets import DEFAULTS
from .settings import parse_settings, show

# What was learned has their form, as it has that of the model and of the strategy's sizes.
FIXED = ("scenario", "seed", "optimizer", "precision")


def conduct(options: argparse.Namespace, reading: dict[str, Any]) -> None:
    if options.list:
        settings = _settings(_learner(options))
        print("\n".join(f"{name}={show(value)}" for name, value in settings.items()))
    elif options.data is None:
        learner = _learner(options)
        if not learner.tasks or options.set or options.start:
            raise UserError("Name the task to learn, with --data=FILE.")
        print(costs(learner, len(learner.tasks) - 1))
    else:
        with output.locked(options.out):
            before = _learner(options)
            with tqdm(unit="step", leave=False, disable=None) as bar:

                def progress(part: Part) -> None:
                    bar.total = part.clock.steps
                    bar.update(part.clock.step - bar.n)

                after = before.learn(options.data, name=options.name, progress=progress, **reading)
            if after is not before or options.start:
                after.save(options.out)
        if after is before:
            print("Nothing was new. This was the last task:")
        known = min(len(before.tasks), len(after.tasks) - 1)
        print(f"{costs(after, known)}\n\nLearner: {options.out}")


def costs(learner: Learner, old: int) -> str:
    """What the tasks from position `old` on brought, and what they cost those before them."""
    assert learner.experience is not None
    lessons, labels = learner.experience.lessons, learner.labels
    score = SCORES["mse" if labels is None else "accuracy"]
    scores = learner.scores * score.scale
    first, now = scores.diagonal(), scores[-1]
    before = scores[old - 1] if old else np.full(len(lessons), np.nan)

    def cell(value: float, signed: bool = False) -> str:
        text = format_number(value, score.decimals)
        return "" if np.isnan(value) else "+" * bool(signed and value > 0) + text

    lines = []
    for at, lesson in enumerate(lessons[old:], old):
        new = set(lesson.outputs).difference(*(earlier.outputs for earlier in lessons[:at]))
        names = [str(labels[own]) for own in sorted(new)] if labels else []
        shown = ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)
        brought = f" New classes: {shown}." if names else ""
        lines.append(f"Learned '{lesson.name}' from {lesson.trained:,} examples.{brought}")
    rows = [
        [lesson.name, lesson.held_out, *map(cell, own), cell(own[2] - own[1], True)]
        for lesson, *own in zip(lessons, first, before, now, strict=True)
    ]
    columns = ["task", "held out", "when learned", "before", "now", "change"]
    kept = range(len(columns)) if old else (0, 1, 2, 4)
    table = Table([columns[at] for at in kept], [[row[at] for at in kept] for row in rows])
    lines += ["", f"Held-out {score.label}:", as_text(table)]
    if (measured := np.isfinite(before)).any():
        was, has = before[measured].mean(), now[measured].mean()
        lines += ["", f"Old tasks went from {cell(was)} to {cell(has)} on average."]
    return "\n".join(lines)


def _learner(options: argparse.Namespace) -> Learner:
    """The one in --out, or else in --from, or else a new one; with the flags' settings."""
    out, own = options.out, (options.model, options.strategy)
    if any((out / name).exists() for name in (output.CLAIM, "results.json")):
        raise UserError(f"{out} holds an experiment. To go on from it: --from={out} --out=NEW.")
    if options.run and not options.start:
        raise UserError("--run chooses among the runs in --from, which is not given.")
    start = options.start and learners.load(options.start, options.run, *own)
    if (out / experience.FILE).exists():
        learner = learners.load(out, None, *own)
        if start and _history(learner)[: len(start.tasks)] != _history(start):
            raise UserError(f"{out} holds a learner that does not come from {options.start}.")
    elif start:
        learner = start
    else:
        scenario = options.scenario or Learner.scenario
        model = builders.plain_model(options.model or "mlp")
        strategy = with_router(choices.named_strategy(options.strategy or "replay"), scenario)
        learner = Learner(model, strategy, scenario=scenario)
    shortcut = [f"scenario={options.scenario}"] if options.scenario else []
    return _configured(learner, [*options.set, *shortcut])


def _history(learner: Learner) -> list[str]:
    return [repr(lesson) for lesson in learner.experience.lessons] if learner.experience else []


def _settings(learner: Learner) -> dict[str, Any]:
    record = recipe.describe(learner.model, learner.strategy, learner.optimizer)
    settings = {name: getattr(learner, name) for name in OPTIONS}
    if stepping := record["optimizer"]:
        settings |= {name: DEFAULTS[name] for name in builders.OPTIMIZER_SETTINGS}
        settings |= {"optimizer": stepping["name"]}
        settings |= {name: float(value) for name, value in stepping["settings"].items()}
    of_model = record["model"]["settings"].items()
    settings |= {f"model.{name}": value for name, value in of_model if value is not None}
    return settings | learner.strategy.settings()


def _configured(learner: Learner, sets: Sequence[str]) -> Learner:
    current = _settings(learner)
    changes = {k: v for k, v in parse_settings(sets, current).items() if v != current[k]}
    structure: Any = jax.tree.structure(learner.strategy)
    for name, value in changes.items() if learner.tasks else ():
        resized = structure != jax.tree.structure(
            choices.configured(learner.strategy, {name: value})
        )
        resized |= name == "momentum" and 0 in (value, current[name])  # Momentum has a state.
        if resized or name in FIXED or name.startswith("model."):
            raise UserError(
                f"This learner has {name}={show(current[name])}, which cannot change. "
                "For a new learner, choose another --out."
            )
    settings = current | changes
    of_model = {k.removeprefix("model."): v for k, v in changes.items() if k.startswith("model.")}
    retuned = changes.keys() & set(builders.OPTIMIZER_SETTINGS)
    return dataclasses.replace(
        learner,
        model=learner.model.clone(**of_model),
        strategy=choices.configured(learner.strategy, changes),
        optimizer=builders.build_optimizer(settings) if retuned else learner.optimizer,
        **{name: settings[name] for name in OPTIONS},
    )
