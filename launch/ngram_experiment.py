"""From the n-gram script's flags to its runs, with checkpoints."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import n_gram
from cl_jax.data import download
from cl_jax.digest import digest
from cl_jax.errors import UserError, unknown
from cl_jax.report.results import Results
from cl_jax.training.checkpoint import Checkpoints
from n_gram import POLICIES, Config, Outcome, Task, studies
from n_gram.experiment import State, is_finished
from n_gram.presets import BOOKS, PRESETS, Preset

from . import command, flags, ngram_report, output, settings

STUDIES = ("ablation", "capacity")


@contextlib.contextmanager
def as_user_errors() -> Iterator[None]:
    try:
        yield
    except n_gram.NGramError as error:
        raise UserError(str(error)) from error


def choose_preset(name: str | None, texts: Sequence[str] | None, encoding: str | None) -> Preset:
    if texts is None:
        if encoding:
            raise UserError("--encoding says how to read --texts, which is not given.")
        return PRESETS[_known("preset", [name or "python"], PRESETS)[0]]
    if name:
        raise UserError("--preset names its own texts. Give either it or --texts.")
    files = [Path(text).name for text in texts]
    repeats = Counter(files)
    names = [f"{file} ({n})" if repeats[file] > 1 else file for n, file in enumerate(files, 1)]

    def tasks(_: Any) -> list[Task]:
        pairs = zip(names, texts, strict=True)
        return [Task(name, n_gram.read_text(text, encoding or "utf-8")) for name, text in pairs]

    return Preset(", then ".join(names), tasks, {}, seeds=1)


def listing(preset: Preset) -> str:
    lines = ["Presets:", *(f"  {name:9} {one.summary}" for name, one in PRESETS.items())]
    lines += ["", f"Policies: {', '.join(POLICIES)}", "", "Settings:"]
    lines += [f"  {name}={settings.show(value)}" for name, value in _defaults(preset).items()]
    return "\n".join(lines)


def conduct(preset: Preset, wanted: Sequence[str] | None, validation: bool) -> None:
    """Runs the preset as the shared flags change it, and saves and prints its results."""
    if flags.DISTRIBUTED.value or flags.COORDINATOR.value:
        raise UserError(
            "The n-gram learner runs in one process. Give each host its own --first_seed and "
            "--out, and merge the results with cl-report."
        )
    command.start_jax()
    policies = _known("policy", flags.STRATEGY.value or preset.policies, POLICIES)
    if wanted is None:
        wanted = () if flags.STRATEGY.value or flags.SWEEP.value else preset.studies
    wanted = _known("study", wanted, STUDIES)
    points = _points(_defaults(preset), policies)
    runs = list(
        dict.fromkeys((name, _config(name, point)) for name in policies for point in points)
    )
    ablations, capacities = {}, list(runs)
    if "ablation" in wanted:
        ablations = studies.ablations(_config("dual", points[0]), _config("dual_full", points[0]))
    if "capacity" in wanted:
        for name in [name for name in ("flat", "dual") if name in policies] or policies[:1]:
            capacities += [(name, one) for one in studies.capacities(_config(name, points[0]))]
    configs = list(dict.fromkeys([*(config for _, config in capacities), *ablations.values()]))
    tasks, seeds = preset.tasks(_find_book), flags.seeds(preset.seeds)

    @as_user_errors()
    def compute(folder: Path) -> Results:
        found = _run(tasks, configs, seeds, validation, Checkpoints(folder / "checkpoints"))
        outcomes = dict(zip(configs, found, strict=True))
        return ngram_report.results(
            f"N-gram memory{' on validation text' * validation}: {preset.summary}",
            [task.name for task in tasks],
            seeds,
            runs=[(name, outcomes[config]) for name, config in runs],
            capacities=[(name, outcomes[config]) for name, config in dict.fromkeys(capacities)],
            ablations={label: outcomes[config] for label, config in ablations.items()},
        )

    experiment = {
        "texts": [task.name for task in tasks],
        "data": [digest(task.text.encode(), repr(task.window).encode()) for task in tasks],
        "policies": policies,
        "settings": digest(repr(configs).encode()),
        "seeds": seeds,
        "studies": wanted,
        "validation": validation,
    }
    print(f"\n{ngram_report.totals_text(output.produce('ngram', experiment, compute))}")


def _known(kind: str, names: Sequence[str], known: Collection[str]) -> list[str]:
    """The names without repeats, if all are known."""
    for name in names:
        if name not in known:
            raise unknown(kind, name, known)
    return list(dict.fromkeys(names))


def _defaults(preset: Preset) -> dict[str, Any]:
    """Settings of the table by their own name, and of each policy as policy.name."""
    table = asdict(n_gram.configure(**preset.settings))
    del table["policy"]
    by_policy = ((name, asdict(policy).items()) for name, policy in POLICIES.items())
    return table | {f"{name}.{key}": value for name, items in by_policy for key, value in items}


def _points(defaults: dict[str, Any], policies: Sequence[str]) -> list[dict[str, Any]]:
    """All settings at each point of --sweep."""
    fixed, axes = settings.parse_settings_and_sweeps(flags.SET.value, flags.SWEEP.value, defaults)
    for name in fixed | axes:
        if (policy := name.rpartition(".")[0]) and policy not in policies:
            raise UserError(f"{name} would change nothing, since --strategy leaves out {policy}.")
    return [defaults | fixed | point for point in settings.grid(axes)]


def _config(policy: str, point: Mapping[str, Any]) -> Config:
    own = {name.removeprefix(f"{policy}."): value for name, value in point.items()}
    return n_gram.configure(policy, **{name: v for name, v in own.items() if "." not in name})


def _find_book(book: str) -> Path:
    name, number = BOOKS[book]
    remote = download.Remote(name, f"https://www.gutenberg.org/cache/epub/{number}/pg{number}.txt")
    return download.fetch([remote], download.folder("text", flags.DATA_DIR.value))[0]


def _run(
    tasks: Sequence[Task],
    configs: Sequence[Config],
    seeds: Sequence[int],
    validation: bool,
    checkpoints: Checkpoints,
) -> list[Outcome]:
    saved = _restore(checkpoints)
    with tqdm(total=1, bar_format="{l_bar}{bar}| {remaining}", disable=None, leave=False) as bar:

        def watch(state: State, fraction: float) -> None:
            bar.update(fraction - bar.n)
            changed = any(arrays is not saved.get(trial) for trial, arrays in state.items())
            if changed and checkpoints.due(boundary=True):
                _save(checkpoints, state)
                saved.update(state)

        return n_gram.run(tasks, configs, seeds, validation=validation, resume=saved, watch=watch)


def _save(checkpoints: Checkpoints, state: State) -> None:
    """Finished trials go in the record, and the others in the arrays."""
    arrays: dict[str, np.ndarray] = {}
    finished = {}
    for trial, own in state.items():
        if is_finished(own):
            finished[trial] = {name: array.tolist() for name, array in own.items()}
        else:
            arrays |= {f"{trial}/{name}": array for name, array in own.items()}
    checkpoints.save(arrays, finished)


def _restore(checkpoints: Checkpoints) -> State:
    arrays, finished = checkpoints.restore() or ({}, {})
    state = {
        trial: {name: np.array(values) for name, values in own.items()}
        for trial, own in finished.items()
    }
    for path, array in arrays.items():
        trial, name = path.split("/")
        state.setdefault(trial, {})[name] = array
    return state
