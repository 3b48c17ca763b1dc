"""The lab's section on external memory: facts that are stored, corrected, learned and forgotten."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from cl_jax.context import Clock
from cl_jax.data.batches import Batch
from cl_jax.memory import episodic
from cl_jax.models import MLP
from cl_jax.objectives import Categorical
from cl_jax.problem import Problem
from cl_jax.report.sections import HeatMap, Section, Table
from cl_jax.strategies.base import Naive
from cl_jax.training import step as engine
from cl_jax.training.state import Setup, State, entropy, init_state

WIDTH, ANSWERS, QUESTIONS, NOISE, RADIUS = 24, 8, 8, 0.25, 3.5
STEPS, BATCH = 300, 32
# The facts come in four groups, one after the other.
OLD, NEW, CHANGED, UNASKED = slice(0, 64), slice(64, 80), slice(80, 96), slice(96, 112)
GROUPS = {"old": OLD, "new": NEW, "new, then changed": CHANGED, "new, never asked": UNASKED}
FACTS = UNASKED.stop
STAGES = (
    "1. old facts trained",
    "2. new facts stored",
    "3. some facts change",
    "4. their records superseded",
    "5. unused records forgotten",
    "6a. store emptied",
    "6b. consolidated, then emptied",
    "6c. the same, with old facts",
)


def section(seeds: Sequence[int]) -> Section:
    accuracy, records, moved = measure(seeds)
    mean = 100 * accuracy.mean(0)
    old, new, changed, unasked = (dict(zip(range(1, 9), column, strict=True)) for column in mean.T)
    text = (
        f"A fact is a random cue of {WIDTH} numbers with one of {ANSWERS} answers, and a question "
        f"is its cue with fresh noise. Chance is {100 / ANSWERS:.1f}%.\n\n"
        f"Storing new facts takes them from {new[1]:.0f}% to {new[2]:.0f}% at once, while "
        f"{moved[:, 1].max()} weights change. When a fact changes, its record goes on giving the "
        f"old answer ({changed[3]:.0f}% right) until it is superseded ({changed[4]:.0f}%).\n\n"
        f"Emptying the store leaves {new[6]:.0f}% of the new facts, or {new[7]:.0f}% if it was "
        f"consolidated first. Records that were forgotten before that never reach the weights "
        f"({unasked[7]:.0f}%). Consolidation is training, so it interferes: old facts go from "
        f"{old[1]:.0f}% to {old[7]:.0f}%, or to {old[8]:.0f}% if they are rehearsed with it."
    )
    timescales = Table(
        ["timescale", "what changes", "by", "lasts"],
        [
            ["inference", "activations and recalled records", "retrieve, mix", "one answer"],
            ["between tasks", "the store", "store, supersede", "until forgotten"],
            ["training later", "the weights", "consolidate", "until trained over"],
        ],
        title="Three timescales",
    )
    scores = HeatMap(
        mean,
        STAGES,
        list(GROUPS),
        column_label="facts",
        limits=(0, 100),
        decimals=0,
        title="Questions answered correctly (%)",
        caption=f"The mean of {len(seeds)} seeds. 6a, 6b and 6c each follow step 5.",
    )
    costs = Table(
        ["step", "records", "weights that differ from step 1"],
        list(zip(STAGES, records.max(0), moved.max(0), strict=True)),
        title="Where the facts are",
        caption="The most over seeds. Weights are compared bit by bit.",
    )
    return Section("Remembering without a change of weights", text, [timescales, scores, costs])


def measure(seeds: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Accuracy [seed, stage, group], and records held and weights changed [seed, stage]."""
    by_seed = [_story(seed) for seed in seeds]
    accuracy, records, moved = (np.array(values) for values in zip(*by_seed, strict=True))
    return accuracy, records, moved


