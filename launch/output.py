"""The --out folder: it belongs to one experiment, and to one process at a time."""

import contextlib
import json
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from cl_jax.digest import digest
from cl_jax.errors import UserError
from cl_jax.report.results import Results
from cl_jax.storage import plain, write_atomically

from . import flags

FORMAT = 1
CLAIM, LOCK = "experiment.json", ".lock"


def produce(script: str, experiment: dict[str, Any], compute: Callable[[Path], Results]) -> Results:
    """Runs `compute(folder)`, unless its results are there already; saves and prints them.

    `experiment` is all that decides the results, with a digest of the user's data. `compute`
    keeps its checkpoints in folder/checkpoints, which goes once the results are safe.
    """
    from cl_jax.training.checkpoint import Checkpoints
    from cl_jax.training.lanes import agreed

    experiment = plain({"script": script, **experiment})
    text = json.dumps(experiment, sort_keys=True).encode()
    folder = Path(flags.OUT.value or f"runs/{script}-{digest(text)[:8]}")
    writes = jax.process_index() == 0
    with claim(folder, experiment) if writes else contextlib.nullcontext():
        if agreed((folder / "results.json").exists()):
            results = Results.load(folder)
        else:
            results = compute(folder)
            command = shlex.join([f"cl-{script}", *sys.argv[1:]])
            results.config = {**experiment, **results.config, "command": command}
        if writes:
            results.save(folder)
            Checkpoints(folder / "checkpoints").clear()
            print(f"{results}\n\nReport: {folder / 'report.html'}")
    return results


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(timeout=0)
    except filelock.Timeout:
        raise UserError(f"Another process is writing to {folder}.") from None
    with lock:
        yield


@contextlib.contextmanager
def claim(folder: Path, experiment: dict[str, Any]) -> Iterator[None]:
    record = folder / CLAIM
    with locked(folder):
        if record.exists():
            _check_same(record, experiment)
        elif any(
            (folder / name).exists() for name in ("results.json", "report.html", "checkpoints")
        ):
            raise UserError(f"{folder} holds other results. Choose another --out.")
        else:
            content = json.dumps({"format": FORMAT, "experiment": experiment}, indent=1)
            write_atomically(record, content.encode())
        try:
            yield
        except UserError:
            # A command that was refused before it saved anything leaves the folder free.
            if {path.name for path in folder.iterdir()} <= {CLAIM, LOCK}:
                record.unlink()
            raise


def _check_same(record: Path, experiment: dict[str, Any]) -> None:
    try:
        stored = json.loads(record.read_bytes())
        newer, before = stored["format"] > FORMAT, dict(stored["experiment"])
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{record} is damaged: {error}") from error
    if newer:
        raise UserError(f"{record} was written by a newer cl-jax. Upgrade cl-jax.")
    if differing := [
        key for key in {**before, **experiment} if before.get(key) != experiment.get(key)
    ]:
        raise UserError(
            f"{record.parent} holds another experiment, which differs in: {', '.join(differing)}. "
            "Choose another --out, or repeat that command to resume it."
        )
