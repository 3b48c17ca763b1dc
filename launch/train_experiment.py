"""What `launch.train` does, once its flags are parsed."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cl_jax import experiment
from cl_jax.data import datasets, files, synthetic
from cl_jax.data.dataset import Dataset
from cl_jax.digest import digest
from cl_jax.errors import UserError, unknown
from cl_jax.inspection import add_transfer, watch_columns
from cl_jax.report.choice import mark_best
from cl_jax.report.results import Results, Run
from cl_jax.strategies.augment import Augment
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.chain import chain
from cl_jax.strategies.router import with_router
from cl_jax.training.loop import Part
from cl_jax.training.stream_course import StreamCourse
from cl_jax.training.sweep import Watch

from . import builders, choices, data_flags, flags, learners, output
from .choices import Choice, Settings
from .presets import DEFAULTS, PRESETS, Preset
from .settings import name_of, parse_settings, show

# These decide the tasks, the other settings, the links or the report, so they cannot be swept.
FOUNDATIONS = (*builders.STREAM_SETTINGS, "model", "augment", "sensitivity")


def conduct(sets: Sequence[str]) -> None:
    name = flags.PRESET.value or "glyphs"
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    preset, own_data = PRESETS[name], data_flags.DATA.value
    if flags.LIST.value:
        print(_listing(preset))
        return
    if (reading := data_flags.reading()) and not own_data:
        raise UserError(f"--{next(iter(reading))} says how to read --data, which is not given.")
    names = preset.strategies if flags.STRATEGY.value is None else flags.STRATEGY.value
    settings, runs = plan(preset, names, sets, flags.SWEEP.value)
    dataset = files.read(own_data, **reading) if own_data else None
    if dataset is not None:
        settings["dataset"] = f"{Path(own_data or '').name} ({_digest(dataset)})"
    seeds = flags.seeds(preset.seeds)
    links = [link for run in runs for link in run.strategy.links]
    described = {
        "preset": None if own_data and not flags.PRESET.value else name,
        **settings,
        **choices.source_digests([*links, builders.plain_model(settings["model"])]),
        "seeds": seeds,
        "runs": [{"name": run.name, **run.own, **run.strategy.settings()} for run in runs],
    }

    def compute(folder: Path) -> Results:
        data = dataset or load(settings["dataset"], flags.DATA_DIR.value)
        watch = watch_columns if settings["sensitivity"] else None
        keep = None
        if settings["stream"] == "split" and not settings["padding"]:
            keep = learners.keeper(folder, seeds[0], reading if own_data else None)
        results = execute(data, settings, runs, seeds, folder, watch, keep)
        results.title = Path(own_data).name if own_data else name
        return results

    output.produce("train", described, compute)


def plan(
    preset: Preset, names: Sequence[str], sets: Sequence[str] = (), sweeps: Sequence[str] = ()
) -> tuple[dict[str, Any], list[Choice]]:
    """The settings that all runs start from, and the runs. It reads no data."""
    for name in map(name_of, sweeps):
        if name in FOUNDATIONS:
            raise UserError(f"{name} cannot be swept. Run each value, with its own --out.")
    given = {**DEFAULTS, **preset.settings}
    early = [text for text in sets if name_of(text) in FOUNDATIONS]
    given |= parse_settings(early, DEFAULTS)
    of_model = builders.model_defaults(given["model"])
    defaults = of_model | {k: v for k, v in given.items() if k in of_model or k[:6] != "model."}

    def complete(strategy: Strategy) -> Strategy:
        if given["augment"] and not any(isinstance(link, Augment) for link in strategy.links):
            strategy = chain(strategy, Augment())
        return with_router(strategy, given["scenario"])

    runs = choices.choose(names, defaults, preset.by_strategy, sets, sweeps, complete)
    general = {name: defaults[name] for name in runs[0].settings}
    return general | {k: v for k, v in runs[0].settings.items() if k not in runs[0].own}, runs


def load(name: str, data_dir: str | None) -> Dataset:
    if name not in (known := ["glyphs", *datasets.LOADERS]):
        raise unknown("dataset", name, known)
    return synthetic.glyphs() if name == "glyphs" else datasets.load(name, data_dir)


def execute(
    dataset: Dataset,
    settings: Settings,
    runs: Sequence[Choice],
    seeds: Sequence[int],
    folder: Path | None = None,
    watch: Watch | None = None,
    keep: learners.Keep | None = None,
) -> Results:
    """Runs that share a model and a schedule share a course, and may share compiled programs."""
    stream = builders.build_stream(dataset, settings)
    course_of = functools.cache(StreamCourse)
    stream_in = functools.cache(lambda name: dataclasses.replace(stream, scenario=name))
    groups: dict[StreamCourse, dict[int, experiment.Variant]] = {}
    for at, run in enumerate(runs):
        model, schedule = builders.build_model(run.settings), builders.build_schedule(run.settings)
        course = course_of(stream_in(run.settings["scenario"]), model, schedule)
        course.problem(seeds[0], course.prepare(run.strategy))  # Refuses before any run starts.
        optimizer = builders.build_optimizer(run.settings)
        variant = experiment.Variant(run.name, run.strategy, optimizer, run.own)
        groups.setdefault(course, {})[at] = variant

    done: dict[int, Run] = {}
    for number, (course, variants) in enumerate(groups.items()):
        saves = folder and folder / "checkpoints" / f"course {number}"
        watching = functools.partial(_look, watch, keep, [*variants])
        made = experiment.compare(
            course, [*variants.values()], seeds, saves and saves / "test", watching
        )
        done |= zip(variants, made, strict=True)
        if swept := [at for at in variants if runs[at].swept]:
            pairs = [variants[at] for at in swept], [done[at] for at in swept]
            experiment.validate(course, *pairs, saves and saves / "validation")
    ordered = [done[at] for at in range(len(runs))]
    mark_best(ordered, stream.metric)
    results = Results(stream.metric, list(stream.names), ordered)
    add_transfer(results)
    return results


def _look(
    watch: Watch | None, keep: learners.Keep | None, positions: list[int], part: Part, stage: int
) -> Mapping[str, Any] | None:
    if keep and stage == len(part.course.names):
        keep(part, positions)
    return watch(part, stage) if watch else None


def _digest(dataset: Dataset) -> str:
    parts = [
        value if isinstance(value, np.ndarray) else repr(value).encode()
        for value in vars(dataset).values()
    ]
    return digest(*parts)


def _listing(preset: Preset) -> str:
    presets = [
        f"  {name}: {one.source}\n      {one.expected}\n      time a seed and core: {one.time}"
        for name, one in PRESETS.items()
    ]
    given = {**DEFAULTS, **preset.settings}
    settings = {**DEFAULTS, **builders.model_defaults(given["model"]), **preset.settings}
    return "\n".join(
        [
            "Presets, with their sources and expected scores:",
            *presets,
            "",
            choices.list_strategies(),
            "",
            "Other settings, and those that this preset changes:",
            *(f"  {name}={show(value)}" for name, value in settings.items()),
        ]
    )
