"""Named protocols of `launch.train`, each with every method's published settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

DEFAULTS: dict[str, Any] = {
    "dataset": "glyphs",
    "stream": "split",  # or permuted, rotated
    "tasks": 0,  # 0 takes the data's own tasks, or else up to 5
    "scenario": "class",
    "shuffle": False,  # whether each seed has its own class order
    "padding": 0,
    "augment": False,  # whether every strategy is chained with `augment`
    "model": "mlp",
    "optimizer": "adam",
    "learning_rate": 1e-3,
    "momentum": 0.0,  # of sgd
    "weight_decay": 0.0,  # of adamw
    "batch_size": 32,
    "epochs": 0,
    "steps": 0,
    "reset_optimizer": False,
    "evaluations": 0,
    "interference": False,
    "precision": "float32",
    "sensitivity": True,  # whether to find which columns a progressive network's last task uses
}


@dataclasses.dataclass(frozen=True)
class Preset:
    source: str
    expected: str  # the source's scores
    time: str  # ours, roughly, for one seed on one core
    settings: Mapping[str, Any]
    by_strategy: Mapping[str, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    strategies: tuple[str, ...] = ("naive", "replay")
    seeds: int = 4


def _three_scenarios(scenario: str, expected: str, **strengths: float) -> Preset:
    """The strengths of anchor and mas are from Hsu et al. 2018. online_ewc has that of ewc."""
    settings = {
        **{"dataset": "mnist", "tasks": 5, "scenario": scenario, "shuffle": True},
        **{"model.hidden": (400, 400), "model.initializer": "fan_in"},
        **{"batch_size": 128, "steps": 2000},
        **{f"{name}.strength": strength for name, strength in strengths.items()},
        **{"online_ewc.strength": strengths["ewc"], "separate.width": 100, "xdg.gated": 0.9},
        **{"replay.buffer": "balanced", "replay.capacity": 1000, "replay.per_class": 100},
        **{"replay.weighting": "by_task", "agem.capacity": 1000, "agem.per_class": 100},
        # The authors' code weighs LwF's two losses equally in the class scenario.
        "lwf.weighting": "fixed" if scenario == "class" else "by_task",
    }
    return Preset("van de Ven, Tuytelaars and Tolias 2022", expected, "20 to 40 s", settings)


def _dark_experience(
    expected: str,
    time: str,
    settings: dict[str, Any],
    rates: dict[str, float],
    seeds: int = 10,
    chains: Mapping[str, Mapping[str, Any]] | None = None,
) -> Preset:
    """The settings for a buffer of 500 in the authors' code, Mammoth.

    Its online EWC has no factor 1/2, so that strength is doubled here.
    """
    shared = {"dataset": "mnist", "optimizer": "sgd", "epochs": 1, "icarl.capacity": 500}
    by_strategy = {name: {"learning_rate": rate} for name, rate in rates.items()} | dict(
        chains or {}
    )
    return Preset(
        "Buzzega et al. 2020", expected, time, shared | settings, by_strategy, seeds=seeds
    )


_TWENTY_DOMAINS = {
    **{"tasks": 20, "scenario": "domain", "batch_size": 128, "learning_rate": 0.2},
    **{"online_ewc.strength": 1.4, "si.damping": 1.0},
}
_CIFAR = {
    **{"model": "resnet18", "batch_size": 32, "epochs": 50, "learning_rate": 0.1},
    **{"augment": True, "augment.shift": 4, "augment.flip": True, "augment.probability": 1.0},
    **{"online_ewc.strength": 20.0, "si.strength": 0.5, "si.damping": 1.0},
    **{"der.alpha": 0.3, "derpp.alpha": 0.2, "derpp.beta": 0.5},
    **{f"{name}.examples": 1000 for name in ("ewc", "online_ewc", "mas")},
}
_CIFAR_RATES = dict.fromkeys(("online_ewc", "si", "agem", "der", "derpp", "progressive"), 0.03)
_NOT_RUN = "unknown: it has not been run on its real data, and needs a GPU"

PRESETS = {
    "glyphs": Preset(
        "made-up letters, which need no download",
        "naive 20%, replay 98%",
        "a second",
        {},
        strategies=("naive", "ewc", "replay", "joint"),
    ),
    "three_scenarios_task": _three_scenarios(
        "task", "naive 84.3%, ewc 99.1%, lwf 99.6%", ewc=1e5, si=10.0, anchor=0.01, mas=1.0
    ),
    "three_scenarios_domain": _three_scenarios(
        "domain", "naive 60.1%, ewc 63.0%, replay 93.8%", ewc=1e10, si=5e4, anchor=0.5, mas=1e4
    ),
    "three_scenarios_class": _three_scenarios(
        "class", "naive 19.9%, ewc 20.6%, replay 88.8%", ewc=1e9, si=5e3, anchor=100.0, mas=1.0
    ),
    "permuted_domain": Preset(
        "van de Ven and Tolias 2019",
        "naive 78.5%, ewc 94.3%, si 95.3%",
        "8 minutes",
        {
            **{"dataset": "mnist", "stream": "permuted", "padding": 2, "tasks": 10},
            **{"scenario": "domain", "model.hidden": (1000, 1000), "model.initializer": "fan_in"},
            **{"batch_size": 128, "steps": 5000, "learning_rate": 1e-4},
            **{"ewc.strength": 500.0, "online_ewc.strength": 500.0, "si.strength": 5.0},
        },
        strategies=("ewc", "si"),
        seeds=2,
    ),
    "online_split": _dark_experience(
        "naive 19.6%, replay 86.1%, derpp 91.0%",
        "under a second",
        {
            **{"tasks": 5, "batch_size": 10, "learning_rate": 0.03},
            **{"online_ewc.strength": 180.0, "si.strength": 1.0, "si.damping": 0.9},
            **{"agem.rows": 128, "der.rows": 128, "der.alpha": 1.0, "derpp.alpha": 1.0},
        },
        dict.fromkeys(("replay", "agem", "si", "icarl", "progressive"), 0.1),
        chains={  # Ours, chosen on validation data.
            "derpp+augment+slow_weights": {
                **{"learning_rate": 0.12, "augment.probability": 1.0},
                **{"derpp.rows": 32, "derpp.alpha": 0.6, "derpp.beta": 1.0},
            }
        },
    ),
    "online_permuted": _dark_experience(
        "naive 40.7%, replay 80.6%, derpp 88.2%",
        "15 s",
        {
            **{"stream": "permuted", **_TWENTY_DOMAINS},
            **{"si.strength": 0.5, "der.alpha": 1.0, "derpp.alpha": 1.0},
        },
        dict.fromkeys(("online_ewc", "si", "agem"), 0.1),
    ),
    "online_rotated": _dark_experience(
        "naive 67.7%, replay 88.9%, derpp 92.8%",
        "15 s",
        {"stream": "rotated", **_TWENTY_DOMAINS, "si.strength": 1.0, "derpp.beta": 1.0},
        {"online_ewc": 0.1, "si": 0.1, "agem": 0.3},
    ),
    "split_cifar10": _dark_experience(
        "naive 19.6%, replay 57.7%, derpp 72.7%",
        _NOT_RUN,
        {"dataset": "cifar10", "tasks": 5, **_CIFAR},
        _CIFAR_RATES,
        seeds=3,
    ),
    "split_cifar100": _dark_experience(
        "split_cifar10's settings on ten tasks. With a falling learning rate, Boschini et al. 2022 "
        "give derpp 38.3%",
        _NOT_RUN,
        {"dataset": "cifar100", "tasks": 10, **_CIFAR},
        _CIFAR_RATES,
        seeds=3,
    ),
}
