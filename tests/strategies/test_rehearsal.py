"""Single steps of the rehearsal family, against gradients worked out by hand.

Most use softmax regression, whose kernel gradient is x^T (dL / d logits).
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from scipy.special import expit, softmax

import cl_jax as cl
from cl_jax.context import Clock
from cl_jax.data.batches import Batch, Examples, Picks, TaskData
from cl_jax.memory.vae import VAE
from cl_jax.models.plain import MLP
from cl_jax.objectives import MASKED, Categorical
from cl_jax.problem import Problem, assign_heads
from cl_jax.strategies.icarl import herd
from cl_jax.training import step
from cl_jax.training.state import Setup, context, count_costs, entropy, init_state

ROWS, FEATURES, CLASSES = 4, 3, 6
LABELS = np.arange(CLASSES, dtype=np.int32).reshape(3, 2)
start, train_step, consolidate, predict = map(
    jax.jit, (init_state, step.train_step, step.consolidate, step.predict)
)


def rows(task, y=(0, 1, 0, 1)):
    x = np.random.default_rng(task).normal(size=(ROWS, FEATURES)).astype(np.float32)
    return Batch(x, np.int32(y) + 2 * task, np.full(ROWS, task, np.int32), np.ones(ROWS, "f"))


A, B, C = rows(0), rows(1), rows(2)


class Lane:
    """One seed under SGD with a rate of 1."""

    def __init__(self, strategy, scenario="class", hidden=(), shape=(FEATURES,)):
        heads = assign_heads(LABELS, CLASSES, shared=True) if scenario == "task" else None
        x, y = jax.ShapeDtypeStruct(shape, jnp.float32), jax.ShapeDtypeStruct((), jnp.int32)
        model = MLP(hidden, CLASSES, "tanh")
        problem = Problem(model, scenario, x, y, CLASSES, Categorical(), LABELS, heads)
        self.setup = Setup(problem, strategy, Partial(optax.sgd, 1.0), entropy(0), ROWS)
        self.state, self.steps = start(self.setup), 0

    @property
    def memory(self):
        return jax.tree.map(np.asarray, self.state.memory)

    @property
    def weights(self):
        """The first layer's kernel, with its bias as a last row."""
        return stacked(self.state.variables["params"])

    def step(self, batch):
        """Gives the gradient that was applied to `weights`."""
        clock = Clock(batch.task[0], 0, self.steps, 9)
        self.state, self.report = train_step(self.setup, self.state, batch, clock)
        self.steps += 1
        return stacked(self.report.grads)

    def end(self, batch):
        picks = Picks(np.arange(len(batch)), batch.task, batch.weight)
        data = TaskData(Examples(batch.x, batch.y), picks)
        self.state = consolidate(self.setup, self.state, data, Clock(batch.task[0]))

    def predict(self, batch):
        return np.asarray(predict(self.setup, self.state, batch.x, batch.task))


def stacked(params):
    return np.vstack([params["Dense_0"]["kernel"], params["Dense_0"]["bias"]])


def inputs(batch):
    return np.column_stack([batch.x, np.ones(len(batch))])


def back(batch, errors):
    return inputs(batch).T @ errors / len(batch)


def probabilities(weights, batch, among=range(CLASSES), temperature=1):
    logits = inputs(batch) @ weights / temperature
    return softmax(np.where(np.isin(np.arange(CLASSES), among), logits, -np.inf), 1)


def gradient(weights, batch, among=range(CLASSES)):
    return back(batch, probabilities(weights, batch, among) - np.eye(CLASSES)[batch.y])


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("weighting", "share"), [("fixed", 0.25), ("by_task", 2 / 3)])
def test_replay_mixes_the_two_losses(weighting, share):
    lane = Lane(cl.Replay(capacity=9, mix=0.25, weighting=weighting))
    w = lane.weights
    close(lane.step(A), gradient(w, A))
    w = lane.weights
    close(lane.step(C), (1 - share) * gradient(w, C) + share * gradient(w, A))


def test_replay_of_earlier_tasks_only_and_of_some_rows_only():
    class Choosy(cl.Replay):
        def storable(self, ctx, batch):
            return batch.y != 1

    lane = Lane(Choosy(capacity=9, rows=6, earlier_only=True))
    lane.step(A)
    assert lane.memory.offered == 0
    lane.end(A)
    lane.step(B)
    w = lane.weights
    close(lane.step(B), (gradient(w, B) + gradient(w, A[A.y == 0])) / 2)
    assert np.asarray(lane.report.seen).tolist() == [6, 4, 0]


def test_the_buffer_is_not_copied_in_each_step():
    """The working memory of a loop of steps could hold neither its inputs nor its outputs."""
    lane = Lane(cl.DERPP(capacity=100_000))

    def steps(state):
        def one(at, state):
            return step.train_step(lane.setup, state, A, Clock(step=at))[0]

        return jax.lax.fori_loop(0, 9, one, state)

    program = jax.jit(steps, donate_argnums=0).lower(lane.state).compile()
    assert program.memory_analysis().temp_size_in_bytes < lane.memory.slots.x.nbytes


