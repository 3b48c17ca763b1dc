"""The programs that a stream of examples runs on the device, each written for one seed."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cl_jax.analysis.interference import interference
from cl_jax.context import Clock
from cl_jax.data.batches import Examples, Picks, TaskData
from cl_jax.training import step
from cl_jax.training.state import Setup, State, context

CURVE_POINTS = 25  # of each phase's training curve


class Maps(NamedTuple):
    """How one seed's tasks present the examples: see `Examples`."""

    label_map: Any
    pixels: Any

    def over(self, data: tuple[Any, Any]) -> Examples:
        return Examples(*data, self.label_map, self.pixels)


class Tally(NamedTuple):
    """Sums over a phase."""

    curve: Any  # [CURVE_POINTS, 3]: steps, loss and score
    seen: Any  # int32 [tasks]


def train(
    setup: Setup,
    progress: tuple[State, Tally],
    maps: Maps,
    picks: Picks,
    old: Picks | None,
    data: Any,
    clock: Clock,
    count: jax.Array,
) -> tuple[tuple[State, Tally], dict[str, jax.Array]]:
    """`count` steps on picks [room, rows], and their interference [room] with any `old` examples.

    The count is traced, so that tasks of any length share one program.
    """
    examples = maps.over(data)
    probe = None if old is None else examples.load(old)

    def measure(before: State, after: State, grads: Any, now: Clock) -> dict[str, Any]:
        if probe is None:
            return {}
        return interference(context(setup, before, now), context(setup, after, now), grads, probe)

    # Traced once here, then found in the cache for the cond.
    measure = jax.jit(measure)
    start = progress[0]
    shapes = measure.eval_shape(start, start, start.variables["params"], clock)
    nothing = {name: jnp.zeros((), jnp.float32) for name in shapes}

    def one(index: jax.Array, carry: Any) -> Any:
        (before, tally), measured = carry
        now = clock._replace(step=clock.step + index)
        batch = examples.load(Picks(*(array[index] for array in picks)))
        after, report = step.train_step(setup, before, batch, now)
        point = now.step // -(-now.steps // CURVE_POINTS)
        here = jnp.arange(CURVE_POINTS)[:, None] == point
        curve = tally.curve + jnp.where(here, jnp.stack([1.0, report.loss, report.score]), 0)
        if probe is not None:
            args = (before, after, report.grads, now)
            values = jax.lax.cond(now.task > 0, measure, lambda *_: nothing, *args)
            measured = {name: measured[name].at[index].set(values[name]) for name in values}
        return (after, Tally(curve, tally.seen + jnp.int32(report.seen))), measured

    measured = {name: jnp.zeros(len(picks.row)) for name in shapes}
    return jax.lax.fori_loop(0, count, one, (progress, measured))


def consolidate(
    setup: Setup, state: State, maps: Maps, picks: Picks, data: Any, clock: Clock
) -> State:
    return step.consolidate(setup, state, TaskData(maps.over(data), picks), clock)


def evaluate(setup: Setup, state: State, maps: Maps, picks: Picks, data: Any) -> jax.Array:
    """The score of each example in picks [batches, rows], summed over each batch."""
    examples = maps.over(data)

    def total(own: Picks) -> jax.Array:
        batch = examples.load(own)
        outputs = step.predict(setup, state, batch.x, batch.task)
        return jnp.sum(setup.problem.objective.score(outputs, batch.y) * batch.weight)

    return jax.lax.map(total, picks)
