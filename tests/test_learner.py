import dataclasses
import json
from pathlib import Path

import chex
import jax
import numpy as np
import optax
import pytest
from flax import linen as nn

import cl_jax as cl
from cl_jax.errors import UserError
from cl_jax.learner import Learner
from cl_jax.strategies.registry import STRATEGIES
from cl_jax.strategies.settings import number
from cl_jax.training import recipe

FIXTURE = Path(__file__).parent / "fixtures" / "learner_format_1"
MODEL = cl.models.MLP((16,))
ADAM = cl.optimizer("adam", learning_rate=0.02)
BLANK = Learner(MODEL, cl.Replay(capacity=40), ADAM, steps=150, batch_size=16)
CENTRES = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])


def blobs(*classes, rows=20, seed=0):
    """Well-parted classes, in one column of thousands and one of thousandths."""
    y = np.repeat(classes, rows)
    x = CENTRES[y] + np.random.default_rng(seed).normal(0, 0.1, (len(y), 2))
    return x * [5000, 0.001] + [20000, 0], y


def month(*labelled, seed=0):
    classes, labels = zip(*labelled, strict=True)
    return blobs(*classes, seed=seed)[0], np.repeat(labels, 20)


MAY, JUNE = month((0, 40), (1, 7)), month((1, "7"), (2, "pear"), seed=1)
JULY = month((3, -2))


@pytest.fixture(scope="module")
def june():
    return BLANK.learn(*MAY, name="May").learn(*JUNE, name="June")


def test_labels_come_back_as_given_and_old_classes_are_kept(june):
    x, _ = blobs(0, 1, 2, rows=1, seed=5)
    assert june.labels == (7, 40, "pear") and june.predict(x).tolist() == [40, 7, "pear"]
    assert june.probabilities(x).argmax(1).tolist() == [1, 0, 2]
    np.testing.assert_allclose(june.probabilities(x).sum(1), 1)
    np.testing.assert_array_equal(june.scores, [[1, np.nan], [1, 1]])
    assert june.evaluate(x, ["40", "7", "plum"]) == pytest.approx(2 / 3)
    assert BLANK.tasks == () and june.tasks == ("May", "June")


def test_tomorrow_equals_today(june, tmp_path):
    june.save(tmp_path)
    today, tomorrow = june.learn(*JULY), Learner.load(tmp_path).learn(*JULY)
    chex.assert_trees_all_equal(today.experience.state, tomorrow.experience.state)
    np.testing.assert_array_equal(today.scores, tomorrow.scores)
    assert tomorrow.labels == (7, 40, "pear", -2) and tomorrow.tasks[2] == "task 3"
    assert tomorrow.scores[2].min() > 0.85


def test_it_equals_run_where_no_class_is_new_and_a_run_can_go_on_as_a_learner():
    (x0, y0), (x1, y1) = blobs(0, 1), blobs(0, 1, seed=1)
    data = cl.from_arrays(np.r_[x0, x1], np.r_[y0, 1 - y1], task_train=np.repeat(["a", "b"], 40))
    kept = {}

    def watch(part, stage):
        if stage == 2:
            kept["run"] = Learner.from_part(part)

    options = {"steps": 150, "batch_size": 16, "watch": watch}
    results = cl.run(cl.streams.given(data), MODEL, BLANK.strategy, ADAM, **options)
    stepwise = BLANK.learn(data)
    chex.assert_trees_all_equal(stepwise.experience.state, kept["run"].experience.state)
    for learner in (stepwise, kept["run"]):
        np.testing.assert_array_equal(learner.scores[1], results.runs[0].matrix[0, 2])
    np.testing.assert_array_equal(stepwise.outputs(x0), kept["run"].outputs(x0))
    assert kept["run"].learn(*month((1, 1), (2, "new"))).labels == (0, 1, "new")


def test_scaling_never_sees_held_out_or_later_rows(june):
    held = june.experience.x_held[:8]
    trained = [row for row in MAY[0].astype(np.float32) if not (row == held).all(1).any()]
    assert len(trained) == 32
    np.testing.assert_allclose(june.experience.scaling[0].shift, np.mean(trained, 0), 1e-5)


def test_examples_are_learned_once_and_a_name_is_used_once(june):
    with pytest.warns(match="had these examples: skipped"):
        assert june.learn(*MAY) is june and june.learn(*JUNE, name="June") is june
    with pytest.raises(UserError, match="'May' was learned before. Choose another name"):
        june.learn(*JULY, name="May")


def test_regression_answers_in_the_units_of_the_data(tmp_path):
    x = blobs(0, 1, 2, 3)[0]
    y = 3 * x[:, 0] + 1e6
    Learner(MODEL, cl.Naive(), ADAM, steps=150).learn(x, y).save(tmp_path)
    learner = Learner.load(tmp_path)
    errors = learner.predict(x) - y
    assert learner.labels is None and errors.std() < 0.1 * y.std()
    assert learner.evaluate(x, y) == pytest.approx(np.mean(errors**2), 1e-3)
    assert learner.scores[0, 0] < 0.01 * y.var()


