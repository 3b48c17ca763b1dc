"""Saved learners on the command line: those that `launch.train` leaves, and how to find one."""

import argparse
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from . import data_flags

if TYPE_CHECKING:
    from cl_jax.learner import Learner
    from cl_jax.training.loop import Part

# Takes a finished part, and where each of its variants stands among the command's runs.
Keep = Callable[["Part", Sequence[int]], None]
FOLDER = "learners"
MOST_RUNS = 100  # Of a larger sweep, only the first are kept.


def keeper(folder: Path, seed: int, reading: Mapping[str, Any] | None) -> Keep:
    """Saves one seed of each run, under the run's position.

    `reading` holds the options with which a user's own data was read, and is None for other data.
    """
    import jax

    from cl_jax.learner import Learner

    def keep(part: "Part", positions: Sequence[int]) -> None:
        members = enumerate(part.members)
        lanes = {positions[m.variant]: lane for lane, m in members if m.seed == seed}
        for position, lane in lanes.items():
            if position < MOST_RUNS:
                learner = Learner.from_part(part, lane, reading is not None, reading)
                if jax.process_index() == 0:
                    learner.save(folder / FOLDER / str(position))

    return keep


def load(folder: Path, run: str | None, model: str | None, strategy: str | None) -> "Learner":
    """The learner in `folder`, or that of one of its runs. Only the two names import code."""
    from cl_jax.errors import UserError
    from cl_jax.learner import Learner
    from cl_jax.report.results import Results

    from .builders import plain_model
    from .choices import named_strategy

    if (folder / "results.json").exists():
        results = Results.load(folder)
        if run is None and len(names := {one.name for one in results.runs}) > 1:
            raise UserError(f"Choose a run with --run: {'; '.join(results.labels)}.")
        saved = folder / FOLDER / str(results.runs.index(results[run or names.pop()]))
        if not saved.exists():
            raise UserError(
                f"{folder} holds no model for this run. cl-train keeps those of its first "
                f"{MOST_RUNS} runs, unless its inputs are permuted, rotated or padded."
            )
        folder = saved
    elif (folder / "experiment.json").exists():
        raise UserError(f"The experiment in {folder} is not finished. Repeat its command first.")
    elif run is not None:
        raise UserError(f"--run chooses among the runs of cl-train, and {folder} holds none.")
    own = plain_model(model) if model else None, named_strategy(strategy) if strategy else None
    return Learner.load(folder, *own)


def add_reading_flags(parser: argparse.ArgumentParser, only: Collection[str] = ()) -> list[str]:
    """Gives the parser those of `data_flags`, apart from --data, and lists their names."""
    defined = [flags.FLAGS[holder.name] for holder in data_flags.READING]
    chosen = [flag for flag in defined if not only or flag.name in only]
    for flag in chosen:
        bare: Any = {"nargs": "?", "const": True} if flag.boolean else {}
        parser.add_argument(f"--{flag.name}", type=flag.parser.parse, help=flag.help, **bare)
    return [flag.name for flag in chosen]


def given(options: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(options, name)) is not None}
