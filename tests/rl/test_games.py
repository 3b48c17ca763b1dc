import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cl_jax.errors import UserError
from cl_jax.rl import maze, rollout, tasks
from cl_jax.rl.game import observation_of
from cl_jax.rl.gymnax_games import gymnax_game
from cl_jax.rl.ppo import PPO

KEY = jax.random.key(0)


def trace_a_rollout(game):
    def policy(x):
        return jnp.zeros((len(x), game.actions + 1))

    def play():
        rows = rollout.collect(game, policy, PPO(), rollout.start(game, KEY, 2), KEY, 3)[1]
        return rows, game.draw(game.reset(KEY))

    return jax.eval_shape(play)


@pytest.mark.parametrize(
    "name", ["Pendulum-v1", "FrozenLake-misc", "Reacher-misc", "DeepSea-bsuite"]
)
def test_any_kind_of_gymnax_environment_can_be_played(name):
    game = tasks.task(name).game
    rows, picture = trace_a_rollout(game)
    assert rows.x.shape == (6, *observation_of(game).shape)
    assert picture.shape[2:] == (3,)


def test_continuous_controls_become_a_grid():
    np.testing.assert_array_equal(gymnax_game("Pendulum-v1").controls, [[-2], [-1], [0], [1], [2]])


def test_a_gymnax_time_limit_is_no_true_end():
    import gymnax

    environment, params = gymnax.make("CartPole-v1")
    game = tasks.as_task((environment, params.replace(max_steps_in_episode=1))).game
    outcome = jax.jit(lambda: game.step(KEY, game.reset(KEY), 0))()
    assert outcome.truncated and not outcome.terminated


def test_the_variants_of_a_soup():
    soup = tasks.soup("Catch-bsuite")
    assert len({jax.tree.structure(task.game) for task in soup.tasks}) == 1
    x = np.random.default_rng(0).random((10, 5), np.float32)
    plain, noisy, white, inverted, *flips = (t.game.observe((x, None)) for t in soup.tasks)
    np.testing.assert_array_equal(plain, x)
    assert 0.2 < np.std(noisy - x) < 0.4
    np.testing.assert_allclose([white, inverted], [0.75 * x + 0.25, 1 - x], atol=1e-6)
    np.testing.assert_array_equal(flips, [x[:, ::-1], x[::-1], x[::-1, ::-1]])
    assert (soup.depth, soup.position(5)) == (2, 1)
    assert soup.names[:2] == ["Catch-bsuite", "Catch-bsuite:noisy"]


def test_games_are_padded_to_one_shape():
    games = tasks.sequence(["Breakout-MinAtar:full", "SpaceInvaders-MinAtar:full"]).tasks
    assert {(observation_of(t.game).shape, t.game.actions) for t in games} == {((10, 10, 6), 6)}
    mixed = tasks.sequence(["CartPole-v1", "Catch-bsuite"]).tasks
    seen = mixed[0].game.observe((np.ones(4), None))
    np.testing.assert_array_equal(seen, [1] * 4 + [0] * 46)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["Cartpole-v1"], "Did you mean 'CartPole-v1'"),
        (["maze/orchid"], "Did you mean 'orchard'"),
        (["Catch-bsuite:blue"], "Unknown variant"),
        (["CartPole-v1:hflip"], "need a grid"),
        ([3], "not 3"),
        ([], "1 to 64 tasks"),
        ("Catch-bsuite", "Give a list"),
        (maze.level("ring"), "Give a list"),
    ],
)
def test_bad_tasks_are_refused(given, message):
    with pytest.raises(UserError, match=message):
        tasks.sequence(given)


@pytest.mark.parametrize(
    ("module", "name", "extra"), [("gymnax", "Snake-misc", "rl"), ("ale_py", "atari/pong", "atari")]
)
def test_a_missing_extra_says_what_to_install(monkeypatch, module, name, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install 'cl-jax\[{extra}\]'"):
        tasks.task(name)


def test_rays_stop_where_marching_meets_a_wall():
    level, random = maze.level("pillars"), np.random.default_rng(0)
    cast = jax.jit(level.cast)
    for cell in np.argwhere(~level.walls):
        position, rays = cell + random.uniform(0.1, 0.9, 2), random.normal(size=(8, 2))
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        lengths = np.arange(0, 10, 1e-4)
        cells = np.clip(position + lengths[:, None, None] * rays, 0, 6).astype(int)
        marched = lengths[level.walls[cells[..., 0], cells[..., 1]].argmax(0)]
        np.testing.assert_allclose(cast(position, rays)[0], marched, atol=1e-3)


def test_the_walker_sees_and_eats_what_lies_ahead_and_stops_at_walls():
    level = maze.level("plums")
    step, observe = jax.jit(level.step), jax.jit(level.observe)
    items = np.full((9, 2), 5.5, np.float32)
    items[0], items[-1] = (1.5, 3.5), (1.5, 5.5)
    state = maze.Walker(jnp.array([1.5, 1.5]), jnp.float32(0), items, np.ones(9, bool), 0)
    np.testing.assert_allclose(observe(state)[4, 8], maze.ITEMS["plum"], atol=0.05)
    behind_a_wall = state._replace(position=jnp.array([4.5, 3.5]), heading=jnp.float32(-np.pi / 2))
    empty = behind_a_wall._replace(present=np.zeros(9, bool))
    np.testing.assert_array_equal(observe(behind_a_wall)[:, :8], observe(empty)[:, :8])
    rewards = []
    for _ in range(level.time_limit):
        state, reward, ended, late = step(KEY, state, 0)
        rewards.append(float(reward))
    assert [reward for reward in rewards if reward] == [1, -1]
    assert late and not ended and 5 < state.position[1] < 6


def test_a_maze_starts_on_distinct_free_cells():
    level = maze.level("ring")
    states = jax.jit(jax.vmap(level.reset))(jax.random.split(KEY, 50))
    cells = np.concatenate([states.position[:, None], states.items], 1).astype(int)
    assert not level.walls[cells[..., 0], cells[..., 1]].any()
    assert all(len(np.unique(places, axis=0)) == 10 for places in cells)


def test_atari_is_a_pure_function_of_its_state():
    pytest.importorskip("ale_py")
    game = tasks.task("atari/pong").game

    @jax.jit
    def play(keys, actions):
        def one(key, action):
            def step(state, _):
                outcome = game.step(key, state, action)
                return outcome.state, (game.observe(outcome.state), outcome.reward)

            return jax.lax.scan(step, game.reset(key), length=80)[1]

        return jax.vmap(one)(keys, actions)

    keys = jax.random.split(KEY)
    frames, rewards = play(keys, jnp.array([0, 3]))
    again, _ = play(keys[::-1], jnp.array([3, 0]))
    np.testing.assert_array_equal(frames, again[::-1])
    assert frames.shape == (2, 80, 84, 84, 4) and (frames[0] != frames[1]).any()
    assert rewards[0].sum() == -1  # An idle player loses the first point.