def _story(seed: int) -> tuple[tuple, ...]:
    random = np.random.default_rng(seed)
    cues = random.normal(size=(FACTS, WIDTH)).astype(np.float32)
    before = random.integers(ANSWERS, size=FACTS, dtype=np.int32)
    after = before.copy()
    after[CHANGED] = (before[CHANGED] + random.integers(1, ANSWERS, len(after[CHANGED]))) % ANSWERS
    questions = (cues + random.normal(0, NOISE, (QUESTIONS, *cues.shape))).reshape(-1, WIDTH)

    setup = _setup(seed)
    blank, fresh = _start(setup, cues, before)
    is_old = np.arange(FACTS) < OLD.stop
    trained = _consolidate(setup, _store(blank, cues, before, where=is_old)[0], fresh)
    stored, _ = _store(blank, cues, before, where=~is_old)
    corrected, _ = _supersede(stored, cues[CHANGED], after[CHANGED])
    pruned = _ask_and_prune(corrected, cues[NEW.start : CHANGED.stop])
    rehearsed, _ = _store(pruned, cues, before, where=is_old)
    emptied = _forget(pruned)

    def observe(state: State, memory: episodic.Episodes, truth: np.ndarray) -> tuple:
        answers = np.asarray(_answer(setup, state, memory, questions)).reshape(QUESTIONS, FACTS)
        right = answers == truth
        moved = np.sum(_bits(state) != _bits(trained))
        held = np.sum(np.asarray(memory.ids) != episodic.EMPTY)
        return [right[:, group].mean() for group in GROUPS.values()], held, moved

    stages = [
        observe(trained, blank, before),
        observe(trained, stored, before),
        observe(trained, stored, after),
        observe(trained, corrected, after),
        observe(trained, pruned, after),
        observe(trained, emptied, after),
        observe(_consolidate(setup, pruned, trained), emptied, after),
        observe(_consolidate(setup, rehearsed, trained), emptied, after),
    ]
    return tuple(zip(*stages, strict=True))


_OPTIMIZER = Partial(functools.partial(optax.adam, 0.01))
_store = jax.jit(episodic.store)
_supersede = jax.jit(episodic.supersede)
_forget = jax.jit(episodic.forget)


def _setup(seed: int) -> Setup:
    x, y = jax.ShapeDtypeStruct((WIDTH,), np.float32), jax.ShapeDtypeStruct((), np.int32)
    labels = np.arange(ANSWERS, dtype=np.int32)[None]
    problem = Problem(MLP((64,), ANSWERS), "class", x, y, ANSWERS, Categorical(), labels)
    return Setup(problem, Naive(), _OPTIMIZER, entropy(seed), BATCH)


@jax.jit
def _start(setup: Setup, cues: jax.Array, answers: jax.Array) -> tuple[episodic.Episodes, State]:
    return episodic.empty(FACTS, cues, answers), init_state(setup)


@jax.jit
def _consolidate(setup: Setup, memory: episodic.Episodes, state: State) -> State:
    def step(state: State, batch: Batch) -> State:
        return engine.train_step(setup, state, batch, Clock())[0]

    key = jax.random.wrap_key_data(setup.entropy, impl="threefry2x32")
    return episodic.consolidate(memory, state, step, key, STEPS, BATCH)


@jax.jit
def _ask_and_prune(memory: episodic.Episodes, asked: jax.Array) -> episodic.Episodes:
    memory = episodic.count_uses(memory, episodic.retrieve(memory, asked, RADIUS, 1))
    return episodic.forget(memory, used_less_than=1)


@jax.jit
def _answer(setup: Setup, state: State, memory: episodic.Episodes, x: jax.Array) -> jax.Array:
    outputs = engine.predict(setup, state, x, jnp.zeros(len(x), jnp.int32))
    return episodic.mix(episodic.retrieve(memory, x, RADIUS), jax.nn.softmax(outputs)).argmax(-1)


def _bits(state: State) -> np.ndarray:
    leaves = jax.tree.leaves(state.variables)
    return np.concatenate([np.asarray(leaf).ravel() for leaf in leaves]).view(np.uint32)
