import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen as nn

import cl_jax as cl
from cl_jax.data import order, synthetic
from cl_jax.data.dataset import Dataset
from cl_jax.training import capacity, sweep
from cl_jax.training.checkpoint import Checkpoints

pytestmark = pytest.mark.usefixtures("exact_products", "hasty")
GLYPHS = synthetic.glyphs(20, 10)
STREAM = cl.streams.split(GLYPHS, 3)
MODEL = cl.models.MLP((8,))
SGD = cl.optimizer("sgd", learning_rate=0.1)
PLAIN_SGD = optax.sgd(2e-5)


def weights(part, stage):
    return {"w": part.lanes.fetch(part.state.variables["params"]["Dense_0"]["kernel"])}


def final_weights(run):
    return run.extras["watched"]["w"][:, -1]


def test_a_sweep_compiles_once_and_each_seed_equals_itself_alone(compiled, monkeypatch):
    monkeypatch.setattr(capacity, "CPU_LANES", 2)  # so that the sweep needs several parts
    model = cl.models.MLP((7,), dropout=0.2, batch_norm=True)
    chains = [cl.chain(cl.Replay(capacity=16), cl.EWC(strength)) for strength in (0, 1.5, 30)]
    options = {"epochs": 2, "batch_size": 16, "watch": weights}
    swept = cl.run(STREAM, model, chains, SGD, seeds=5, **options)
    assert sorted(compiled) == ["consolidate", "evaluate", "init_state", "train"]

    alone = cl.run(STREAM, model, chains[2], SGD, seeds=[4], **options).runs[0]
    np.testing.assert_allclose(final_weights(swept.runs[2])[4:], final_weights(alone), atol=1e-5)
    np.testing.assert_allclose(swept.runs[2].matrix[4:], alone.matrix)
    assert not np.allclose(final_weights(swept.runs[0])[4:], final_weights(alone), atol=1e-4)
    starts = [run.extras["watched"]["w"][:, 0] for run in swept.runs]
    np.testing.assert_array_equal(starts[0], starts[2])


@pytest.mark.parametrize("reset", [False, True])
def test_training_equals_a_plain_optax_loop(reset):
    model, optimizer, states = cl.models.MLP((8,), 10), optax.adam(0.01), []

    def keep(part, stage):
        states.append(jax.tree.map(lambda a: a[0], part.lanes.fetch(part.state.variables)))

    options = {"batch_size": 80, "epochs": 3, "reset_optimizer": reset, "watch": keep}
    run = cl.run(STREAM, model, cl.Naive(), optimizer, **options).runs[0]

    @jax.jit
    def plain_step(variables, moments, x, y):
        def loss(variables):
            logits = model.apply(variables, x / 255)
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        updates, moments = optimizer.update(jax.grad(loss)(variables), moments)
        return optax.apply_updates(variables, updates), moments

    variables, moments = states[0], optimizer.init(states[0])
    for task in STREAM.tasks(0):  # Each fits in one batch, so the order of rows does not matter.
        moments = optimizer.init(variables) if reset else moments
        for _ in range(3):
            x, y = GLYPHS.x_train[task.train], GLYPHS.y_train[task.train]
            variables, moments = plain_step(variables, moments, x, y)
    chex.assert_trees_all_close(states[-1], variables, atol=2e-4)
    right = model.apply(variables, GLYPHS.x_test / 255).argmax(1) == GLYPHS.y_test
    np.testing.assert_allclose(run.matrix[0, -1], [right[t.test].mean() for t in STREAM.tasks(0)])
    np.testing.assert_array_equal(run.extras["examples_seen"], [240, 180, 180])


def test_an_epoch_shows_each_example_once_and_joint_mixes_them():
    class Counter(cl.Strategy):
        neutral = True

        def init(self, ctx):
            return jnp.zeros(50)

        def observe(self, ctx, memory, step):
            return memory.at[jnp.int32(step.batch.x[:, 0])].add(step.batch.weight)

    x, y = np.arange(50, dtype=np.float32)[:, None], np.int32(np.arange(50) >= 37)
    stream = cl.streams.split(Dataset(x, y, x, y, (0, 1)), 2)

    def counts(part, stage):
        return {"counts": part.lanes.fetch(jax.tree.leaves(part.state.memory)[0])}

    strategies = [Counter(), cl.chain(cl.Joint(), Counter())]
    results = cl.run(stream, MODEL, strategies, SGD, batch_size=8, epochs=1, watch=counts)
    in_turn, mixed = (run.extras["watched"]["counts"][0] for run in results.runs)
    np.testing.assert_array_equal(in_turn, [0 * y, y == 0, 1 + 0 * y])
    assert mixed[1, 37:].any()
    np.testing.assert_array_equal(mixed[2], 1)


