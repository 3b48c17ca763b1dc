"""The lab's lessons, as sections of the report. Every figure in them is measured."""

import numpy as np

from cl_jax.analysis.statistics import correlation, interval
from cl_jax.report.results import Results, Run
from cl_jax.report.scores import format_interval
from cl_jax.report.sections import Bars, Block, Chart, Picture, Pictures, Section, Series, Table
from cl_jax.training.loop import Part

from . import lab_tasks
from .lab_tasks import COMMON_A, HEIGHT, RARE_A, B

EXTENT = (COMMON_A[0] - 0.2, B[1] + 0.2, -HEIGHT - 0.2, HEIGHT + 0.2)
COLUMNS, ROWS, CASES = 64, 44, 512
BORDER = (RARE_A[1] + B[0]) / 2
MOST_PICTURES = 8
STAGES = ("before training", "after A", "after B")
MIXED_STAGES = ("before training", "halfway", "at the end")
PENALTIES = {"anchor": "anchor.strength", "ewc": "ewc.strength", "ewc_adam": "ewc.strength"}


def look(part: Part) -> dict[str, np.ndarray]:
    """The probability of class 1 over the plane, and the accuracy on fresh cases of A."""
    axes = np.linspace(*EXTENT[:2], COLUMNS), np.linspace(*EXTENT[2:], ROWS)
    grid = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2).astype(np.float32)
    logits = np.where(grid[:, :1] < BORDER, part.predict(grid, 0), part.predict(grid, 1))
    chance = (1 + np.tanh((logits[..., 1] - logits[..., 0]) / 2)) / 2
    found = {"plane": chance.reshape(-1, ROWS, COLUMNS).astype(np.float16)}
    for name, across in {"common": COMMON_A, "rare": RARE_A}.items():
        x, y = lab_tasks.points(CASES, across, seed=20)
        found[name] = (part.predict(x, 0).argmax(-1) == y).mean(1)
    return found


def lessons(results: Results) -> list[Section]:
    """Takes what `look` saw out of the runs. A lesson appears if its runs were made."""
    planes = {}
    for label, run in results.labelled_runs:
        seen = run.extras.pop("watched")
        planes[label] = seen["plane"][0]
        run.extras["cases_of_a"] = {name: seen[name] for name in ("common", "rare")}
    finished = {label: run for label, run in results.labelled_runs if run.finished}
    made = (
        _forgetting(finished, planes),
        _replay(finished, planes),
        _penalties(finished, planes),
        _adapters(finished, planes),
        _other_runs(finished, planes),
    )
    return [section for section in made if section]


def _score(run: Run, task: int, stage: int = 2) -> str:
    return f"{100 * run.over_seeds(run.matrix)[:, stage, task].mean():.1f}%"


def _boundaries(planes: dict[str, np.ndarray], labels: list[str]) -> Pictures:
    """Takes these runs' pictures out of `planes`."""
    data = lab_tasks.two_tasks()
    dots = {"points": data.x_test[::16], "classes": data.y_test[::16], "extent": EXTENT}
    pictures = [
        Picture.of_probability(np.nan_to_num(plane, nan=0.5), title, **dots)
        for label in labels
        for plane, title in zip(
            planes.pop(label), MIXED_STAGES if label == "joint" else STAGES, strict=True
        )
    ]
    caption = "The first seed's answers over the plane. Dots are held-out points, by true class."
    return Pictures(pictures, 3, labels, title="Decision boundaries", caption=caption)


def _curves(runs: dict[str, Run], labels: list[str]) -> list[Block]:
    return [
        Chart(
            [
                Series.over_seeds(
                    task, curve["steps"], 100 * run.over_seeds(curve["score"])[..., at]
                )
                for at, task in enumerate("AB")
            ],
            "step",
            "accuracy (%)",
            y_range=(0, 100),
            marks=[] if run.name == "joint" else [(run.extras["stage_steps"][0], "B begins")],
            title=label,
        )
        for label in labels
        if (curve := (run := runs[label]).extras.get("curve"))
    ]


