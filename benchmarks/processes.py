"""Times whole processes, for the benchmarks that compare them."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def timed(command: Sequence[object], cache: Path | None = None) -> Finished:
    """Runs a command to its end. It compiles everything anew, unless it is given a used `cache`."""
    with tempfile.TemporaryDirectory() as empty:
        env = {**os.environ, "JAX_COMPILATION_CACHE_DIR": str(cache or empty)}
        env["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        start = time.perf_counter()
        with subprocess.Popen([*map(str, command)], env=env, stdout=subprocess.PIPE) as process:
            output = process.stdout.read().decode()
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"This failed: {' '.join(map(str, command))}")
        return Finished(time.perf_counter() - start, usage.ru_maxrss * 1024, output)


def launched(script: str, flags: Sequence[str], cache: Path | None = None) -> tuple[Finished, list]:
    """Times `python -m launch.SCRIPT` into a new folder, and gives the runs of its results.json."""
    with tempfile.TemporaryDirectory() as out:
        finished = timed([sys.executable, "-m", f"launch.{script}", *flags, f"--out={out}"], cache)
        return finished, json.loads(Path(out, "results.json").read_bytes())["runs"]
