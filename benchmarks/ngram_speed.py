"""The n-gram learner's speed, beside a Python dict and NLTK.

taskset -c 0 python -m benchmarks.ngram_speed --data_dir=DIR --parts=whole,dict,slots,nltk
python -m benchmarks.ngram_speed --data_dir=DIR --parts=sweep
"""

import argparse
import math
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import n_gram
from n_gram.presets import BOOKS, PRESETS
from n_gram.text import ALPHABETS

SETTINGS = PRESETS["books"].settings
REPEATS = 3


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def seed_zero(tasks: list[n_gram.Task]) -> tuple[list[str], list[str]]:
    """The preset's training and test texts."""
    parts = zip(*(task.split("letters", 0, validation=False) for task in tasks), strict=True)
    trains, tests = ([ALPHABETS["letters"].spell(s).decode() for s in part] for part in parts)
    return trains, tests


def dual_on_dict(text: str, config: n_gram.Config) -> dict[str, list[Any]]:
    """`dual` with add-alpha counts, as {context: [importance, total, counts]} in 16-way sets."""
    policy = config.policy
    slots: dict[str, list[Any]] = {}
    birth, vigilance, growth = policy.birth, policy.vigilance, math.exp(1 / policy.horizon)
    regions: list[tuple[int, list[list[str]]]] = [
        (order, [[] for _ in range(sets if order > 2 else 27**order)])
        for order, sets in zip(config.orders, config.sets, strict=True)
    ]
    text, gain = " " * config.order + text, 1.0
    for step in range(config.order, len(text)):
        symbol, winner = text[step], None
        for order, sets in regions:
            context = text[step - order : step]
            if slot := slots.get(context):
                count = slot[2].get(symbol, 0)
                if count >= vigilance * slot[1]:
                    winner = slot
                slot[2][symbol] = count + 1
                slot[1] += 1
            else:
                members = sets[hash(context) % len(sets)]
                if len(members) == 16:
                    victim = min(members, key=lambda member: slots[member][0])
                    members.remove(victim)
                    del slots[victim]
                members.append(context)
                slots[context] = [birth * gain, 1, {symbol: 1}]
        if winner:
            winner[0] += gain
        gain *= growth
    return slots


def learning_speed(text: str, **settings: Any) -> float:
    """Million characters a second, at best, into an empty table. Compilation is left out."""
    n_gram.Model(**settings).learn("compile")
    seconds = min(timed(n_gram.Model(**settings).learn, text)[0] for _ in range(REPEATS))
    return len(text) / seconds / 1e6


def beside_dict(tasks: list[n_gram.Task]) -> None:
    text = "".join(seed_zero(tasks)[0])
    config = n_gram.configure(**SETTINGS)
    plain = len(text) / min(timed(dual_on_dict, text, config)[0] for _ in range(REPEATS)) / 1e6
    jax.clear_caches()
    first = timed(n_gram.Model(**SETTINGS).learn, "compile")[0]
    ours = learning_speed(text, **SETTINGS)
    print(f"dual on a dict {plain:.2f} M/s, scan {ours:.2f} M/s: {ours / plain:.1f}x")
    print(f"first call, which compiles: {first:.2f} s")


def by_slots(tasks: list[n_gram.Task]) -> None:
    text, rates = "".join(seed_zero(tasks)[0]), []
    config = n_gram.configure(**SETTINGS)
    for power in (12, 16, 20):
        sets = sum(min(config.sets_for_all(order), 2**power // 16) for order in config.orders)
        rates.append(learning_speed(text, **SETTINGS | {"memory_bytes": sets * config.set_bytes}))
        print(f"2^{power} slots an order: {rates[-1]:.2f} M/s, {rates[0] / rates[-1]:.2f}x slower")


def beside_nltk(tasks: list[n_gram.Task]) -> None:
    from nltk import everygrams, ngrams
    from nltk.lm import KneserNeyInterpolated, WittenBellInterpolated

    trains, tests = seed_zero(tasks)
    text = "".join(trains)
    # NLTK's Kneser-Ney scores only some 200 characters a second.
    for kind, scored in ((WittenBellInterpolated, 20_000), (KneserNeyInterpolated, 100)):
        peer, samples = kind(6), [test[:scored] for test in tests]
        learning = timed(peer.fit, [everygrams(text, max_len=6)], text)[0]
        costs = [timed(peer.entropy, list(ngrams(" " * 5 + sample, 6))) for sample in samples]
        _print_peer(f"NLTK {kind.__name__}", learning, costs, scored)
        for policy, memory in (("dual", SETTINGS["memory_bytes"]), ("uncapped", 2**24)):
            for _ in range(2):  # the first round compiles
                model = n_gram.Model(policy, alphabet="letters", memory_bytes=memory)
                learning = timed(model.learn, text)[0]
                costs = [timed(model.score, sample) for sample in samples]
            _print_peer(f"  {policy}, Kneser-Ney", learning, costs, scored)


def _print_peer(name: str, learning: float, costs: list[tuple[float, float]], scored: int) -> None:
    seconds, bits = np.mean(costs, 0)
    print(
        f"{name}: learns in {learning:.2f} s, scores {scored / seconds:,.0f} characters/s, "
        f"{bits:.3f} bits on {scored:,} characters a book"
    )


def whole_books(tasks: list[n_gram.Task]) -> None:
    tasks = [n_gram.Task(task.name, task.text) for task in tasks]
    for name, settings in (("books settings", SETTINGS), ("default settings", {})):
        seconds, (outcome,) = timed(n_gram.run, tasks, [n_gram.configure(**settings)])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{name}: {outcome.positions[-1]:,} symbols in {seconds:.1f} s with compilation, "
            f"final mean {outcome.final_mean[0]:.3f}, peak of the process {peak:.0f} MiB"
        )


def sweep(tasks: list[n_gram.Task]) -> None:
    configs = [n_gram.configure(vigilance=v, **SETTINGS) for v in (0.01, 0.02, 0.05, 0.1)]
    for lanes in (1, 8):
        n_gram.run([n_gram.Task("compile", "ab " * 99)], configs[:1], lanes, lanes=lanes)
        busy = time.process_time()
        seconds, outcomes = timed(n_gram.run, tasks, configs, seeds=8, lanes=lanes)
        cores = (time.process_time() - busy) / seconds
        rate = 32 * outcomes[0].positions[-1] / seconds / 1e6
        print(f"32 learners, {lanes} to a vmap: {seconds:.1f} s, {rate:.2f} M/s, {cores:.1f} cores")


PARTS = {
    "whole": whole_books,
    "dict": beside_dict,
    "slots": by_slots,
    "nltk": beside_nltk,
    "sweep": sweep,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="holds the books in text/")
    parser.add_argument("--parts", default=",".join(PARTS))
    arguments = parser.parse_args()
    parts = arguments.parts.split(",")
    if not set(parts) <= PARTS.keys():
        parser.error(f"--parts must be among: {', '.join(PARTS)}")
    tasks = PRESETS["books"].tasks(lambda book: arguments.data_dir / "text" / BOOKS[book][0])
    for part in parts:
        PARTS[part](tasks)


if __name__ == "__main__":
    main()