@pytest.mark.parametrize(
    ("strategy", "scenario"),
    [(cl.DER(alpha=0.7), "task"), (cl.DERPP(alpha=0.7, beta=0.3), "class")],
)
def test_dark_replay_matches_the_outputs_from_before_the_update(strategy, scenario):
    lane = Lane(strategy, scenario)
    old, new = LABELS[:2] if scenario == "task" else [range(CLASSES)] * 2
    first = lane.weights
    lane.step(A)
    w = lane.weights
    drift = inputs(A) @ (w - first) * np.isin(np.arange(CLASSES), old)
    expected = gradient(w, B, new) + 0.7 * back(A, 2 * drift / len(old))
    close(lane.step(B), expected + getattr(strategy, "beta", 0) * gradient(w, A))


def test_agem_projects_only_a_gradient_that_conflicts():
    lane = Lane(cl.AGEM(capacity=9))
    w = lane.weights
    close(lane.step(A), gradient(w, A))
    lane.end(A)
    for batch, conflicts in ((A.replace(y=1 - A.y), True), (A.replace(x=2 * A.x), False)):
        new, old = gradient(lane.weights, batch), gradient(lane.weights, A)
        overlap = np.vdot(new, old)
        assert (overlap < 0) == conflicts
        close(lane.step(batch), new - conflicts * overlap / np.vdot(old, old) * old)


@pytest.mark.parametrize(
    ("scenario", "classes", "distilled"),
    [("task", "all", LABELS[:2]), ("class", "all", [range(6)]), ("class", "seen", [range(4)])],
)
def test_lwf_distils_the_last_boundary_in_the_third_task(scenario, classes, distilled):
    lane = Lane(cl.LwF(classes=classes), scenario)
    lane.step(B)
    lane.end(B)
    teacher = lane.weights
    lane.step(C)
    w = lane.weights
    drifts = [
        2 * back(C, probabilities(w, C, among, 2) - probabilities(teacher, C, among, 2))
        for among in distilled
    ]
    own = gradient(w, C, LABELS[2] if scenario == "task" else range(CLASSES))
    close(lane.step(C), own / 3 + 2 / 3 * np.mean(drifts, 0))


def test_er_ace_spares_the_classes_that_the_batch_lacks():
    lane = Lane(cl.ERACE(capacity=9))
    w = lane.weights
    close(lane.step(A), gradient(w, A))
    w, batch = lane.weights, rows(1, (1, 1, 1, 1))
    close(lane.step(batch), gradient(w, batch, [3, 4, 5]) + gradient(w, A))


def test_icarl_distils_old_classes_and_predicts_the_nearest_mean():
    lane = Lane(cl.ICaRL(capacity=4))
    lane.end(A)
    teacher = lane.weights
    lane.step(B)
    w = lane.weights

    def binary(batch):
        targets = np.eye(CLASSES)[batch.y]
        targets[:, :2] = expit(inputs(batch) @ teacher)[:, :2]
        return back(batch, (expit(inputs(batch) @ w) - targets) * (np.arange(CLASSES) < 4))

    close(lane.step(B), (binary(A) + binary(B)) / 2)

    def unit(x):
        return x / np.linalg.norm(x, axis=1, keepdims=True)

    means = unit(np.stack([unit(A.x[A.y == y]).mean(0) for y in (0, 1)]))
    outputs = lane.predict(C)
    close(outputs[:, :2], -np.sum((unit(C.x)[:, None] - means) ** 2, 2))
    assert (outputs[:, 2:] == MASKED).all()
    lane.end(B)
    assert sorted(lane.memory.buffer.slots.y) == [0, 1, 2, 3]


def test_herding_follows_the_papers_loop():
    random = np.random.default_rng(0)
    features = random.normal(size=(30, 5))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    y = random.permutation([0] * 20 + [1] * 3 + [2] * 7)  # Class 2 stands for padding.
    order = np.asarray(jax.jit(herd)(features, y == np.c_[[0, 1]], 6))
    for label in (0, 1):
        own, chosen = np.flatnonzero(y == label), []
        for _ in range(min(6, len(own))):
            gaps = {
                row: np.linalg.norm(features[own].mean(0) - features[[*chosen, row]].mean(0))
                for row in set(own) - set(chosen)
            }
            chosen.append(min(gaps, key=gaps.get))
        assert order[y[order] == label][:6].tolist() == chosen


def test_generative_replay_learns_the_teachers_labels_of_generated_rows():
    lane = Lane(cl.GenerativeReplay(hidden=4, latent=2))
    w = lane.weights
    close(lane.step(A), gradient(w, A))
    lane.end(A)
    teacher, decoder = lane.weights, lane.memory.decoder
    lane.step(C)
    ctx = context(lane.setup, lane.state, Clock(2, 0, lane.steps))
    dreamt = jax.jit(lambda new: lane.setup.strategy.rehearse(ctx, lane.state.memory, new))(C)
    dreamt = dreamt.replace(y=(inputs(dreamt) @ teacher).argmax(1))
    w = lane.weights
    close(lane.step(C), gradient(w, C) / 3 + 2 / 3 * gradient(w, dreamt))
    np.testing.assert_array_equal(stacked(lane.memory.decoder), stacked(decoder))
    assert (stacked(lane.memory.generator["decoder"]) != stacked(decoder)).any()


