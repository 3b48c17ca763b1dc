"""Plays games with a policy: to gather training rows, to measure it, and to film it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cl_jax.rl.game import Game
from cl_jax.rl.ppo import PPO, Targets, log_probability, logits, value

Policy = Callable[[jax.Array], jax.Array]  # observations [rows, ...] -> outputs [rows, actions + 1]
NoisyPolicy = Callable[[jax.Array, jax.Array], jax.Array]  # the same, given a key too

FRAMES = 100  # of a film
FILMED = 6  # the episodes that it is cut from


class Players(NamedTuple):
    """Episodes in progress, side by side."""

    states: Any
    earned: jax.Array  # [players]: so far in this episode


class Starts(NamedTuple):
    """A stock of first states, of which the first `left` are unused."""

    states: Any
    left: jax.Array


class Rollout(NamedTuple):
    x: jax.Array  # [time * players, ...]
    y: Targets  # [time * players]
    returns: jax.Array  # the sum over the episodes that ended
    episodes: jax.Array  # their number


def start(game: Game, key: jax.Array, players: int) -> Players:
    return Players(jax.vmap(game.reset)(jax.random.split(key, players)), jnp.zeros(players))


def _chances(key: jax.Array, shape: tuple[int, ...], actions: int) -> tuple[jax.Array, ...]:
    """Gumbel noise [*shape, actions], then keys [*shape] for steps and for resets.

    All are cut from one draw, since each further hash costs time to compile and to run.
    """
    bits = jax.random.bits(key, (*shape, actions + 4))
    uniform = ((bits[..., 4:] >> 9).astype(jnp.float32) + 0.5) / 2**23
    keys = (jax.random.wrap_key_data(bits[..., at : at + 2], impl="threefry2x32") for at in (0, 2))
    return -jnp.log(-jnp.log(uniform)), *keys


def _act(outputs: jax.Array, noise: jax.Array) -> jax.Array:
    return jnp.argmax(logits(outputs) + noise, -1)


def _restart(
    game: Game, states: Any, done: jax.Array, starts: Starts, keys: jax.Array
) -> tuple[Any, Starts]:
    """New episodes where `done`. They come from a stock, so that most steps reset nothing."""
    stock, left = jax.lax.cond(
        done.sum() > starts.left,
        lambda: Starts(jax.vmap(game.reset)(keys), jnp.int32(len(done))),
        lambda: starts,
    )
    places = left - jnp.cumsum(done)

    def pick(new: jax.Array, old: jax.Array) -> jax.Array:
        return jax.vmap(jnp.where)(done, new.at[places].get(mode="clip"), old)

    return jax.tree.map(pick, stock, states), Starts(stock, left - done.sum())


def collect(
    game: Game, policy: Policy, objective: PPO, players: Players, key: jax.Array, horizon: int
) -> tuple[Players, Rollout]:
    """`horizon` steps of each player, who starts a new episode whenever one ends.

    The rows come with their advantages, and are ordered by time and then by player.
    """
    observe = jax.vmap(game.observe)

    def step(carry: tuple[Players, Starts], chances: tuple[jax.Array, ...]) -> tuple[Any, Any]:
        (players, starts), (noise, step_keys, reset_keys, last) = carry, chances
        x = observe(players.states)
        outputs = policy(x)
        action = _act(outputs, noise)
        states, reward, ended, late = jax.vmap(game.step)(step_keys, players.states, action)
        # Where the next row is not the next state, its value needs a forward pass of its own.
        cut = late | last
        beyond = jax.lax.cond(
            cut.any(), lambda: value(policy(observe(states))), lambda: jnp.zeros_like(reward)
        )
        done, earned = ended | late, players.earned + reward
        states, starts = _restart(game, states, done, starts, reset_keys)
        row = (x, outputs, action, reward, ended, cut, beyond, done * earned, done)
        return (Players(states, ~done * earned), starts), row

    chances = _chances(key, (horizon, len(players.earned)), game.actions)
    first = (players, Starts(players.states, jnp.int32(0)))
    (players, _), rows = jax.lax.scan(step, first, (*chances, jnp.arange(horizon) == horizon - 1))
    x, outputs, action, reward, ended, cut, beyond, returns, done = rows
    values = value(outputs)
    next_values = jnp.where(ended, 0, jnp.where(cut, beyond, jnp.roll(values, -1, 0)))
    advantage = objective.advantages(game.incentive(reward), values, next_values, done)
    y = Targets(action, log_probability(outputs, action), advantage, values + advantage)
    x, y = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), (x, y))
    return players, Rollout(x, y, returns.sum(), done.sum())


def evaluate(
    game: Game, policy: NoisyPolicy, key: jax.Array, episodes: int, limit: int
) -> tuple[jax.Array, jax.Array]:
    """The mean return, and the first players' first actions [FRAMES, FILMED] for `replay`.

    Each player plays one whole episode, so that short ones count no more than long ones. Episodes
    stop at `limit` steps. A policy that is not finite scores NaN.
    """

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        players, playing, time, taken = carry
        noise, keys, spare = _chances_at(key, time, episodes, game)
        outputs = policy(jax.vmap(game.observe)(players.states), spare[0])
        action = _act(outputs, noise)
        states, reward, ended, late = jax.vmap(game.step)(keys, players.states, action)
        reward = jnp.where(jnp.isfinite(outputs).all(-1), reward, jnp.nan)
        earned = players.earned + jnp.where(playing, reward, 0)
        taken = taken.at[time].set(action[:FILMED], mode="drop")
        return Players(states, earned), playing & ~ended & ~late, time + 1, taken

    taken = jnp.zeros((FRAMES, min(FILMED, episodes)), jnp.int32)
    first = (start(game, key, episodes), jnp.ones(episodes, bool), 0, taken)
    players, _, _, taken = jax.lax.while_loop(lambda c: c[1].any() & (c[2] < limit), step, first)
    return players.earned.mean(), taken


def replay(
    game: Game, key: jax.Array, episodes: int, actions: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Pictures uint8 [player, frame, ...] of what `evaluate` did, and which are of an episode."""

    def step(carry: tuple[Any, jax.Array], now: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
        (states, over), (time, action) = carry, now
        keys = _chances_at(key, time, episodes, game)[1][:FILMED]
        after, _, ended, late = jax.vmap(game.step)(keys, states, action)
        pictures = jnp.round(255 * jax.vmap(game.draw)(states)).astype(jnp.uint8)
        return (after, over + (ended | late | (over > 0))), (pictures, over <= 1)

    states = jax.vmap(game.reset)(jax.random.split(key, episodes)[:FILMED])
    first = (states, jnp.zeros(actions.shape[1], jnp.int32))
    _, (pictures, shown) = jax.lax.scan(step, first, (jnp.arange(len(actions)), actions))
    return pictures.swapaxes(0, 1), shown.T


def _chances_at(key: jax.Array, time: jax.Array, players: int, game: Game) -> tuple[jax.Array, ...]:
    # `split` gave the players' first keys from the counters below this.
    return _chances(jax.random.fold_in(key, players + time), (players,), game.actions)
