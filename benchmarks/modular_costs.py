"""The time and memory of the modular family after 2, 10 and 20 tasks, beside Avalanche's PNN.

python -m benchmarks.modular_costs --data_dir=DIR --peer=AVALANCHE_ENV/bin/python

Each method runs one seed in a new process on one core, with no compilation cache. For Linux.
"""

import argparse
import dataclasses
import json
import math
import os
import queue
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

METHODS = (
    *("progressive", "random_column", "compress", "naive", "separate", "head_only", "adapter"),
    *("lora", "packnet", "pathnet", "widen", "memory_layer"),
)
PEER = "Avalanche PNN"
STAGES, STEPS, BATCH, HIDDEN, RATE = (2, 10, 20), 100, 128, (100, 100), 1e-3


def measure(name: str, data_dir: str) -> list[dict[str, float]]:
    """For each task, the totals so far."""
    import cl_jax as cl
    from cl_jax.strategies.registry import STRATEGIES
    from cl_jax.training.loop import Member, Part, state_shapes
    from cl_jax.training.state import count_bytes, count_costs
    from cl_jax.training.stream_course import StreamCourse

    data, rows = cl.datasets.mnist(data_dir), STEPS * BATCH
    sizes = {"x_train": rows, "y_train": rows, "x_test": BATCH, "y_test": BATCH}
    data = dataclasses.replace(data, **{k: getattr(data, k)[:n].copy() for k, n in sizes.items()})
    records = []

    def sizes_for(part: Part, member: Member, tasks: int) -> dict[str, float]:
        """Of a stream that ends here, since a longer one has room for its later tasks."""
        assert isinstance(part.course, StreamCourse)
        stream = cl.streams.permuted(data, tasks, "task")
        course = StreamCourse(stream, part.course.model, part.course.schedule)
        state = state_shapes(course.setup(member, tasks - 1, -1))
        return {"parameters": count_costs(state)[0], "state": count_bytes(state)}

    def watch(part: Part, stage: int) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        sizes = sizes_for(part, part.members[0], stage) if stage in STAGES else {}
        records.append({**part.lanes.seconds, "peak": peak, **sizes})

    cl.run(
        cl.streams.permuted(data, STAGES[-1], "task"),
        cl.models.MLP(HIDDEN),
        STRATEGIES[name](),
        cl.optimizer("adam", learning_rate=RATE),
        batch_size=BATCH,
        steps=STEPS,
        watch=watch,
    )
    return records[1:]


def command(name: str, args: argparse.Namespace) -> list[str]:
    if name != PEER:
        return [sys.executable, "-m", __spec__.name, "--worker", name, "--data_dir", args.data_dir]
    job = {
        **{"strategy": "progressive", "optimizer": "adam", "learning_rate": RATE, "hidden": HIDDEN},
        **{"batch_size": BATCH, "rows": STEPS * BATCH, "tasks": STAGES[-1]},
        "folder": f"{args.data_dir}/mnist",
    }
    return [args.peer, "-m", "benchmarks.progressive_peer", json.dumps(job)]


def row(name: str, records: list[dict[str, Any]]) -> str:
    def cell(key: str, unit: float, digits: int) -> str:
        values = [records[stage - 1].get(key) for stage in STAGES]
        return " / ".join(f"{value / unit:.{digits}f}" for value in values if value is not None)

    columns = ("train", 1, 2), ("compile", 1, 1), ("parameters", 1e3, 0), ("state", 1e6, 1)
    return f"| {name} | {' | '.join(cell(*one) for one in (*columns, ('peak', 1e6, 0)))} |"


def absent_columns(records: list[dict[str, Any]]) -> None:
    """One program for all tasks would pay at least the last task's step in every task."""
    print("| tasks | train s | with all columns from the start | more compile s | even at steps |")
    for stage in STAGES:
        now = records[stage - 1]
        padded = stage * (now["train"] - records[stage - 2]["train"])
        recompiling = now["compile"] - records[0]["compile"]
        even = STEPS * recompiling / extra if (extra := padded - now["train"]) > 0 else math.inf
        print(f"| {stage} | {now['train']:.2f} | {padded:.2f} | {recompiling:.1f} | {even:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True)
    parser.add_argument("--peer", help="the Python of an environment with Avalanche")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(measure(args.worker, args.data_dir)))
        return
    cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        cores.put(core)

    def on_a_core(name: str) -> list[dict[str, Any]]:
        core, cold = cores.get(), {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
        try:
            pinned = ["taskset", "-c", str(core), *command(name, args)]
            records = json.loads(subprocess.check_output(pinned, env=cold).splitlines()[-1])
        finally:
            cores.put(core)
        print(row(name, records), flush=True)
        return records

    print("| method | train s | compile s | thousand parameters | state MB | peak process MB |")
    names = [PEER] * bool(args.peer) + list(args.methods)
    with ThreadPoolExecutor(cores.qsize()) as pool:
        found = dict(zip(names, pool.map(on_a_core, names), strict=True))
    if "progressive" in found:
        absent_columns(found["progressive"])


if __name__ == "__main__":
    main()
