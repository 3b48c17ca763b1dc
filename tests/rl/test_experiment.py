"""On two-armed bandits, which compile quickly and whose right answers are known."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cl_jax as cl
from cl_jax import experiment, rl
from cl_jax.context import Clock
from cl_jax.errors import UserError
from cl_jax.rl import programs, rollout
from cl_jax.rl.course import GameCourse, _mean_returns
from cl_jax.rl.optimizer import adam
from cl_jax.rl.schedule import Schedule
from cl_jax.strategies.registry import STRATEGIES
from cl_jax.training.checkpoint import Checkpoints
from cl_jax.training.loop import Member, state_shapes


class Bandit(rl.Game):
    """Episodes of one step. The arm `good` pays 1."""

    good: int
    actions = 2

    def reset(self, key):
        return jnp.int32(0)

    def step(self, key, state, action):
        paid = jnp.float32(action == self.good)
        return rl.Outcome(state, paid, jnp.bool_(True), jnp.bool_(False))

    def observe(self, state):
        return jnp.ones(3)


LEFT, RIGHT = rl.Task("left", Bandit(np.int32(0)), 0.0), rl.Task("right", Bandit(np.int32(1)), 0.0)
SOUP = rl.branches(LEFT, [RIGHT, LEFT._replace(name="left again")])
MODEL = rl.Agent((8,))
PLAN = {"steps": 32 * 30, "environments": 8, "horizon": 4, "epochs": 1, "episodes": 32}


def run(tasks, strategies, **options):
    return rl.run(tasks, MODEL, strategies, 0.02, 2, first_learning_rate=0.02, **PLAN | options)


@pytest.fixture(scope="module")
def soup():
    return run(SOUP, [cl.Naive(), cl.Progressive()])


def matrices(results, name):
    return results[name].extras["targets"]["matrices"]  # [seed, target, stage, task]


def test_scratch_always_runs_and_is_the_measure(soup):
    assert soup.labels == ["separate", "naive", "progressive"]
    assert (soup.config["first_learning_rate"], soup.config["ppo"]["clip"]) == (0.02, 0.2)
    assert soup.metric == "return" and soup["naive"].steps == 3 * PLAN["steps"]
    np.testing.assert_allclose(soup["separate"].extras["transfer"].mean(0), 100)
    own, scratch = (np.array(soup[n].extras["targets"]["curves"]) for n in ("naive", "separate"))
    lengths = np.diff(soup["naive"].extras["targets"]["steps"][0], prepend=0)
    expected = 100 * (own @ lengths).T / (scratch @ lengths).mean(1)
    np.testing.assert_allclose(soup["naive"].extras["transfer"], expected)


def test_each_target_starts_from_the_source(soup):
    naive = soup["naive"]
    assert (naive.matrix[:, 1, 0] > 0.9).all()
    right, left_again = naive.extras["targets"]["curves"]
    assert (right[:, 0] < 0.2).all() and (left_again[:, 0] > 0.8).all()
    np.testing.assert_allclose(naive.matrix, matrices(soup, "naive").mean(1))


def test_finetuning_forgets_and_progressive_does_not(soup):
    naive, progressive = matrices(soup, "naive"), matrices(soup, "progressive")
    learned = naive[:, 0, 2, 1] > 0.9
    assert learned.any() and (naive[learned, 0, 2, 0] < 0.1).all()
    np.testing.assert_array_equal(progressive[:, :, 2, 0], progressive[:, :, 1, 0])
    assert (progressive[:, :, 2] > 0.9).all()


def test_the_report_has_transfer_sensitivities_and_films(soup, tmp_path):
    soup.save(tmp_path)
    loaded = cl.Results.load(tmp_path)
    kinds = {type(block).__name__ for section in loaded.sections for block in section.blocks}
    assert kinds == {"HeatMap", "Chart", "Network", "Animation"}
    afs = np.array(loaded["progressive"].extras["afs"])  # [target, seed, layer, column]
    assert afs.shape == np.shape(loaded["progressive"].extras["aps"]) == (2, 2, 1, 2)
    np.testing.assert_allclose(afs.sum(-1), 1, rtol=1e-5)


def test_a_sequence_carries_on_from_task_to_task():
    results = run([LEFT, RIGHT, RIGHT], cl.Naive(), first_steps=32)
    starts = {one.name: one.extras["targets"]["curves"][1][:, 0] for one in results.runs}
    assert (starts["naive"] > 0.9).all() and (starts["separate"] < 0.8).all()
    assert results["naive"].extras["transfer"].shape == (2, 2)


@pytest.mark.parametrize("saves", [3, 9, 14])
def test_an_interrupted_run_resumes_to_the_same_results(soup, tmp_path, monkeypatch, saves):
    """Chunks of 7 rollouts: it stops within the source, and within each target."""
    train, calls = GameCourse.train, itertools.count(1)
    monkeypatch.setattr(
        GameCourse, "train", lambda self, part, most: train(self, part, min(most, 7))
    )

    def due(self, boundary):
        if (call := next(calls)) == saves + 1:
            raise KeyboardInterrupt
        return call == saves

    monkeypatch.setattr(Checkpoints, "due", due)
    course = GameCourse(SOUP, MODEL, Schedule(**PLAN), rl.PPO())
    variants = [experiment.Variant("progressive", cl.Progressive(), adam(0.02))]
    with pytest.raises(KeyboardInterrupt):
        experiment.compare(course, variants, 2, tmp_path)
    assert Checkpoints(tmp_path).restore() is not None
    (resumed,) = experiment.compare(course, variants, 2, tmp_path)
    whole = soup["progressive"].extras
    np.testing.assert_array_equal(resumed.extras["afs"], whole["afs"])
    curves = resumed.extras["training_curve"]["score"][:, programs.CURVE_POINTS :]
    np.testing.assert_array_equal(curves, np.hstack(whole["targets"]["curves"]))


@pytest.mark.parametrize("name", ["ewc", "anchor"])
def test_a_penalty_holds_on_to_the_old_policy(name):
    strategies = {"free": STRATEGIES[name](strength=0.0), "held": STRATEGIES[name](strength=1e6)}
    results = run([LEFT, RIGHT], strategies, first_steps=32 * 4)
    assert (results["free"].matrix[:, 2, 1] > 0.9).all()
    np.testing.assert_allclose(results["held"].matrix[:, 2], results["held"].matrix[:, 1], atol=0.2)


@pytest.mark.parametrize("name", ["packnet", "lora"])
def test_a_frozen_base_keeps_the_source_exactly(name):
    kept = matrices(run(SOUP, STRATEGIES[name]()), name)
    np.testing.assert_array_equal(kept[:, :, 2, 0], kept[:, :, 1, 0])
    assert (kept[:, :, 2] > 0.8).all()


@pytest.mark.parametrize("name", ["lora", "head_only", "random_column"])
def test_training_keeps_the_shapes_of_a_convolutional_agent(name):
    class Grid(Bandit):
        def observe(self, state):
            return jnp.ones((4, 4, 2))

    model = rl.Agent((8,), (4,), (2,), (1,))
    course = GameCourse(rl.sequence([Grid(np.int32(0))] * 2), model, Schedule(**PLAN), rl.PPO())
    setup = course.setup(Member(0, course.prepare(STRATEGIES[name]()), adam(0.02)), 1, -1)
    arena, clock, state = course.arena(1), Clock(1, 0, 0, 1), state_shapes(setup)
    carry = (state, jax.eval_shape(programs.begin, setup.entropy, arena, clock))
    after, _ = jax.eval_shape(programs.train, setup, carry, arena, clock, np.ones(2, int), 1)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)


@pytest.mark.parametrize(
    ("strategy", "options", "message"),
    [
        (cl.Joint(), {}, "play by the current policy"),
        (cl.Replay(), {}, "play by the current policy"),
        (cl.Naive(), {"minibatches": 5}, "must divide"),
        (cl.Naive(), {"horizen": 4}, "Unknown option 'horizen'. Did you mean 'horizon'"),
        (cl.Naive(), {"steps": 0}, "steps must be"),
        (cl.Naive(), {"steps": 10**11}, "Lower steps"),
        (cl.Naive(), {"objective": rl.PPO(discount=2.0)}, "ppo.discount"),
        (cl.Naive(), {"objective": "ppo"}, "like rl.PPO"),
    ],
)
def test_bad_experiments_are_refused(strategy, options, message):
    with pytest.raises(UserError, match=message):
        run(SOUP, strategy, **options)


def test_a_model_of_the_wrong_size_is_refused():
    with pytest.raises(UserError, match="gives 2 outputs, and needs 3"):
        rl.run(SOUP, cl.models.MLP((4,), outputs=2), cl.Naive())


def test_a_curve_holds_its_value_until_an_episode_ends():
    returns, episodes = np.array([[0.0, 6, 0, 5], [0] * 4]), np.array([[0, 2, 0, 1], [0] * 4])
    curve = _mean_returns(returns, episodes)
    np.testing.assert_array_equal(curve, [[3, 3, 3, 5], [np.nan] * 4])


def test_shuffles_are_permutations():
    orders = np.array(jax.jit(lambda: programs.shuffles(jax.random.key(0), 2000, 5))())
    assert (np.sort(orders) == np.arange(5)).all() and len(np.unique(orders, axis=0)) == 120


def test_a_film_shows_the_episodes_that_were_scored():
    class Walk(Bandit):
        """Drifts by chance and by the action, and shows its reward so far."""

        def reset(self, key):
            return jnp.zeros(2)

        def step(self, key, state, action):
            paid = (action + jax.random.uniform(key)) / 8
            return rl.Outcome(state + jnp.array([paid, 1]), paid, state[1] == 2, jnp.bool_(False))

        def observe(self, state):
            return state[:1]

    @jax.jit
    def both(key):
        score, actions = rollout.evaluate(Walk(0), lambda x, _: jnp.zeros((4, 3)), key, 4, 99)
        return score, *rollout.replay(Walk(0), key, 4, actions)

    score, pictures, shown = both(jax.random.key(0))
    np.testing.assert_array_equal(shown.sum(1), 4)
    np.testing.assert_allclose(pictures[:, 3].mean() / 255, score, atol=1 / 255)
