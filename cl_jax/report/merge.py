"""Join the results of several experiments on the same tasks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from cl_jax.errors import UserError
from cl_jax.report.base import BaseResults
from cl_jax.report.choice import mark_best
from cl_jax.report.extras import SHAPES
from cl_jax.report.run import Run, flatten
from cl_jax.report.sections import Section
from cl_jax.storage import plain

# These say which runs an experiment made and where, and not how a run was trained. Any other
# difference between configs keeps runs from being pooled.
BOOKKEEPING = {
    *("command", "out", "data_dir", "seeds", "first_seed"),
    *("strategy", "strategies", "policies", "runs", "studies"),
}


R = TypeVar("R", bound=BaseResults)


def merge(parts: Sequence[R]) -> R:
    if not parts:
        raise UserError("There are no results to merge.")
    first = parts[0]
    for number, part in enumerate(parts, 1):
        for key in "metric", "tasks":
            if getattr(part, key) != getattr(first, key):
                raise UserError(
                    f"Cannot merge results that differ in their {key}: the first has "
                    f"{getattr(first, key)}, and number {number} has {getattr(part, key)}."
                )
    if len(parts) == 1:
        return first
    configs = [flatten(plain(part.config)) for part in parts]
    common = {k: v for k, v in configs[0].items() if all(c.get(k) == v for c in configs)}
    # A setting that runs record themselves, such as ewc.strength, says nothing of other runs.
    of_runs = tuple({f".{key}" for part in parts for run in part.runs for key in run.settings})
    runs: list[Run] = []
    for index, (part, config) in enumerate(zip(parts, configs, strict=True)):
        own = {
            key: value
            for key, value in config.items()
            if key not in common
            and key.partition(".")[0] not in BOOKKEEPING
            and not f".{key}".endswith(of_runs)
        }
        for run in part.runs:
            if any(_repeats(run, old) for earlier in parts[:index] for old in earlier.runs):
                continue
            _add(runs, replace(run, settings=own | run.settings, extras=dict(run.extras)))
    mark_best(runs, first.metric)
    if commands := _distinct([config.get("command") for config in configs]):
        common["command"] = commands
    versions = {
        package: _distinct([part.versions.get(package) for part in parts])
        for part in parts
        for package in part.versions
    }
    title = _distinct([part.title for part in parts])
    return replace(
        first, runs=runs, config=common, versions=versions, title=title, sections=_sections(parts)
    )


def _distinct(texts: Sequence[Any]) -> str:
    return "; ".join(dict.fromkeys(str(text) for text in texts if text))


def _add(runs: list[Run], new: Run) -> None:
    """Pool the run with its twin, if it has one that agrees on their common seeds."""
    for index, old in enumerate(runs):
        if _identity(old) != _identity(new):
            continue
        _, here, there = np.intersect1d(old.seeds, new.seeds, return_indices=True)
        # The same seed, beside others in a batch, agrees only up to float rounding.
        if np.allclose(old.matrix[here], new.matrix[there], rtol=1e-5, equal_nan=True):
            runs[index] = _pool(old, new, ~np.isin(new.seeds, old.seeds))
            return
    runs.append(new)


def _repeats(new: Run, old: Run) -> bool:
    """Whether the run is in an earlier experiment too, as a baseline often is."""
    same = (_identity(new), new.seeds) == (_identity(old), old.seeds)
    return same and np.array_equal(new.matrix, old.matrix, equal_nan=True)


def _identity(run: Run) -> tuple[Any, ...]:
    return run.name, run.settings, run.steps, run.parameters


def _pool(old: Run, new: Run, fresh: np.ndarray) -> Run:
    """The old run, with the seeds of the new one that are marked fresh."""
    if not fresh.any():
        return old
    extras = _pool_extras(old.extras, new.extras, SHAPES, fresh)
    if "chosen" in old.extras or "chosen" in new.extras:
        extras["chosen"] = old.chosen or new.chosen
    validations = [run.extras.get("validation") for run in (old, new)]
    if None not in validations:
        weights = len(old.seeds), fresh.sum()
        extras["validation"] = float(np.average(np.array(validations), weights=weights))
    return replace(
        old,
        seeds=[*old.seeds, *np.array(new.seeds)[fresh]],
        matrix=np.concatenate([old.matrix, new.matrix[fresh]]),
        seconds={
            phase: old.seconds.get(phase, 0) + new.seconds.get(phase, 0) * fresh.mean()
            for phase in old.seconds | new.seconds
        },
        extras=extras,
    )


def _pool_extras(old: Any, new: Any, shapes: Any, fresh: np.ndarray) -> dict[str, Any]:
    """Standard extras are joined along their seeds. Others are kept where both runs agree."""
    pooled: dict[str, Any] = {}
    for key in (key for key in old if old[key] is not None and new.get(key) is not None):
        shape = shapes.get("*") or shapes.get(key, ())
        if isinstance(shape, dict):
            inner = _pool_extras(old[key], new[key], shape, fresh)
            if inner.keys() == old[key].keys() == new[key].keys():
                pooled[key] = inner
        elif shape[:1] == ("seed",):
            kept, added = np.asarray(old[key], float), np.asarray(new[key], float)[fresh]
            if kept.shape[1:] == added.shape[1:]:
                pooled[key] = np.concatenate([kept, added])
        elif plain(old[key]) == plain(new[key]):
            pooled[key] = old[key]
    return pooled


def _sections(parts: Sequence[BaseResults]) -> list[Section]:
    """Each part's sections, once. They describe that part alone, so their titles number it."""
    distinct: dict[str, Section] = {}
    for number, part in enumerate(parts, 1):
        for section in part.sections:
            numbered = replace(section, title=f"{section.title} (experiment {number})")
            distinct.setdefault(repr(section.to_json()), numbered)
    return list(distinct.values())