@pytest.mark.parametrize(("bernoulli", "error"), [(True, np.log(2)), (False, 0.5**2 / 0.2)])
def test_the_evidence_bound_of_a_constant_vae(bernoulli, error):
    """The posterior is N(2, e) for the one latent, and the decoder gives 0."""
    vae, x, key = VAE(3, 4, 1, bernoulli), np.full((1, 3), 0.5), jax.random.key(0)
    shapes = jax.eval_shape(vae.init, key, x, key, 0.1)
    variables = jax.tree.map(lambda a: np.zeros(a.shape, "f"), shapes)
    variables["params"]["encoder"]["Dense_2"]["bias"][:] = 2, 1
    close(jax.jit(vae.apply)(variables, x, key, 0.1), error + (4 + np.e - 2) / 2 / 3)


def test_gdumb_starts_afresh_and_trains_on_the_buffer_alone():
    sampling, learning = cl.GDumb(capacity=4, retrain_steps=7).phases(0)
    assert (sampling.steps(50), learning.steps(50), learning.reads_stream) == (0, 7, False)
    lane = Lane(sampling)
    lane.end(A)
    lane.state = lane.state.replace(variables=jax.tree.map(lambda a: a + 9, lane.state.variables))
    lane.end(B)
    w = lane.weights
    assert np.abs(w).max() < 1
    lane.setup = lane.setup.replace(strategy=learning)
    _, report = train_step(lane.setup, lane.state, C[:0], Clock(1, 1))
    close(stacked(report.grads), (gradient(w, A[:2]) + gradient(w, B[:2])) / 2)


def test_slow_weights_predict_with_the_weighted_mean_of_three_steps():
    lane, history = Lane(cl.SlowWeights(rate=0.5)), []
    for batch in (A, B, C):
        w = lane.weights
        close(lane.step(batch), gradient(w, batch))
        history.append(lane.weights)
    close(lane.predict(A), inputs(A) @ np.average(history, 0, [1, 2, 4]))
    assert count_costs(lane.state) == (w.size, w.nbytes + 4)


def test_xdg_silences_a_fixed_share_of_units_for_each_task():
    lane = Lane(cl.XdG(gated=0.7), "task", hidden=(10,))
    gates = lane.memory["Dense_1"]
    assert gates.sum(1).tolist() == [3, 3, 3]
    assert len(np.unique(gates, axis=0)) == 3
    head = np.asarray(lane.state.variables["params"]["Dense_1"]["kernel"])
    close(lane.predict(B)[:, 2:4], (np.tanh(inputs(B) @ lane.weights) * gates[1]) @ head[:, 2:4])
    np.testing.assert_array_equal(lane.step(B).any(0), gates[1])


def test_augment_gives_every_shift_and_mirror_equally_often():
    image = np.arange(1.0, 13).reshape(3, 4, 1)
    padded = [np.pad(one, ((1, 1), (1, 1), (0, 0))) for one in (image, image[:, ::-1])]
    forms = np.array([p[i : i + 3, j : j + 4] for p in padded for i in range(3) for j in range(3)])
    change = jax.jit(cl.Augment(flip=True, probability=0.9).change)
    changed = np.asarray(change(jax.random.key(0), np.tile(image, (20_000, 1, 1, 1))))
    matches = (changed[:, None] == forms).all((2, 3, 4))
    assert matches.any(1).all()
    np.testing.assert_allclose(matches.mean(0), 0.05 + 0.1 * (np.arange(18) == 4), atol=0.008)


def test_augment_changes_training_but_not_the_buffer_or_predictions():
    lane = Lane(cl.chain(cl.Replay(capacity=4), cl.Augment(probability=1.0)), shape=(2, 2, 1))
    flat = A.replace(x=np.arange(16, dtype="f").reshape(4, 4) / 16)
    images, w = flat.replace(x=flat.x.reshape(4, 2, 2, 1)), lane.weights
    close(lane.predict(images), inputs(flat) @ w)
    assert not np.allclose(lane.step(images), gradient(w, flat), atol=1e-3)
    np.testing.assert_array_equal(lane.memory[0].slots.x, images.x)


def test_bad_uses_are_named():
    with pytest.raises(cl.UserError, match="needs images"):
        Lane(cl.Augment())
    with pytest.raises(cl.UserError, match="out of sight"):
        Lane(cl.Augment(shift=2), shape=(2, 2, 1))
    with pytest.raises(cl.UserError, match="at least 2"):
        Lane(cl.XdG(), "task")
    with pytest.raises(cl.UserError, match="buffer=balanced"):
        cl.Replay(per_class=5).check("class", "classification")