def test_frozen_columns_stay_bit_identical_as_tasks_arrive():
    first = Learner(MODEL, cl.Progressive(), ADAM, scenario="task", steps=60).learn(*MAY, name=1)
    second = first.learn(*month((0, "x"), (1, "y")), name=2)
    x = MAY[0][::20]
    np.testing.assert_array_equal(second.outputs(x, 1)[:, :2], first.outputs(x))
    assert second.predict(x, 1).tolist() == [40, 7] and second.predict(x, 2).tolist() == ["x", "y"]
    with pytest.raises(UserError, match="Name the task of these inputs: '1', '2'"):
        second.predict(x)


class Wide(nn.Module):
    units: int = 3

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.units, bias_init=nn.initializers.constant(np.arange(3.0) * 100))(x)


class Decay(cl.Strategy):
    rate: float = number(0.0)

    def loss(self, ctx, memory, new, old):
        return self.rate * optax.tree.norm(ctx.params, squared=True)


def test_own_parts_are_passed_again_and_spare_outputs_are_never_predicted(tmp_path):
    own = Learner(Wide(), Decay(rate=1e-6), optax.sgd(0.1), steps=1).learn(*MAY, test_fraction=0)
    assert own.test_fraction == 0.2 and own.experience.lessons[0].trained == 40
    own.save(tmp_path)
    with pytest.raises(UserError, match="strategy of your own, Decay"):
        Learner.load(tmp_path)
    with pytest.raises(UserError, match="model of your own, Wide"):
        Learner.load(tmp_path, strategy=Decay())
    with pytest.raises(UserError, match="model is Wide, not MLP"):
        Learner.load(tmp_path, MODEL, Decay())
    loaded = Learner.load(tmp_path, Wide(), Decay())
    assert loaded.strategy.rate == 1e-6 and np.isnan(loaded.scores).all()
    assert set(loaded.predict(MAY[0])) == {40}
    with pytest.raises(UserError, match="pass your own optimizer"):
        loaded.learn(*JUNE)
    with pytest.raises(UserError, match="gives 3 outputs, and the class scenario needs 4"):
        own.learn(*month((2, "a"), (3, "b")))


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_named_strategy_is_saved_without_code(name):
    parts = (cl.models.CNN((4, 8)), STRATEGIES[name](), ADAM)
    record = json.loads(json.dumps(recipe.describe(*parts)))
    *rebuilt, optimizer = recipe.rebuild(record, None, None, None)
    assert rebuilt == list(parts[:2]) and optimizer.keywords == ADAM.keywords
    assert jax.tree.structure(rebuilt[1]) == jax.tree.structure(parts[1])


def test_format_1_still_predicts_and_learns():
    learner = Learner.load(FIXTURE)
    assert learner.predict(blobs(0, 1, 2, rows=1)[0]).tolist() == [40, 7, "pear"]
    assert learner.learn(*JULY).scores[2].min() > 0.85


def test_a_damaged_or_newer_file_is_named(tmp_path):
    content, path = (FIXTURE / "learner.npz").read_bytes(), tmp_path / "learner.npz"
    with pytest.raises(UserError, match="no saved learner"):
        Learner.load(tmp_path)
    for damaged in (b"", content[:-100], content[:500] + b"x" + content[501:]):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="learner.npz is damaged"):
            Learner.load(tmp_path)
    np.savez(path, np.frombuffer(b'{"format": 2}', np.uint8))
    with pytest.raises(UserError, match="format 2.*Upgrade"):
        Learner.load(tmp_path)


def test_a_failed_save_leaves_the_last_learner(june, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    june.save(tmp_path)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(UserError, match="intact. No space"):
        dataclasses.replace(june, seed=1).save(tmp_path)
    assert Learner.load(tmp_path).seed == 0 and len(list(tmp_path.iterdir())) == 1


def test_mistakes_are_named(june):
    with pytest.raises(UserError, match="Keep what `learn` returns"):
        BLANK.predict(MAY[0])
    with pytest.raises(UserError, match="all tasks at once"):
        Learner(strategy=cl.Joint())
    with pytest.raises(UserError, match="another model or strategy"):
        dataclasses.replace(june, model=cl.models.MLP((8,))).learn(*JULY)
    with pytest.raises(UserError, match="GiB. The limit is"):
        Learner(cl.models.MLP((10**6, 10**6))).learn(*MAY)
    with pytest.raises(UserError, match="diverged"):
        dataclasses.replace(BLANK, optimizer=cl.optimizer("adam", learning_rate=1e30)).learn(*MAY)
