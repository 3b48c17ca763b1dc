"""The fixed-capacity table: set-associative, with exact keys, and a region for each order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from n_gram.config import Config

# No context has this key: 27^6 is smaller, and UTF-8 never uses the byte 0xFF.
EMPTY = np.uint32(0xFFFFFFFF)

Array = Any  # of JAX on a device, or of NumPy on the host


class Table(NamedTuple):
    keys: Array  # uint32 [set, word, way]
    scores: Array  # float32 [set, score, way], -inf where empty
    counts: Array  # [set * way, symbol]


class Address(NamedTuple):
    """Where the contexts before each symbol of a text belong."""

    sets: jax.Array  # [step, order]
    keys: jax.Array  # uint32 [step, order, word]


def empty_table(config: Config) -> Table:
    """One register's empty table, on the host."""
    sets, ways = sum(config.sets), config.ways
    return Table(
        np.full((sets, config.key_words, ways), EMPTY),
        np.full((sets, config.policy.score_count, ways), -np.inf, np.float32),
        np.zeros((sets * ways, config.symbol_count), config.count_dtype),
    )


def region(config: Config, order: int) -> slice:
    """The sets that hold this order's contexts."""
    index = config.orders.index(order)
    return slice(sum(config.sets[:index]), sum(config.sets[: index + 1]))


def scramble(words: Array) -> Array:
    """MurmurHash3's finaliser (Appleby, 2011), on uint32 words."""
    words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
    words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
    return words ^ words >> 16


def set_of(config: Config, order: int, key: Array, salt: Array) -> Array:
    """The set for keys [..., word]. An order with room for all its contexts needs no hash."""
    sets = region(config, order)
    if sets.stop - sets.start == config.sets_for_all(order):
        return sets.start + key[..., 0] // config.ways
    for word in range(config.key_words):
        salt = scramble(salt ^ key[..., word])
    return sets.start + salt % (sets.stop - sets.start)


def address(config: Config, window: jax.Array, salt: jax.Array, register: Array) -> Address:
    """Addresses for a window [config.order + step] of history and then text.

    A key is its context as a number in base `symbol_count`, the latest symbol lowest.
    """
    steps = len(window) - config.order
    words = [jnp.zeros(steps, jnp.uint32)] * config.key_words
    sets, keys = [], []
    for order in config.orders:
        if order:
            word, digit = divmod(order - 1, config.symbols_per_word)
            symbols = window[config.order - order :][:steps].astype(jnp.uint32)
            words[word] += symbols * np.uint32(config.symbol_count**digit)
        keys.append(jnp.stack(words, -1))
        sets.append(set_of(config, order, keys[-1], salt))
    return Address(jnp.stack(sets, 1) + jnp.uint32(register * sum(config.sets)), jnp.stack(keys, 1))


def take(array: jax.Array, rows: jax.Array) -> jax.Array:
    return array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def first(flags: jax.Array) -> jax.Array:
    """The first true place on the last axis, or that axis's length if there is none."""
    ways = flags.shape[-1]
    return jnp.where(flags, jnp.arange(ways, dtype=jnp.uint32), ways).min(-1)


def find(table: Table, at: Address) -> jax.Array:
    """The way [..., order] that holds each context, or the number of ways if none does."""
    return first((take(table.keys, at.sets) == at.keys[..., None]).all(-2))
