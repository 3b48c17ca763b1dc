"""Which task's contexts hold the table, found by comparing its keys from time to time."""

import numpy as np

from n_gram.config import Config
from n_gram.table import EMPTY

_ORDER_SHIFT = 59
_MIXER = np.uint64(0x9E3779B97F4A7C15)
NOBODY = np.iinfo(np.uint64).max


def context_ids(config: Config, keys: np.ndarray) -> np.ndarray:
    """Sorted fingerprints [lane, slot] of the lanes' keys, with NOBODY where empty.

    Each is a context's order in 5 bits, then a hash of its register and key. So it stays the same
    when the context moves to another slot, or to a larger table.
    """
    keys = keys.reshape(-1, config.registers * sum(config.sets), *keys.shape[1:])
    registers = np.repeat(np.arange(config.registers, dtype=np.uint64), sum(config.sets))
    ids: np.ndarray = registers[:, None] << 32
    for word in range(config.key_words):
        ids = (ids ^ keys[:, :, word]) * _MIXER
    orders = np.tile(np.repeat(np.array(config.orders, np.uint64), config.sets), config.registers)
    ids = ids >> (64 - _ORDER_SHIFT) | orders[:, None] << _ORDER_SHIFT
    return np.sort(np.where(keys[:, :, 0] == EMPTY, NOBODY, ids).reshape(len(keys), -1))


def look_up(ids: np.ndarray, known: np.ndarray, labels: np.ndarray, default: int) -> np.ndarray:
    """For ids [lane, slot]: the label of each among the sorted known ids, or else the default."""
    places = np.stack([np.searchsorted(*lane) for lane in zip(known, ids, strict=True)])
    places = np.minimum(places, known.shape[1] - 1)
    is_known = np.take_along_axis(known, places, 1) == ids
    return np.where(is_known, np.take_along_axis(labels, places, 1), default)


def has_order(ids: np.ndarray, order: int) -> np.ndarray:
    return ids >> _ORDER_SHIFT == order
