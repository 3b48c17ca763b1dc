"""Seconds per seed beside Avalanche in its best mode, on the same Split MNIST work, in one run.

    python -m benchmarks.versus --peer=AVALANCHE_ENV/bin/python --data_dir=DIR small replay derpp

Both sides use every core: we as devices, and Avalanche as one single-threaded process a core.
"Training" leaves out start-up, compiling and evaluation. "Process" is the wall time of everything,
with an empty compile cache, and on our side with the report.
"""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.processes import launched, timed

CORES = len(os.sched_getaffinity(0))
SMALL = {"hidden": (100, 100), "optimizer": "sgd", "learning_rate": 0.03, "batch_size": 10}
LARGE = {"hidden": (400, 400), "optimizer": "adam", "learning_rate": 1e-3, "batch_size": 128}
CNN = {**LARGE, "channels": (32, 64, 64), "hidden": (128,), "batch_size": 32}
# name: (job, seeds, epochs)
WORK = {
    "small": (SMALL, 10, 1),
    "alone": (SMALL, 1, 1),
    "large": (LARGE, CORES, 3),
    "cnn": (CNN, CORES, 1),
}
# Those that pass over the data once more in each task take the paper's 2,000 steps a task.
LONG_ON_LARGE = dict.fromkeys(("ewc", "online_ewc", "mas"), 21)
BUFFERS_A_TASK = 24  # 12,000 examples over 500
PACKNET_EPOCHS = 3  # Avalanche prunes only between epochs, and a third of the steps come after.
# Our settings for the work that Avalanche does in `avalanche_peer`.
SHARED = {
    "naive": [],
    "joint": [],
    "replay": [],
    "der": ["der.rows=0", "der.alpha=1"],
    "derpp": ["derpp.alpha=1", "derpp.beta=0.5"],
    "er_ace": [],
    "agem": ["agem.rows=0"],
    "lwf": [],
    "ewc": ["ewc.strength=2"],
    "online_ewc": ["online_ewc.strength=2"],
    "si": ["si.strength=0.1", "si.damping=0.1"],
    "mas": ["mas.strength=0.1"],
    "gdumb": [],
    "icarl": ["icarl.capacity=500"],
    "packnet": ["scenario=task"],
    "progressive": ["scenario=task", "sensitivity=false"],
    # As many weights as Avalanche's VAE: 0.7 million.
    "generative_replay": ["generative_replay.hidden=320", "generative_replay.latent=2"],
}
# Avalanche's progressive network has no convolutions, and its VAE is no small network.
LEFT_OUT = {"cnn": {"progressive"}} | {work: {"generative_replay"} for work in ("small", "alone")}


def ours(job: dict, seeds: int, data_dir: Path) -> tuple[float, float, float, float]:
    sets = [
        f"{name}={job[name]}" for name in ("optimizer", "learning_rate", "batch_size", "epochs")
    ]
    sets += [f"model.{k}={','.join(map(str, job[k]))}" for k in ("hidden", "channels") if k in job]
    sets += [f"model={'cnn' if 'channels' in job else 'mlp'}", *SHARED[job["strategy"]]]
    if job["strategy"] == "icarl":  # Avalanche shuffles its buffer into the task.
        sets.append(f"icarl.rows={-(-job['batch_size'] // BUFFERS_A_TASK)}")
    flags = [f"--strategy={job['strategy']}", f"--seeds={seeds}", f"--data_dir={data_dir}"]
    finished, (run,) = launched(
        "train", ["--preset=online_split", *flags, *(f"--set={s}" for s in sets)]
    )
    score = np.array(run["matrix"], float)[:, -1].mean()
    return run["seconds"]["train"], finished.seconds, score, run["seconds"]["compile"]


def avalanche(job: dict, seeds: int, peer: str) -> tuple[float, float, float]:
    def work(own: np.ndarray) -> dict:
        told = json.dumps({**job, "seeds": own.tolist()})
        return json.loads(
            timed(
                [peer, "-W", "ignore", "-m", "benchmarks.avalanche_peer", told]
            ).output.splitlines()[-1]
        )

    start = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        done = list(pool.map(work, np.array_split(np.arange(seeds), min(CORES, seeds))))
    score = np.concatenate([one["scores"] for one in done]).mean()
    return max(one["train"] for one in done), time.perf_counter() - start, score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has avalanche-lib")
    parser.add_argument("--data_dir", required=True, type=Path)
    parser.add_argument("work", choices=WORK)
    parser.add_argument("strategies", nargs="*", help=f"by default all of: {' '.join(SHARED)}")
    options = parser.parse_args()
    base, seeds, epochs = WORK[options.work]
    print("| work | strategy | training, s a seed: ours / Avalanche | ratio ", end="")
    print("| process, s: ours (compiling) / Avalanche | ratio | accuracy, % |")
    print("|---|---|---:|---:|---:|---:|---:|")
    own_epochs = {"packnet": PACKNET_EPOCHS} | (LONG_ON_LARGE if options.work == "large" else {})
    every = [name for name in SHARED if name not in LEFT_OUT.get(options.work, ())]
    for strategy in options.strategies or every:
        job = {**base, "strategy": strategy, "epochs": own_epochs.get(strategy, epochs)}
        job["scenario"] = "task" if "scenario=task" in SHARED[strategy] else "class"
        job["buffers_a_task"] = BUFFERS_A_TASK
        job["folder"] = str(options.data_dir / "mnist")
        train, process, score, compiling = ours(job, seeds, options.data_dir)
        their_train, their_process, their_score = avalanche(job, seeds, options.peer)
        print(
            f"| {options.work} | {strategy} | {train / seeds:.2f} / {their_train / seeds:.2f} "
            f"| {their_train / train:.1f}x | {process:.1f} ({compiling:.1f}) / {their_process:.1f} "
            f"| {their_process / process:.1f}x | {100 * score:.1f} / {100 * their_score:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
