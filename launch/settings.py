"""Reads --set and --sweep against a flat dict of defaults, whose values give the types."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cl_jax.errors import UserError, unknown

MAX_GRID = 10_000
BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def parse_settings(texts: Iterable[str], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """["ewc.strength=100"] -> {"ewc.strength": 100.0}."""
    pairs = (_split(text, defaults) for text in texts)
    return {name: _convert(name, value, defaults[name]) for name, value in pairs}


def parse_sweeps(texts: Iterable[str], defaults: Mapping[str, Any]) -> dict[str, list[Any]]:
    """["ewc.strength=1,10"] -> {"ewc.strength": [1.0, 10.0]}. Write a tuple here as 100x100."""
    axes = {}
    for name, values in (_split(text, defaults) for text in texts):
        if name in axes:
            raise UserError(f"--sweep names {name} twice.")
        converted = (_convert(name, value, defaults[name]) for value in values.split(","))
        axes[name] = list(dict.fromkeys(converted))
    if (points := math.prod(map(len, axes.values()))) > MAX_GRID:
        raise UserError(f"The sweep has {points:,} points. The limit is {MAX_GRID:,}.")
    return axes


def parse_settings_and_sweeps(
    sets: Iterable[str], sweeps: Iterable[str], defaults: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    fixed, axes = parse_settings(sets, defaults), parse_sweeps(sweeps, defaults)
    for name in fixed:
        if name in axes:
            raise UserError(f"{name} is in both --set and --sweep.")
    return fixed, axes


def name_of(text: str) -> str:
    """The setting that a --set or --sweep names."""
    return text.partition("=")[0].strip()


def grid(axes: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Every combination. With no axes there is one, which is empty."""
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def show(value: Any) -> str:
    """A value as --set takes it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def _split(text: str, defaults: Mapping[str, Any]) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"'{text}' has no value. Write it as name=value.")
    if name.strip() not in defaults:
        raise unknown("setting", name, defaults)
    return name.strip(), value


def _convert(name: str, text: str, default: Any) -> Any:
    text = text.strip()
    try:
        if isinstance(default, bool):
            return BOOLEANS[text.lower()]
        if isinstance(default, tuple):
            return tuple(int(part) for part in text.replace("x", ",").split(",") if part)
        if isinstance(default, int | float):
            if not math.isfinite(number := float(text)) or type(default)(number) != number:
                raise ValueError(text)
            return type(default)(number)
    except (KeyError, ValueError):
        kinds = {bool: "true or false", tuple: "whole numbers", int: "a whole number"}
        wanted = kinds.get(type(default), "a finite number")
        raise UserError(f"{name} must be {wanted}, not '{text}'.") from None
    return text
