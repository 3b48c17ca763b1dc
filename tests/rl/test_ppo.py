import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from cl_jax.rl import rollout
from cl_jax.rl.game import Game, Outcome
from cl_jax.rl.ppo import PPO, Targets

HALVES = PPO(discount=0.5, trace_decay=0.5)


class Counter(Game):
    """The state counts steps. Each pays 1, and the third ends the episode, or hits its limit."""

    ends: bool = struct.field(pytree_node=False)
    limited: bool = struct.field(pytree_node=False)
    actions = 2

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        last = state == 2
        return Outcome(state + 1, jnp.float32(1), last & self.ends, last & self.limited)

    def observe(self, state):
        return state[None].astype(float)


def valued(x):
    """A uniform policy, with V(s) = 4 (s + 1)."""
    return jnp.concatenate([jnp.zeros((len(x), 2)), 4 * (x + 1)], -1)


def five_steps(game):
    key = jax.random.key(0)
    collect = jax.jit(
        lambda: rollout.collect(game, valued, HALVES, rollout.start(game, key, 1), key, 5)
    )
    return collect()


def test_a_true_end_earns_nothing_more():
    # States 0 1 2 | 0 1, and 2 to come. Surprises: 1+4-4, 1+6-8, 1+0-12 | 1, -1.
    players, rows = five_steps(Counter(ends=True, limited=False))
    np.testing.assert_array_equal(rows.x[:, 0], [0, 1, 2, 0, 1])
    np.testing.assert_allclose(rows.y.advantage, [1 - 3.75 / 4, -1 - 11 / 4, -11, 1 - 1 / 4, -1])
    np.testing.assert_allclose(rows.y.value - rows.y.advantage, [4, 8, 12, 4, 8])
    np.testing.assert_allclose(rows.y.log_probability, np.log(0.5), rtol=1e-6)
    assert (rows.returns, rows.episodes, players.earned[0]) == (3, 1, 2)


def test_a_time_limit_counts_the_value_of_the_last_state():
    # The third surprise is now 1 + V(3) / 2 - 12 = -3, with V(3) = 16 and not the new V(0) = 4.
    _, rows = five_steps(Counter(ends=False, limited=True))
    np.testing.assert_allclose(rows.y.advantage, [1 - 1.75 / 4, -1 - 3 / 4, -3, 0.75, -1])


def test_an_end_at_the_time_limit_is_a_true_end():
    _, rows = five_steps(Counter(ends=True, limited=True))
    assert rows.y.advantage[2] == -11


def test_the_loss_by_hand():
    outputs = jnp.tile(jnp.log(jnp.array([0.75, 0.25, np.e**2])), (4, 1))
    # Ratios 1.5, 1.5, 0.5 and 0.5. The clip only ever takes the less favourable side.
    y = Targets(jnp.array([0, 0, 1, 1]), jnp.log(0.5), jnp.array([1.0, -1, 1, -1]), 5.0)
    entropy = -0.75 * np.log(0.75) - 0.25 * np.log(0.25)
    expected = -np.array([1.2, -1.5, 0.5, -0.8]) + 0.25 * 9 - 0.01 * entropy
    np.testing.assert_allclose(PPO().loss(outputs, y), expected, rtol=1e-5)


def test_the_fisher_is_the_policys():
    p = np.array([0.2, 0.3, 0.5])
    outputs = jnp.array([[*np.log(p), 7.0]])
    (root,) = PPO().fisher_root(outputs)
    expected = np.pad(np.diag(p) - np.outer(p, p), (0, 1))
    np.testing.assert_allclose(root.T @ root, expected, atol=1e-6)
    assert PPO().sampled_gradient(outputs, jax.random.key(0))[0, -1] == 0
    assert PPO().divergence(outputs, outputs.at[0, -1].set(0), 1.0) == 0


def test_actions_follow_the_policy():
    game, key = Counter(ends=True, limited=False), jax.random.key(1)

    def policy(x):
        return jnp.tile(jnp.log(jnp.array([0.2, 0.8, 1])), (len(x), 1))

    _, rows = jax.jit(
        lambda: rollout.collect(game, policy, HALVES, rollout.start(game, key, 100), key, 100)
    )()
    assert abs(rows.y.action.mean() - 0.8) < 0.015


def test_evaluation_counts_one_episode_a_player_and_shows_divergence():
    game, key = Counter(ends=True, limited=False), jax.random.key(0)

    @jax.jit
    def score(factor, limit):
        return rollout.evaluate(game, lambda x, _: factor * valued(x), key, 4, limit)[0]

    assert (score(1.0, 100), score(1.0, 2)) == (3, 2)
    assert np.isnan(score(np.nan, 100))