def _forgetting(runs: dict[str, Run], planes: dict[str, np.ndarray]) -> Section | None:
    if not (naive := runs.get("naive")):
        return None
    text = (
        "Task A labels points on the left by whether y is positive. Task B labels points on the "
        "right by whether y is negative. One small network trains on A, and then on B alone.\n\n"
        f"A reaches {_score(naive, 0, 1)}. Then B rises to {_score(naive, 1)}, and A ends at "
        f"{_score(naive, 0)}. Nothing in B's loss asks the network to leave the left side alone."
    )
    if joint := runs.get("joint"):
        text += (
            f" Trained on both tasks shuffled together, the same network ends with A at "
            f"{_score(joint, 0)} and B at {_score(joint, 1)}. So capacity is not the cause."
        )
    labels: list[str] = [label for label in ("naive", "joint") if label in runs]
    blocks = [*_curves(runs, labels), _boundaries(planes, labels)]
    return Section("Learning B erases A", text, blocks, first=True)


def _replay(runs: dict[str, Run], planes: dict[str, np.ndarray]) -> Section | None:
    if not (replay := runs.get("replay")):
        return None
    exposure = [
        f"{run.extras['examples_seen'][1]:,.0f}" for run in (replay, runs.get("naive")) if run
    ]
    text = (
        f"Replay fills part of each step with stored examples of A. A ends at {_score(replay, 0)} "
        f"and B at {_score(replay, 1)}. The price is less exposure to B: {exposure[0]} examples"
        + (f", where naive training sees {exposure[1]}." if exposure[1:] else ".")
    )
    labels: list[str] = [label for label in ("replay", "replay_without_rare") if label in runs]
    cases = {
        name: np.array([interval(100 * _final(runs[label], name)) for label in labels])
        for name in ("common", "rare")
    }
    if labels[1:]:
        (_, common), (kept, rare) = cases["common"][:, 0], cases["rare"][:, 0]
        text += (
            f"\n\n{lab_tasks.RARE_SHARE:.0%} of A's points lie apart, near the middle. "
            f"With them in the buffer they end at {kept:.1f}%. With a buffer that omits them they "
            f"end at {rare:.1f}%, and the common cases at {common:.1f}%. The score on all of A, "
            f"{_score(runs[labels[1]], 0)}, hardly shows it. Replay protects what the buffer holds."
        )
    bars = Bars(
        labels,
        {f"{name} cases": rows[:, 0] for name, rows in cases.items()},
        {f"{name} cases": rows[:, 1] for name, rows in cases.items()},
        "accuracy (%)",
        title="A, after B",
    )
    blocks = [*_curves(runs, labels[:1]), bars, _boundaries(planes, labels)]
    return Section("Replay keeps what it stores", text, blocks, first=True)


def _final(run: Run, cases: str) -> np.ndarray:
    return run.over_seeds(run.extras["cases_of_a"][cases])[:, -1]


def _penalties(runs: dict[str, Run], planes: dict[str, np.ndarray]) -> Section | None:
    series, balanced, findings = [], [], []
    for name, setting in PENALTIES.items():
        if not (own := {label: run for label, run in runs.items() if run.name == name}):
            continue
        ends = {label: 100 * run.over_seeds(run.matrix)[:, -1] for label, run in own.items()}
        a, b = (np.array([interval(end[:, task]) for end in ends.values()]) for task in (0, 1))
        strengths = [f"{run.settings[setting]:g}" for run in own.values()]
        series.append(Series(name, b[:, 0], a[:, 0], a[:, 1], b[:, 1], strengths, "line+points"))
        balanced.append(best := max(ends, key=lambda label: ends[label].mean(0).min()))
        findings.append(
            f"{best} ends with A at {_score(own[best], 0)} and B at {_score(own[best], 1)}"
        )
    if not series:
        return None
    text = (
        "A penalty stores no examples. It holds the weights near their values after A: all alike "
        "(anchor), or each by its Fisher information (EWC). Too weak, and A is lost; too strong, "
        f"and B is not learned.\n\nAt the most even points of these curves, {'; '.join(findings)}. "
        "A penalty knows only the old weights. It does not know that A lives on the left, which is "
        "the one fact that would let both tasks be kept."
    )
    if any(run.name == "ewc_adam" for run in runs.values()):
        text += (
            "\n\nSGD diverges once learning rate × strength × Fisher passes 2, so the stronger "
            "EWC runs, ewc_adam, use Adam."
        )
    chart = Chart(
        series,
        "B, new: accuracy (%)",
        "A, old: accuracy (%)",
        x_range=(0, 100),
        y_range=(0, 100),
        title="Old against new, by strength",
        caption="The top right corner keeps both.",
    )
    blocks = [chart, _boundaries(planes, balanced)]
    return Section("Penalties trade one task for the other", text, blocks, first=True)


