"""The programs that a course of games runs on the device, each written for one seed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from cl_jax.analysis import sensitivity
from cl_jax.context import Clock, key_of
from cl_jax.data.batches import Batch, Examples, Picks, TaskData
from cl_jax.rl import rollout
from cl_jax.rl.game import Game
from cl_jax.rl.ppo import PPO
from cl_jax.rl.rollout import Players, Rollout
from cl_jax.rl.schedule import Schedule
from cl_jax.training import step
from cl_jax.training.state import Setup, State, context

CURVE_POINTS = 20  # of each task's learning curve
SAMPLED_ROWS = 2048  # that consolidation and sensitivities see
PROBED_EPISODES, PROBED_STEPS = 32, 48  # under each level of noise


class Arena(struct.PyTreeNode):
    """A task, as all lanes see it."""

    game: Game
    index: Any  # in the curriculum
    position: Any  # the task's number, for the strategy
    schedule: Schedule = struct.field(pytree_node=False)
    # Only for what cannot trace `position`, since each value compiles anew.
    static_position: int | None = struct.field(pytree_node=False, default=None)

    def key(self, entropy: jax.Array, purpose: str, clock: Clock) -> jax.Array:
        """Targets share a position, so their keys go by index."""
        return key_of(entropy, clock._replace(task=self.index), purpose)

    def test_key(self, entropy: jax.Array) -> jax.Array:
        """The same after every stage, so that an unchanged policy has an unchanged return."""
        return self.key(entropy, "test", Clock())


class Progress(NamedTuple):
    players: Players
    curve: Any  # [CURVE_POINTS, 3]: rollouts, and the summed return and number of ended episodes


def begin(entropy: jax.Array, arena: Arena, clock: Clock) -> Progress:
    key = arena.key(entropy, "start", clock)
    players = rollout.start(arena.game, key, arena.schedule.environments)
    return Progress(players, jnp.zeros((CURVE_POINTS, 3)))


def train(
    setup: Setup,
    carry: tuple[State, Progress],
    arena: Arena,
    clock: Clock,
    span: jax.Array,
    count: jax.Array,
) -> tuple[State, Progress]:
    """`count` rollouts, each followed by its updates. The clock counts rollouts.

    `span` holds the rollouts of the task's earlier phases, and of all its phases.
    """
    plan = arena.schedule
    updates = plan.epochs * plan.minibatches

    def one(index: jax.Array, carry: tuple[State, Progress]) -> tuple[State, Progress]:
        state, (players, curve) = carry
        now = clock._replace(step=clock.step + index)
        key = arena.key(setup.entropy, "play", now)
        players, rows = _collect(setup, state, arena, players, key, plan.horizon)
        order = shuffles(arena.key(setup.entropy, "order", now), plan.epochs, plan.rows)

        def update(state: State, turn: tuple[jax.Array, jax.Array]) -> tuple[State, None]:
            number, picked = turn
            x, y = jax.tree.map(
                lambda array: array.at[picked].get(mode="promise_in_bounds"), (rows.x, rows.y)
            )
            centred = y.advantage - y.advantage.mean()
            y = y._replace(advantage=centred * jax.lax.rsqrt(jnp.square(centred).mean() + 1e-12))
            batch = Batch(x, y, jnp.full(len(x), arena.position), jnp.ones(len(x)))
            inner = Clock(
                arena.position, now.phase, now.step * updates + number, now.steps * updates
            )
            return step.train_step(setup, state, batch, inner)[0], None

        state, _ = jax.lax.scan(update, state, (jnp.arange(updates), order.reshape(updates, -1)))
        point = (span[0] + now.step) * CURVE_POINTS // span[1]
        tally = jnp.stack([1, rows.returns, rows.episodes])
        return state, Progress(players, curve.at[point].add(tally))

    return jax.lax.fori_loop(0, count, one, carry)


def shuffles(key: jax.Array, count: int, size: int) -> jax.Array:
    """Permutations [count, size].

    Each index rides in the low bits of a random number, since one array sorts several times faster
    than a pair of them.
    """
    low = jnp.uint32(2 ** (size - 1).bit_length() - 1)
    tagged = (jax.random.bits(key, (count, size)) & ~low) | jnp.arange(size, dtype=jnp.uint32)
    return (jax.lax.sort(tagged, is_stable=False) & low).astype(jnp.int32)


def consolidate(setup: Setup, state: State, players: Players, arena: Arena, clock: Clock) -> State:
    """The task's data is fresh play. XLA drops that where the strategy does not read it."""
    key = arena.key(setup.entropy, "sample", clock)
    rows = _sample(setup, state, arena, players, key)
    size = len(rows.x)
    (order,) = shuffles(arena.key(setup.entropy, "sample order", clock), 1, size)
    picks = Picks(order, jnp.full(size, arena.position), jnp.ones(size))
    data = TaskData(Examples(rows.x, rows.y), picks)
    return step.consolidate(setup, state, data, clock._replace(task=arena.position))


def evaluate(setup: Setup, state: State, arena: Arena) -> tuple[jax.Array, jax.Array]:
    policy, plan = _policy(setup, state, arena), arena.schedule
    key = arena.test_key(setup.entropy)
    return rollout.evaluate(
        arena.game, lambda x, _: policy(x), key, plan.episodes, plan.episode_limit
    )


def replay(entropy: jax.Array, actions: jax.Array, arena: Arena) -> tuple[jax.Array, jax.Array]:
    return rollout.replay(arena.game, arena.test_key(entropy), arena.schedule.episodes, actions)


def sensitivities(setup: Setup, state: State, players: Players, arena: Arena) -> jax.Array:
    """AFS and APS [2, layer, column] of a progressive network, over its own states."""
    assert arena.static_position is not None
    ctx, task = context(setup, state, Clock(arena.position)), arena.static_position
    x = _sample(setup, state, arena, players, arena.key(setup.entropy, "probe", Clock())).x

    def score(model: rollout.NoisyPolicy, key: jax.Array) -> jax.Array:
        return rollout.evaluate(arena.game, model, key, PROBED_EPISODES, PROBED_STEPS)[0]

    fisher = sensitivity.fisher_sensitivity(sensitivity.feature_fisher(ctx, task, x))
    noise = sensitivity.perturbation_sensitivity(sensitivity.noisy_scores(ctx, task, x, score))
    return jnp.stack([fisher, noise])


def _policy(setup: Setup, state: State, arena: Arena) -> rollout.Policy:
    return lambda x: step.predict(setup, state, x, jnp.full(len(x), arena.position))


def _collect(
    setup: Setup, state: State, arena: Arena, players: Players, key: jax.Array, horizon: int
) -> tuple[Players, Rollout]:
    objective = setup.problem.objective
    assert isinstance(objective, PPO)
    return rollout.collect(
        arena.game, _policy(setup, state, arena), objective, players, key, horizon
    )


def _sample(setup: Setup, state: State, arena: Arena, players: Players, key: jax.Array) -> Rollout:
    plan = arena.schedule
    rows = min(SAMPLED_ROWS, 4 * plan.rows)
    return _collect(setup, state, arena, players, key, -(-rows // plan.environments))[1]
