"""Turns --strategy, --set and --sweep into the runs to make."""

import dataclasses
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cl_jax.digest import digest
from cl_jax.errors import UserError, unknown
from cl_jax.strategies.base import Strategy
from cl_jax.strategies.chain import chain, label
from cl_jax.strategies.registry import STRATEGIES

from .settings import grid, parse_settings_and_sweeps, show

Settings = Mapping[str, Any]
Kinds = Mapping[str, type[Strategy]]


class Choice(NamedTuple):
    """One run."""

    name: str
    strategy: Strategy
    settings: dict[str, Any]  # all but the strategy's own
    own: dict[str, Any]  # those of them that are swept, or that the preset gives this strategy
    swept: bool


def imported(path: str) -> Any:
    """What "module:name" names. The module may be a file in the current folder."""
    if "" not in sys.path:
        sys.path.append("")
    module, _, name = path.partition(":")
    try:
        return pkgutil.resolve_name(f"{module.removesuffix('.py').replace('/', '.')}:{name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import '{path}': {error}") from error


def source_digests(things: Iterable[Any]) -> dict[str, str]:
    """Fingerprints of the users' own files, so that changed code is another experiment."""
    ours = ("cl_jax.", f"{__package__}.")
    kinds = [type(thing) for thing in things if not type(thing).__module__.startswith(ours)]
    return {kind.__module__: digest(Path(inspect.getfile(kind)).read_bytes()) for kind in kinds}


def named_strategy(text: str, known: Kinds = STRATEGIES) -> Strategy:
    """From text such as replay+ewc or mine:Method, with default settings."""
    links = []
    for name in map(str.strip, text.split("+")):
        if ":" not in name and name not in known:
            raise unknown("strategy", name, known)
        found = imported(name) if ":" in name else known[name]
        links.append(found() if isinstance(found, type) else found)
    return chain(*links)


def strategy_defaults(own: Iterable[Strategy] = ()) -> dict[str, Any]:
    strategies = [*(kind() for kind in STRATEGIES.values()), *own]
    return {name: value for one in strategies for name, value in one.settings().items()}


def configured(strategy: Strategy, settings: Settings) -> Strategy:
    def with_own(link: Strategy) -> Strategy:
        own = {name.split(".")[1]: settings[name] for name in link.settings() if name in settings}
        return dataclasses.replace(link, **own)

    return chain(*map(with_own, strategy.links))


def choose(
    names: Sequence[str],
    defaults: Settings,
    by_strategy: Mapping[str, Settings],
    sets: Iterable[str],
    sweeps: Iterable[str],
    complete: Callable[[Strategy], Strategy] = lambda strategy: strategy,
    kinds: Kinds = STRATEGIES,
) -> list[Choice]:
    """A run for each strategy and each point of the axes that concern it.

    Later ones win: `defaults`, each link's entry in `by_strategy`, the whole chain's, --set and
    --sweep. `complete` adds the links that a strategy needs here.
    """
    if not names:
        raise UserError("--strategy names no strategy.")
    asked: dict[str, Strategy] = {}
    for strategy in (named_strategy(name, kinds) for name in names):
        if asked.setdefault(label(strategy), strategy).settings() != strategy.settings():
            raise UserError(f"Two strategies are called '{label(strategy)}'. Use --sweep for that.")
    strategies = {name: complete(strategy) for name, strategy in asked.items()}
    of_strategies = strategy_defaults(strategies.values())
    known = {**of_strategies, **defaults}
    fixed, axes = parse_settings_and_sweeps(sets, sweeps, known)
    used = {name for strategy in strategies.values() for name in strategy.settings()}
    for name in (*fixed, *axes):
        if name in of_strategies and name not in used:
            raise UserError(f"{name} would change nothing: no run has '{name.split('.')[0]}'.")

    choices = []
    for name, strategy in strategies.items():
        parts = [*(link.name for link in strategy.links), name]
        preset = {key: value for part in parts for key, value in by_strategy.get(part, {}).items()}
        mine = strategy.settings()
        concerning = {key: v for key, v in axes.items() if key in mine or key not in of_strategies}
        for point in grid(concerning):
            settings = {**defaults, **preset, **fixed, **point}
            general = {key: value for key, value in settings.items() if key not in of_strategies}
            own = {k: v for k, v in general.items() if k in point or k in preset.keys() - fixed}
            choices.append(Choice(name, configured(strategy, settings), general, own, bool(point)))
    return choices


def list_strategies(kinds: Kinds = STRATEGIES) -> str:
    lines = []
    for name, kind in kinds.items():
        lines.append(f"  {name}: {inspect.cleandoc(kind.__doc__ or '').splitlines()[0]}")
        if settings := kind().settings():
            lines.append("      " + "  ".join(f"{key}={show(v)}" for key, v in settings.items()))
    return "\n".join(["Strategies (+ chains them), with their settings:", *lines])
