"""How the table of the `uncapped` policy grows, on the host, before it would have to evict."""

import numpy as np

from n_gram.config import MAX_MEMORY_BYTES, Config
from n_gram.errors import NGramError
from n_gram.table import EMPTY, Address, Array, Table, empty_table, region, set_of

GROWTH = 4


def would_evict(at: Address, absent: np.ndarray, room: np.ndarray) -> bool:
    """Whether some set has less room [step, order] than it has absent contexts to store."""
    wanted = np.column_stack([at.sets[absent], room[absent], at.keys[absent]])
    # Counting with repeats is quick, and leaves few rows to sort for the exact count.
    crowded = np.bincount(wanted[:, 0])[wanted[:, 0]] > wanted[:, 1]
    distinct = np.unique(wanted[crowded], axis=0)
    _, starts, demand = np.unique(distinct[:, 0], return_index=True, return_counts=True)
    return bool((demand > distinct[starts, 1]).any())


def larger(config: Config) -> Config:
    if GROWTH * config.memory_bytes > MAX_MEMORY_BYTES:
        raise NGramError(
            f"The uncapped table would outgrow the limit of {MAX_MEMORY_BYTES:,} bytes. "
            "Use a policy that evicts, a lower order or less text."
        )
    return config.resized(GROWTH * config.memory_bytes)


def rehash(old: Config, new: Config, table: Table, salt: Array) -> Table:
    """A register's contexts, on the host, in a layout with several times as many sets."""
    moved = empty_table(new)
    for order in old.orders:
        sets, ways = np.nonzero(table.keys[region(old, order), 0] != EMPTY)
        sets += region(old, order).start
        targets = set_of(new, order, table.keys[sets, :, ways], salt)
        by_target = np.argsort(targets, stable=True)
        sets, ways, targets = sets[by_target], ways[by_target], targets[by_target]
        places = np.arange(len(targets)) - np.searchsorted(targets, targets)
        moved.keys[targets, :, places] = table.keys[sets, :, ways]
        moved.scores[targets, :, places] = table.scores[sets, :, ways]
        moved.counts[targets * new.ways + places] = table.counts[sets * old.ways + ways]
    return moved
