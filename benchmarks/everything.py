"""Times the whole product, cold and warm, through the command line and Python, with peak memory.

    python -m benchmarks.everything --data_dir=DIR [--peer=AVALANCHE_ENV/bin/python] [--only=CASE]

Cold has an empty compile cache. On the command line, warm is a new process with the cache that
cold left; in Python, a second call. With --peer, it goes on to the tables of `benchmarks.versus`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from benchmarks.processes import launched, timed
from benchmarks.versus import WORK

COLUMNS = (
    *("cold", "compile", "train", "evaluate", "warm", "programs compiled, cold / warm", "peak MiB"),
    *("Python: load", "cold", "warm", "save"),
)
OTHERS = "other commands"
SCRIPTS = ("train", "lab", "ngram", "rl", "learn", "predict", "report")


def clocked(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def from_python(work: workloads.Work, scratch: Path) -> None:
    """Runs in a process of its own, and prints the seconds to load, run twice, and save."""
    run, load = clocked(work.python)
    (_, cold), (result, warm) = clocked(run), clocked(run)
    print(json.dumps([load, cold, warm, clocked(lambda: result.save(scratch / "saved"))[1]]))


def row(name: str, data_dir: Path, scratch: Path) -> str:
    work, cache = workloads.cases(data_dir, scratch)[name], scratch / "cache"
    own = [f"--data_dir={data_dir}", f"--only={name}", f"--scratch={scratch}"]
    helper = [sys.executable, "-m", __spec__.name, *own]
    if work.write_inputs:  # Not in this process, since its children inherit its peak memory.
        timed([*helper, "--write"])
    cold, runs = launched(work.script, work.flags, cache)
    programs = len(list(cache.iterdir()))
    warm, _ = launched(work.script, work.flags, cache)
    accounts = ("compile", "train", "evaluate")
    spent = [sum(run["seconds"].get(account, 0) for run in runs) for account in accounts]
    cells = [f"{seconds:.1f}" for seconds in (cold.seconds, *spent, warm.seconds)]
    cells += [f"{programs} / {len(list(cache.iterdir())) - programs}"]
    cells += [f"{cold.peak_bytes / 2**20:,.0f}"]
    if work.python:
        cells += [f"{seconds:.1f}" for seconds in json.loads(timed(helper).output)]
    return f"| {name} | {' | '.join(cells)} |" + " |" * (len(COLUMNS) - len(cells))


def other_commands(scratch: Path) -> None:
    """Those that write no results.json, each on what the one before it left."""
    data, trained, learner = scratch / "data.npz", scratch / "trained", scratch / "learner"
    workloads.write_examples(data, 60_000, 784)
    np.save(inputs := scratch / "inputs.npy", np.load(data)["x_train"])
    quick = [f"--data={data}", "--set=steps=10", "--seeds=26", f"--out={trained}"]
    timed([sys.executable, "-m", "launch.train", *quick])
    rows = {
        "`cl-report` of 4 runs × 26 seeds, with CSV, LaTeX and PDF": ["report", trained],
        "`cl-learn`, 60,000 images": ["learn", f"--data={data}", f"--out={learner}"],
        "`cl-predict`, the same": ["predict", learner, f"--data={inputs}"],
    }
    print("\n| command | cold, s |\n|---|---:|")
    for name, (script, *flags) in rows.items():
        finished = timed([sys.executable, "-m", f"launch.{script}", *flags])
        print(f"| {name} | {finished.seconds:.1f} |")
    for flag in ("--help", "--mistyped"):
        commands = ([sys.executable, "-m", f"launch.{script}", flag] for script in SCRIPTS)
        slowest = max(
            clocked(partial(subprocess.run, one, capture_output=True))[1] for one in commands
        )
        print(f"| `{flag}`, the slowest of all commands | {slowest:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True, type=Path)
    parser.add_argument("--peer", help="a Python that has avalanche-lib")
    parser.add_argument("--only", action="append", help=f"a row, or {OTHERS!r}; repeatable")
    parser.add_argument("--scratch", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--write", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cases = workloads.cases(options.data_dir, options.scratch or Path())
    if unknown := set(options.only or ()) - {*cases, OTHERS}:
        parser.error(f"no case is called {min(unknown)!r}. There are: {'; '.join(cases)}")
    if options.scratch:
        work = cases[options.only[0]]
        if options.write:
            work.write_inputs()
        else:
            from_python(work, options.scratch)
        return
    print(f"| case | {' | '.join(COLUMNS)} |\n|---|{'---:|' * len(COLUMNS)}")
    for name in options.only or [*cases, OTHERS]:
        with tempfile.TemporaryDirectory() as scratch:
            if name == OTHERS:
                other_commands(Path(scratch))
            else:
                print(row(name, options.data_dir, Path(scratch)), flush=True)
    for name in WORK if options.peer else ():
        flags = [f"--peer={options.peer}", f"--data_dir={options.data_dir}", name]
        subprocess.run([sys.executable, "-m", "benchmarks.versus", *flags], check=True)


if __name__ == "__main__":
    main()
