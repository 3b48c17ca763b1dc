"""What `launch.lab` does, once its flags are parsed."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from cl_jax import experiment
from cl_jax.data import streams
from cl_jax.errors import unknown
from cl_jax.report.results import Results
from cl_jax.strategies.base import Naive
from cl_jax.strategies.registry import STRATEGIES
from cl_jax.strategies.replay import Replay
from cl_jax.training.checkpoint import Checkpoints, named
from cl_jax.training.loop import Part
from cl_jax.training.optimizers import optimizer

from . import builders, choices, flags, lab_memory, lab_report, lab_tasks, output
from .choices import Choice
from .presets import DEFAULTS
from .settings import show
from .train_experiment import FOUNDATIONS, execute

PRESET, SEEDS = "two_tasks", 8
TASKS = {**{name: DEFAULTS[name] for name in builders.STREAM_SETTINGS}, "scenario": "domain"}
SETTINGS = {
    **{name: value for name, value in DEFAULTS.items() if name not in FOUNDATIONS},
    **builders.model_defaults("mlp"),
    **{"model.hidden": (16, 16), "model.activation": "tanh"},
    **{"optimizer": "sgd", "learning_rate": 0.1, "batch_size": (64,), "steps": 600},
    **{"evaluations": 20, "interference": True, "anchor.strength": 0.3, "ewc.strength": 10.0},
}
# A step on B has 64 rows, as it has without replay: 32 of B and 32 stored ones of A.
BY_STRATEGY = {
    name: {"batch_size": (64, 32), f"{name}.rows": 32, f"{name}.earlier_only": True}
    for name in ("replay", "replay_without_rare")
}
KINDS = {**STRATEGIES, "replay_without_rare": lab_tasks.ReplayWithoutRare}
LESSONS = ("naive", "joint", "replay", "replay_without_rare", "anchor", "ewc", "adapter")
STRENGTHS = {"anchor.strength": "0.01,0.1,0.3,0.5,1", "ewc.strength": "0.1,1,10"}
# Past those strengths EWC's penalty is too steep for SGD, and seeds diverge. Adam bounds each step.
ADAM = {"optimizer": "adam", "learning_rate": 0.01}
STRENGTHS_WITH_ADAM = "ewc.strength=1e3,1e4,3e4,1e5,1e6"
STEP_SIZES = "0.01,0.1,0.5,1"


def conduct() -> None:
    if flags.PRESET.value not in (None, PRESET):
        raise unknown("preset", flags.PRESET.value or "", [PRESET])
    if flags.LIST.value:
        listed = "\n".join(f"  {name}={show(value)}" for name, value in SETTINGS.items())
        strategies = choices.list_strategies(KINDS)
        print(f"Presets:\n  {PRESET}\n\n{strategies}\n\nOther settings:\n{listed}")
        return
    names, sets, seeds = flags.STRATEGY.value, flags.SET.value, flags.seeds(SEEDS)
    runs = _plan(LESSONS if names is None else names, sets, flags.SWEEP.value)
    whole = names is None and not flags.SWEEP.value
    if whole:
        # The strengths draw a trade-off. None is chosen, so there is no validation pass.
        free = [name for name in STRENGTHS if not any(text.startswith(name) for text in sets)]
        runs = _plan(LESSONS, sets, [f"{name}={STRENGTHS[name]}" for name in free])
        if not sets:
            stronger = _plan(["ewc"], [], [STRENGTHS_WITH_ADAM])
            runs += [
                Choice("ewc_adam", r.strategy, r.settings | ADAM, ADAM, False) for r in stronger
            ]
        runs = [run._replace(swept=False) for run in runs]
    described = {
        **{k: v for k, v in runs[0].settings.items() if k not in runs[0].own},
        **choices.source_digests(link for run in runs for link in run.strategy.links),
        "seeds": seeds,
        "runs": [{"name": run.name, **run.own, **run.strategy.settings()} for run in runs],
        "studies": whole,
    }

    def compute(folder: Path) -> Results:
        def watch(part: Part, stage: int) -> dict[str, np.ndarray]:
            first = part.members[0]
            if stage == 1 and isinstance(first.strategy, Naive) and first.seed == seeds[0]:
                weights = jax.tree.map(lambda a: a[0], part.lanes.fetch(part.state.variables))
                Checkpoints(folder / "after_task_a").save(named(weights), {"seed": first.seed})
            return lab_report.look(part)

        results = execute(lab_tasks.two_tasks(), TASKS, runs, seeds, folder, watch=watch)
        results.title = "The two-task forgetting lab"
        results.sections += lab_report.lessons(results)
        if whole:
            results.sections += [
                lab_report.step_sizes(_step_size_study(runs[0], seeds)),
                lab_report.contradiction(_contradiction()),
                dataclasses.replace(lab_memory.section(seeds), first=True),
            ]
        return results

    output.produce("lab", described, compute)


def _plan(names: Sequence[str], sets: Sequence[str], sweeps: Sequence[str]) -> list[Choice]:
    def posed(run: Choice) -> Choice:
        links = run.strategy.links
        told = any(link.modular or "domain" not in link.scenarios for link in links)
        own = {"scenario": "task"} if told else {}
        settings = {**run.settings, **TASKS, "model": "mlp", **own}
        return run._replace(settings=settings, own=run.own | own)

    chosen = choices.choose(names, SETTINGS, BY_STRATEGY, sets, sweeps, kinds=KINDS)
    return [posed(run) for run in chosen]


def _step_size_study(naive: Choice, seeds: Sequence[int]) -> Results:
    """Naive training at other learning rates."""
    points = [{"learning_rate": float(rate)} for rate in STEP_SIZES.split(",")]
    runs = [naive._replace(settings=naive.settings | point, own=point) for point in points]
    return execute(lab_tasks.two_tasks(), TASKS, runs, seeds)


def _contradiction() -> Results:
    def weight(part: Part, stage: int) -> dict[str, Any]:
        return {"w": part.lanes.fetch(part.state.variables["params"]["w"])}

    return experiment.run(
        streams.given(lab_tasks.contradiction(), "domain"),
        lab_tasks.OneWeight(),
        [Naive(), Replay(capacity=1, earlier_only=True)],
        optimizer("sgd", learning_rate=0.1),
        watch=weight,
        batch_size=1,
        steps=200,
    )