def test_the_order_of_examples_does_not_depend_on_chunks():
    whole = order.Shuffle(7, 3, 1).between(0, 21_000)
    shuffle = order.Shuffle(7, 3, 1)
    for start, stop in ((8_000, 17_000), (17_000, 17_010), (5, 20)):
        np.testing.assert_array_equal(shuffle.between(start, stop), whole[start:stop])
    np.testing.assert_array_equal(np.sort(whole.reshape(-1, 7)), np.tile(np.arange(7), (3000, 1)))


@pytest.mark.parametrize("make", [cl.streams.permuted, cl.streams.rotated])
def test_training_and_test_share_a_transform(make):
    stream = make(synthetic.glyphs(40, 10), 2)
    run = cl.run(stream, cl.models.MLP((32,)), cl.Naive(), optax.adam(0.01), steps=100).runs[0]
    assert run.matrix[0, 1, 0] > 0.8 and run.matrix[0, 2, 1] > 0.8
    assert run.matrix[0, 1, 1] < run.matrix[0, 1, 0]


def test_rotation_agrees_with_numpy():
    image = np.arange(16).reshape(4, 4)
    np.testing.assert_array_equal(
        image.ravel()[cl.streams.rotation(4, 4, 90)], np.rot90(image).ravel()
    )


def test_interference_is_exact_for_a_quadratic_loss():
    class Weight(nn.Module):
        @nn.compact
        def __call__(self, x):
            return self.param("w", nn.initializers.constant(1.0), ()) * x

    x, y, task = np.ones((2, 1), np.float32), np.float32([[2], [-2]]), np.arange(2)
    data = Dataset(x, y, x, 100 + y, None, task, task, ("old", "new"))  # Test targets go unused.
    stream = cl.streams.given(data, "domain")
    run = cl.run(stream, Weight(), cl.Naive(), SGD, steps=(1, 3), interference=True).runs[0]
    w = -2 + 3.2 * 0.8 ** np.arange(4)
    found, change = run.extras["interference"], np.diff(w)
    np.testing.assert_allclose(found["predicted"][0], 2 * (w[:-1] - 2) * change, rtol=1e-5)
    np.testing.assert_allclose(found["second_order"][0], change**2, rtol=1e-5)
    np.testing.assert_allclose(found["actual"][0], np.diff((w - 2) ** 2), rtol=1e-5)
    np.testing.assert_allclose(found["cosine"][0], -1, rtol=1e-5)
    np.testing.assert_array_equal(found["layers"]["w"], found["predicted"])


def test_a_diverged_seed_is_named():
    results = cl.run(STREAM, MODEL, cl.Naive(), cl.optimizer("sgd", learning_rate=1e30), steps=9)
    assert results.runs[0].diverged_seeds == [0]
    assert "diverged" in str(results)


def test_settings_are_chosen_without_test_data():
    wrong = dataclasses.replace(GLYPHS, y_test=np.roll(GLYPHS.y_test, 1))
    strategies = [cl.Replay(mix=mix) for mix in (0.0, 0.5)]
    scores = []
    for data in (GLYPHS, wrong):
        with pytest.warns(UserWarning, match="replay.mix .* 0.5, is at the edge"):
            stream = cl.streams.split(data, 3)
            results = cl.run(stream, MODEL, strategies, SGD, steps=100, choose=True)
        assert results["replay"].settings["replay.mix"] == 0.5
        scores.append([run.extras["validation"] for run in results.runs])
    assert scores[0] == scores[1]


def test_a_routed_score_never_sees_the_task():
    stream = cl.streams.split(GLYPHS, 2)
    strategy = cl.chain(cl.Separate(), cl.Router(clusters=1, rank=2))

    def told(part, stage):
        return {
            "same": (part.predict(GLYPHS.x_test, 0) == part.predict(GLYPHS.x_test, 1)).all((1, 2))
        }

    run = cl.run(stream, MODEL, strategy, optax.adam(0.02), steps=60, watch=told).runs[0]
    routing = run.extras["routing"]
    assert run.extras["watched"]["same"].all()
    assert 0.6 < run.matrix[0, -1].mean() <= routing["router_accuracy"][0]
    assert (run.matrix[0, -1] <= routing["with_label"][0]).all()
    assert routing["bytes"] > 0