def _adapters(runs: dict[str, Run], planes: dict[str, np.ndarray]) -> Section | None:
    if not (run := runs.get("adapter")):
        return None
    matrix = run.over_seeds(run.matrix)
    change = 100 * np.abs(matrix[:, 2, 0] - matrix[:, 1, 0]).max()
    text = (
        "The network is frozen after A, and B gets small adapters and a head of its own. The "
        f"largest change of A's score, in any seed, is {change:g} points, and B reaches "
        f"{_score(run, 1)}. The price: {run.parameters:,} parameters in all, and the model must "
        "be told the task. The pictures give it A on the left and B on the right."
    )
    blocks = [*_curves(runs, ["adapter"]), _boundaries(planes, ["adapter"])]
    return Section("Adapters leave A untouched", text, blocks, first=True)


def _other_runs(runs: dict[str, Run], planes: dict[str, np.ndarray]) -> Section | None:
    labels = [k for k in planes if k in runs and runs[k].name not in PENALTIES]
    if not labels:
        return None
    return Section("Other runs", blocks=[_boundaries(planes, labels[:MOST_PICTURES])], first=True)


def step_sizes(results: Results) -> Section:
    rows, charts = [], []
    for run in results.runs:
        if not (measured := run.extras.get("interference")) or not run.finished:
            continue
        predicted, curved, actual = (
            run.over_seeds(measured[name]) for name in ("predicted", "second_order", "actual")
        )
        rate, guesses = run.settings["learning_rate"], (predicted, predicted + curved)
        errors = (100 * np.abs(guess - actual).sum(1) / np.abs(actual).sum(1) for guess in guesses)
        fits = [f"{correlation(guess, actual):.4f}" for guess in guesses]
        rows.append([rate, *fits, *(format_interval(interval(error), 1, 1) for error in errors)])
        dots = Series("", predicted[:, :100].ravel(), actual[:, :100].ravel(), style="points")
        axes = "predicted change of A's loss", "actual change"
        charts.append(Chart([dots], *axes, diagonal=True, title=f"learning rate {rate:g}"))
    text = (
        "A step Δθ on B changes A's loss by about ∇L_A · Δθ. That is a first-order prediction: it "
        "holds for small steps, and parts from the actual change as the step grows and the "
        "curvature, ½ Δθᵀ H Δθ, matters. The pictures show naive training's first 100 steps on B."
    )
    columns = ["learning rate", "correlation", "with second order", "error (%)", "with it (%)"]
    table = Table(columns, rows, caption="The error is Σ|predicted − actual| over Σ|actual|.")
    return Section("Forgetting can be predicted, step by step", text, [table, *charts], first=True)


def contradiction(results: Results) -> Section:
    moments = {
        "after the old task": ("naive", 1),
        "at the start": ("naive", 0),
        "after the new task alone": ("naive", 2),
        "after the new task, with equal replay": ("replay", 2),
    }
    rows = []
    for moment, (name, stage) in moments.items():
        losses, w = results[name].matrix[0, stage], results[name].extras["watched"]["w"][0, stage]
        rows.append(
            [moment, *(round(float(value), 3) + 0.0 for value in (w, *losses, losses.mean()))]
        )
    text = (
        "One weight, with the old loss (w − 2)² and the new loss (w + 2)², trained by the same "
        "engine. No w serves both, and no method can find one. Replay finds the best compromise. "
        "Only more capacity, with a cue that tells the tasks apart, could do better."
    )
    table = Table(["", "w", "old loss", "new loss", "mean loss"], rows)
    return Section("Some tasks contradict each other", text, [table], first=True)
