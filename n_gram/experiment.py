"""Many learners and seeds on one stream, spread over the machine's cores or accelerators."""

import os
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from n_gram.config import MAX_MEMORY_BYTES, Config
from n_gram.errors import NGramError
from n_gram.tasks import Task
from n_gram.trial import TIMERS, Arrays, Trial

MAX_TASKS = 200
MAX_LEARNERS = 100_000
# A long task's state is copied for checkpoints this often, and at each task's end.
SNAPSHOT_SECONDS = 60
WATCH_SECONDS = 1

State = dict[str, Arrays]  # by trial
Lane = tuple[int, int]  # the index of a config, and a seed


@dataclass(frozen=True)
class Outcome:
    """What one config did. Costs are in bits per character, and positions count symbols."""

    config: Config
    matrix: np.ndarray  # [seed, stage, task] held-out cost; stage 0 is before any learning
    running_cost: np.ndarray  # [seed, point] of the text since the last point, before learning it
    holdings: np.ndarray  # [seed, point, task] stored contexts, by the task that stored them
    kept: np.ndarray  # [seed, task] how many of the first task's order-4 contexts are stored
    table_bytes: np.ndarray  # [seed]
    count_cells: np.ndarray  # [seed]
    positions: np.ndarray  # [point]
    boundaries: np.ndarray  # [task] the position at which each ends
    seconds: dict[str, float]  # summed over seeds

    @property
    def diagonal(self) -> np.ndarray:
        """[seed] the mean cost of each text just after it was learned."""
        return self.matrix[:, 1:].diagonal(axis1=1, axis2=2).mean(1)

    @property
    def final_mean(self) -> np.ndarray:
        return self.matrix[:, -1].mean(1)

    @property
    def forgetting(self) -> np.ndarray:
        """[seed] the sum over earlier texts of the final cost less the cost just after the text."""
        return (self.final_mean - self.diagonal) * self.matrix.shape[2]


def run(
    tasks: Sequence[Task],
    configs: Sequence[Config],
    seeds: int | Sequence[int] = 1,
    *,
    validation: bool = False,
    lanes: int | None = None,
    resume: Mapping[str, Arrays] | None = None,
    watch: Callable[[State, float], None] | None = None,
) -> list[Outcome]:
    """Each config's outcome of reading the tasks once, in order, under each seed.

    With several registers, task i is learned in register i modulo their number.

    Args:
        validation: score a part of the training text, to choose settings by.
        lanes: how many learners one `vmap` holds. By default an accelerator takes all that fit,
            and a CPU core takes one at a time, which is faster there.
        resume: a state that `watch` was given by the same call. If `lanes` or the devices have
            changed since, the batches that now hold other learners start again.
        watch: called about once a second, with a state to resume from and the fraction done.
    """
    seeds = range(seeds) if isinstance(seeds, int | np.integer) else seeds
    _check(tasks, configs, seeds)
    devices = _devices(configs)
    batches = _batches(configs, seeds, devices, lanes)
    state = _still_valid(resume or {}, batches)
    done = np.zeros(len(batches))
    stopping = threading.Event()
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in devices:
        idle.put(device)

    def work(index: int) -> None:
        name, batch = str(index), batches[index]
        if name not in state or not is_finished(state[name]):
            device = idle.get()
            try:
                lane_configs, lane_seeds = [configs[c] for c, _ in batch], [s for _, s in batch]
                trial = Trial(tasks, lane_configs, lane_seeds, validation, device)
                if name in state:
                    trial.restore(state[name])
                label, due = {"lanes": np.array(batch)}, time.monotonic() + SNAPSHOT_SECONDS
                for ends_task in trial.advance():
                    if stopping.is_set():
                        return
                    done[index] = trial.learners.steps / trial.records["positions"][-1]
                    if watch and (ends_task or time.monotonic() > due):
                        state[name] = trial.to_arrays() | label
                        due = time.monotonic() + SNAPSHOT_SECONDS
                state[name] = trial.records | label
            finally:
                idle.put(device)
        done[index] = 1

    with ThreadPoolExecutor(len(devices)) as pool:
        pending = {pool.submit(work, index) for index in range(len(batches))}
        try:
            while pending:
                finished, pending = wait(pending, WATCH_SECONDS, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                if watch:
                    watch(dict(state), float(done.mean()))
        finally:
            stopping.set()
            pool.shutdown(cancel_futures=True)

    places = {
        lane: (state[str(index)], row)
        for index, batch in enumerate(batches)
        for row, lane in enumerate(batch)
    }
    return [_outcome(c, [places[i, seed] for seed in seeds]) for i, c in enumerate(configs)]


def is_finished(trial: Arrays) -> bool:
    """A finished trial keeps its measurements, and no longer its table."""
    return "counts" not in trial


def _still_valid(saved: Mapping[str, Arrays], batches: list[list[Lane]]) -> State:
    """The saved trials that hold their batch's lanes. One that names no lanes is trusted."""
    by_name = {str(index): batch for index, batch in enumerate(batches)}
    return {
        name: saved[name]
        for name, batch in by_name.items()
        if name in saved and np.array_equal(saved[name].get("lanes", batch), batch)
    }


def _check(tasks: Sequence[Task], configs: Sequence[Config], seeds: Sequence[int]) -> None:
    if not 1 <= len(tasks) <= MAX_TASKS:
        raise NGramError(f"A stream needs 1 to {MAX_TASKS} texts, not {len(tasks)}.")
    if not 1 <= (learners := len(configs) * len(seeds)) <= MAX_LEARNERS:
        raise NGramError(f"Settings times seeds must be 1 to {MAX_LEARNERS:,}, not {learners:,}.")
    for alphabet in {config.alphabet for config in configs}:
        for task in tasks:
            task.symbols(alphabet)


def _devices(configs: Sequence[Config]) -> list[Any]:
    """One entry for each worker. Threads share one CPU device, so that they compile only once."""
    devices = jax.local_devices()
    if devices[0].platform != "cpu":
        return devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return devices[:1] * min(cores or 1, MAX_MEMORY_BYTES // max(c.table_bytes for c in configs))


def _batches(
    configs: Sequence[Config], seeds: Sequence[int], devices: list[Any], lanes: int | None
) -> list[list[Lane]]:
    """Lanes that can share a compiled program, in batches."""
    groups: dict[Any, list[Lane]] = {}
    for index, config in enumerate(configs):
        groups.setdefault(jax.tree.structure(config), []).extend((index, seed) for seed in seeds)
    batches = []
    for group in groups.values():
        fitting = MAX_MEMORY_BYTES // configs[group[0][0]].table_bytes
        share = 1 if devices[0].platform == "cpu" else -(-len(group) // len(devices))
        size = lanes or min(share, fitting)
        batches += [(start, group[start : start + size]) for start in range(0, len(group), size)]
    # Each group's first batch goes first, so that the workers compile different programs at once.
    return [batch for _, batch in sorted(batches, key=lambda entry: entry[0])]


def _outcome(config: Config, places: list[tuple[Arrays, int]]) -> Outcome:
    shared = {name: places[0][0][name] for name in ("positions", "boundaries")}
    by_seed = {
        name: np.stack([records[name][row] for records, row in places])
        for name in places[0][0]
        if name not in (*shared, "lanes")
    }
    seconds = dict(zip(TIMERS, by_seed.pop("seconds").sum(0).tolist(), strict=True))
    return Outcome(config, seconds=seconds, **shared, **by_seed)