def test_a_run_resumes_in_parts_of_another_size(tmp_path, monkeypatch):
    options = {"seeds": 7, "steps": 5, "watch": weights}
    whole = cl.run(STREAM, MODEL, cl.Naive(), SGD, **options).runs[0]
    calls = iter(range(1000))

    def due(self, boundary):
        if (call := next(calls)) == 4:
            raise KeyboardInterrupt
        return call == 3

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "due", due)
        cl.run(STREAM, MODEL, cl.Naive(), SGD, checkpoints=tmp_path, **options)
    monkeypatch.setattr(sweep, "lanes_per_device", lambda *_: 1)
    resumed = cl.run(STREAM, MODEL, cl.Naive(), SGD, checkpoints=tmp_path, **options).runs[0]
    np.testing.assert_allclose(final_weights(resumed), final_weights(whole), atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"strategy": cl.Joint()},
        {"optimizer": optax.sgd(1e-5)},
        {"model": cl.models.MLP((8,), activation="tanh")},
        {"stream": cl.streams.split(dataclasses.replace(GLYPHS, x_train=GLYPHS.x_train // 2), 3)},
        {"batch_size": 5},
    ],
)
def test_checkpoints_serve_only_their_own_experiment(change, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoints, "due", lambda self, boundary: boundary)
    same = {"stream": STREAM, "model": MODEL, "strategy": cl.Naive(), "optimizer": PLAIN_SGD}
    same |= {"steps": 2, "checkpoints": tmp_path}
    first = cl.run(**same).runs[0]
    with pytest.raises(cl.UserError, match="another experiment"):
        cl.run(**same | change)
    again = cl.run(**same | {"optimizer": optax.sgd(2e-5)}).runs[0]
    assert again.seconds == first.seconds


def test_an_accelerator_takes_as_many_lanes_as_fit(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    monkeypatch.setattr(capacity, "device_bytes", lambda: 21_000)
    # Half of the 20,000 that the data leaves holds 20 lanes of 4 * 100 + 100.
    assert capacity.lanes_per_device(40, 100, lambda: 100, 1000) == 20
    assert capacity.lanes_per_device(44, 100, lambda: 100, 1000) == 11
    monkeypatch.setenv("CL_JAX_LANES", "5")
    assert capacity.lanes_per_device(40, 100, lambda: 100, 1000) == 5
    monkeypatch.setenv("CL_JAX_LANES", "0")
    with pytest.raises(cl.UserError, match="CL_JAX_LANES must be"):
        capacity.lanes_per_device(40, 100, lambda: 100, 1000)


def test_bfloat16_learns_and_keeps_float32_weights():
    options = {"steps": 60, "watch": weights}
    full, half = (
        cl.run(STREAM, MODEL, cl.Naive(), SGD, precision=precision, **options).runs[0]
        for precision in ("float32", "bfloat16")
    )
    assert final_weights(half).dtype == np.float32
    assert 0 < np.abs(final_weights(half) - final_weights(full)).max() < 0.1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": cl.models.MLP((4,), 3)}, "gives 3 outputs.*needs 10"),
        ({"model": cl.models.MLP}, "instance of a Flax"),
        ({"model": cl.models.MLP((4,), activation="rellu")}, "Did you mean 'relu'"),
        ({"model": cl.models.MLP((0,))}, "at least 1"),
        ({"strategy": cl.EWC}, "Expected a strategy"),
        ({"strategy": cl.Replay(capacity=10**8)}, "GiB. The limit is"),
        ({"optimizer": optax.sgd}, "optax optimizer"),
        ({"seeds": 0}, "seeds must be"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"steps": (1, 2)}, "2 values for 3 tasks"),
        ({"epoch": 2}, "Did you mean 'epochs'"),
    ],
)
def test_mistakes_are_refused_before_anything_compiles(change, message, compiled, monkeypatch):
    monkeypatch.setattr(capacity, "device_bytes", lambda: 2**33)
    arguments = {"model": MODEL, "strategy": cl.Naive(), "optimizer": SGD, **change}
    with pytest.raises(cl.UserError, match=message):
        cl.run(STREAM, **arguments)
    assert not compiled


def test_data_too_large_for_the_device_is_refused(monkeypatch):
    monkeypatch.setattr(capacity, "device_bytes", lambda: 1000)
    with pytest.raises(cl.UserError, match="The data set needs .* The limit is"):
        cl.run(STREAM, MODEL, cl.Naive(), SGD)


def test_a_task_without_held_out_examples_is_refused():
    kept = GLYPHS.y_test < 5
    data = dataclasses.replace(GLYPHS, x_test=GLYPHS.x_test[kept], y_test=GLYPHS.y_test[kept])
    with pytest.raises(cl.UserError, match="'f to j' has no held-out examples"):
        cl.run(cl.streams.split(data, 2), MODEL, cl.Naive(), SGD)
