"""Named protocols of `launch.rl`. The rates by method were tuned on seeds from 100 up."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from cl_jax.rl.maze import LEVELS
from cl_jax.rl.ppo import PPO
from cl_jax.rl.schedule import Schedule
from cl_jax.rl.tasks import soup_names

METHODS = ("separate", "head_only", "naive", "random_column", "progressive")
DEFAULTS: dict[str, Any] = {
    "source": "",  # a game in place of the first; sweep it for a source-by-target matrix
    "learning_rate": 2e-3,
    "first_learning_rate": 0.0,  # Unless 0, all methods share it, and so have the same source.
    "gradient_norm": 0.5,
    **dataclasses.asdict(Schedule()),
    **{f"ppo.{name}": value for name, value in dataclasses.asdict(PPO()).items()},
    "model": "agent",  # or your own Flax module, as module:name
    "model.hidden": (64, 64),
    "model.channels": (),
    "model.kernels": (),
    "model.strides": (),
}


@dataclasses.dataclass(frozen=True)
class Preset:
    about: str
    games: tuple[str, ...]
    branching: bool
    settings: Mapping[str, Any]
    rates: Mapping[str, float] = dataclasses.field(default_factory=dict)  # by strategy
    strategies: tuple[str, ...] = METHODS
    seeds: int = 4


def _rates(*rates: float) -> dict[str, float]:
    """In the order of METHODS."""
    return dict(zip(METHODS, rates, strict=True))


_SOURCE = {"first_learning_rate": 2e-3}
PRESETS = {
    "catch_soup": Preset(
        "Catch, then its noisy, whitened, inverted and mirrored variants",
        soup_names("Catch-bsuite"),
        True,
        {**_SOURCE, "first_steps": 40_960, "steps": 20_480, "episodes": 256},
        _rates(16e-3, 32e-3, 2e-3, 8e-3, 4e-3),
        seeds=8,
    ),
    "breakout_soup": Preset(
        "MinAtar Breakout, then the same variants",
        soup_names("Breakout-MinAtar"),
        True,
        {
            **_SOURCE,
            "first_steps": 307_200,
            "steps": 51_200,
            "episodes": 32,
            "ppo.entropy_weight": 0.05,
        },
        _rates(9e-3, 9e-3, 3e-4, 9e-3, 9e-3),
    ),
    "minatar": Preset(
        "three MinAtar games in turn, with convolutional columns",
        ("Breakout-MinAtar:full", "Asterix-MinAtar:full", "SpaceInvaders-MinAtar:full"),
        False,
        {
            **_SOURCE,
            "steps": 102_400,
            "episodes": 32,
            "model.hidden": (64,),
            "model.channels": (16, 16),
            "model.kernels": (4, 2),
            "model.strides": (2, 1),
        },
        _rates(9e-3, 9e-3, 3e-3, 9e-3, 9e-3),
    ),
    "maze": Preset(
        "a first-person foraging maze, then five with other layouts and items",
        tuple(f"maze/{level}" for level in LEVELS),
        True,
        {**_SOURCE, "first_steps": 204_800, "steps": 51_200},
        _rates(9e-3, 9e-3, 3e-3, 9e-3, 3e-3),
    ),
    "atari": Preset(
        "three Atari games in turn; untuned, and days of work for a CPU",
        ("atari/pong", "atari/breakout", "atari/seaquest"),
        False,
        {
            "steps": 10_000_000,
            "environments": 8,
            "horizon": 128,
            "episodes": 10,
            "epochs": 4,
            "minibatches": 4,
            "ppo.clip": 0.1,
            "sensitivity": False,
            "learning_rate": 2.5e-4,
            "model.hidden": (256,),
            "model.channels": (12, 12, 12),
            "model.kernels": (8, 4, 3),
            "model.strides": (4, 2, 1),
        },
        strategies=("naive", "progressive"),
        seeds=2,
    ),
    "breakout": Preset(
        "PPO alone on MinAtar Breakout",
        ("Breakout-MinAtar",),
        False,
        {
            "steps": 499_712,
            "environments": 64,
            "horizon": 64,
            "epochs": 4,
            "minibatches": 8,
            "learning_rate": 5e-3,
        },
        strategies=("naive",),
    ),
}
