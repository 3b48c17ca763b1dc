"""One strategy with one choice of settings, over several seeds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from cl_jax.analysis.metrics import diverged
from cl_jax.errors import UserError
from cl_jax.report.sections import numbers
from cl_jax.storage import plain


@dataclass(eq=False)
class Run:
    name: str
    settings: dict[str, Any]
    seeds: list[int]
    matrix: np.ndarray  # [seed, stage, task]; stage 0 is before training
    steps: int  # for one seed, as are parameters and memory_bytes
    parameters: int
    memory_bytes: int
    seconds: dict[str, float]  # by phase, for all seeds together
    extras: dict[str, Any] = field(default_factory=dict)  # further keys of the run in JSON

    def __post_init__(self) -> None:
        self.name = str(self.name)
        self.settings = plain(dict(self.settings))
        self.seeds = [int(seed) for seed in self.seeds]
        if len(set(self.seeds)) < len(self.seeds):
            raise UserError(f"Run '{self.name}' has a seed twice.")
        self.matrix = numbers("matrix", self.matrix, len(self.seeds), None, None)
        self.steps, self.parameters = int(self.steps), int(self.parameters)
        self.memory_bytes = int(self.memory_bytes)
        self.seconds = {phase: float(spent) for phase, spent in dict(self.seconds).items()}

    @property
    def diverged_seeds(self) -> list[int]:
        """The seeds with a score that is not finite. No mean includes them."""
        return [self.seeds[index] for index in np.flatnonzero(diverged(self.matrix))]

    @property
    def finished(self) -> bool:
        """Whether any seed did not diverge."""
        return not diverged(self.matrix).all()

    @property
    def chosen(self) -> bool:
        """Whether it is the best of its sweep on validation data."""
        return bool(self.extras.get("chosen"))

    def over_seeds(self, values: Any) -> np.ndarray:
        """Values [seed, ...] as an array, without the diverged seeds."""
        return np.asarray(values, float)[~diverged(self.matrix)]

    def record(self) -> dict[str, Any]:
        """The run's entry in results.json, with its arrays still arrays."""
        own = {key: value for key, value in vars(self).items() if key != "extras"}
        return own | {key: value for key, value in self.extras.items() if key not in own}

    def to_json(self) -> dict[str, Any]:
        """Plain data that `json.dumps` takes, with None for NaN."""
        return plain(self.record())

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        extras = dict(stored)
        own = {key.name: extras.pop(key.name) for key in fields(cls) if key.name != "extras"}
        return cls(**own, extras=extras)


def telling_settings(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """For each run, the settings on which the runs of its name differ."""
    namesakes = defaultdict(list)
    for run in runs:
        namesakes[run.name].append(run.settings)
    varied = {
        name: {
            key
            for key in set().union(*group)
            if any(settings.get(key) != group[0].get(key) for settings in group)
        }
        for name, group in namesakes.items()
    }
    return [{k: v for k, v in run.settings.items() if k in varied[run.name]} for run in runs]


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dictionaries as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, name + ".") if isinstance(value, dict) else {name: value}
    return flat


def describe_setting(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def label_runs(runs: Sequence[Run]) -> list[str]:
    """A label of its own for each run: "naive", or "ewc (strength=100)" beside another "ewc"."""
    labels = []
    seen: Counter[str] = Counter()
    for run, settings in zip(runs, telling_settings(runs), strict=True):
        detail = ", ".join(
            f"{key.removeprefix(run.name + '.')}={describe_setting(value)}"
            for key, value in settings.items()
        )
        label = f"{run.name} ({detail})" if detail else run.name
        seen[label] += 1
        labels.append(label if seen[label] == 1 else f"{label} #{seen[label]}")
    return labels
