"""Eviction policies: how a context's scores change, and which context makes room.

A score is the logarithm of a leaky sum of rewards, log sum_i r_i exp(t_i / horizon). Letting new
rewards grow ranks contexts as letting old ones decay does, and touches only the contexts in use.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp

IMPORTANCE, SALIENCE = 0, 1


def static(default: Any) -> Any:
    """A field that shapes the compiled program. The others are traced, so they sweep for free."""
    return field(default=default, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Policy:
    """The defaults are `flat`: every use earns 1, and the lowest score leaves.

    The mechanisms are after economic attention networks (ECAN), complementary learning systems
    (CLS), adaptive resonance theory (ART), and the global workspace of the LIDA architecture.

    Attributes:
        when_full: what a full set does: evict the "lowest" score or a "random" slot, "freeze", or
            "grow" the table.
        horizon, salience_horizon: the steps in which importance, and salience, fade by a factor e.
        birth: a new context's importance, where one reward is 1.
        two_speeds: keep a fast salience beside importance. A context stays by the higher of its
            importance and `salience_weight` times its salience (ECAN).
        fast_ways: slots of each set that form a fast store. New contexts enter there. The one that
            they push out is promoted if it is more important than the slow store's least (CLS).
        vigilance: a context resonates if this share of its counts foresaw the symbol (ART).
        gated_spawning: spawn new contexts only on a mismatch, which is a symbol whose predicted
            probability was below `mismatch` (ART).
        winner: which resonating contexts gain importance: "all", or the one winner of a broadcast,
            which is the most "specific" or the most "salient" (LIDA).
    """

    when_full: str = static("lowest")
    horizon: float = 1000.0
    birth: float = 1.0
    two_speeds: bool = static(False)
    salience_horizon: float = 1000.0
    salience_weight: float = 0.1
    fast_ways: int = static(0)
    vigilance: float = 0.0
    gated_spawning: bool = static(False)
    mismatch: float = 0.5
    winner: str = static("all")

    @property
    def score_count(self) -> int:
        return 2 if self.two_speeds or self.winner == "salient" else 1

    def clock(self, step: jax.Array) -> jax.Array:
        """The score [score] of one reward at this step."""
        return step / jnp.stack([self.horizon, self.salience_horizon][: self.score_count])

    def newborn(self, clock: jax.Array) -> jax.Array:
        """The scores [score] of a context that is stored now."""
        return clock + jnp.log(jnp.stack([self.birth, 1.0][: self.score_count]))

    def reinforce(self, scores: jax.Array, resonates: jax.Array, clock: jax.Array) -> jax.Array:
        """The scores [order, score] of the step's stored contexts after their use."""
        rewarded = resonates
        if self.winner != "all":
            orders = jnp.arange(len(resonates))
            bids = orders if self.winner == "specific" else scores[:, SALIENCE]
            rewarded &= orders == jnp.argmax(jnp.where(resonates, bids, -jnp.inf))
        gains = rewarded[:, None] | (jnp.arange(self.score_count) == SALIENCE)
        # logaddexp, without the log1p that would take a fifth of the step's time.
        added = jnp.maximum(scores, clock) + jnp.log(1 + jnp.exp(-jnp.abs(scores - clock)))
        return jnp.where(gains, added, scores)

    def priority(self, scores: jax.Array, clock: jax.Array, lot: jax.Array) -> jax.Array:
        """Claims to stay [order, way], from scores [order, score, way]. An empty slot has -inf."""
        importance = scores[:, IMPORTANCE]
        if self.when_full == "random":
            ways = jnp.arange(importance.shape[-1], dtype=lot.dtype)
            spared = ways != lot[:, None] % len(ways)
            return jnp.where(importance == -jnp.inf, importance, spared)
        if self.two_speeds:
            now = scores - clock[:, None]
            return jnp.maximum(now[:, IMPORTANCE], now[:, SALIENCE] + jnp.log(self.salience_weight))
        return importance


_DUAL = Policy(horizon=3e6, birth=0.1, vigilance=0.02, winner="specific")

POLICIES = {
    "flat": Policy(),
    "dual": _DUAL,
    "dual_full": replace(_DUAL, two_speeds=True, fast_ways=2, gated_spawning=True),
    "salience": replace(_DUAL, winner="salient", vigilance=0.0),
    "lfu": Policy(horizon=math.inf),
    "freeze": Policy(when_full="freeze"),
    "random": Policy(when_full="random"),
    "uncapped": Policy(when_full="grow"),
}
