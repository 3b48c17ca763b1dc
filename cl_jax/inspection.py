"""Shows how much transfers between the tasks of a stream, and where.

results = cl.run(..., watch=watch_columns)
add_transfer(results)
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from cl_jax.analysis import sensitivity
from cl_jax.analysis.transfer import transfer
from cl_jax.context import Clock
from cl_jax.data.batches import Examples, Picks
from cl_jax.report.results import Results, Run
from cl_jax.report.sections import Block, Section
from cl_jax.report.sensitivity import TEXT, TITLE, sensitivity_blocks
from cl_jax.strategies.progressive import Progressive
from cl_jax.training.lanes import stack
from cl_jax.training.loop import Part
from cl_jax.training.state import Setup, State, context
from cl_jax.training.stream_course import StreamCourse

ROWS = 256
MAX_PLACES = 32  # layers times columns; each place costs ten passes through all columns
FINDINGS = ("fisher", "perturbation", "in_use")
MAX_DRAWN = 6
NOT_TASK_BY_TASK = frozenset({"joint", "gdumb"})


def watch_columns(part: Part, stage: int) -> dict[str, np.ndarray] | None:
    """A `watch` that analyses the last task of each progressive run, on its training examples."""
    course = part.course
    progressive = any(isinstance(link, Progressive) for link in part.form.links)
    if not (progressive and isinstance(course, StreamCourse) and stage == len(course.names) > 1):
        return None
    samples = stack([_sample(course, member.seed) for member in part.members])
    each = (part.setup, part.state, part.lanes.spread(samples))
    analysis = _analysis(stage - 1, course.metric)
    return part.lanes.fetch(part.lanes.call("analyse", analysis, each, seldom=True))


def add_transfer(results: Results) -> None:
    """Draws what `watch_columns` found. If there is a `separate` run, adds the transfer scores."""
    found = {label: _take_findings(run) for label, run in results.labelled_runs}
    drawn = [label for label in found if found[label] and results[label].extras.get("chosen", True)]
    blocks: list[Block] = []
    for label in drawn[:MAX_DRAWN]:
        random = "random_column.alpha" in results[label].settings
        columns = ["random", results.tasks[-1]] if random else results.tasks
        blocks += sensitivity_blocks(label, columns, found[label])
    if blocks:
        note = f" Only the first {MAX_DRAWN} runs are drawn." * (len(drawn) > MAX_DRAWN)
        results.sections.append(Section(TITLE, f"{TEXT} The task is the last one.{note}", blocks))
    scratch = [r for r in results.runs if r.name == "separate" and r.extras.get("chosen", True)]
    if len(scratch) == 1 and len(results.tasks) > 1:
        for run in results.runs:
            if run.steps and NOT_TASK_BY_TASK.isdisjoint(run.name.split("+")):
                better = results.score.higher_is_better
                run.extras["transfer"] = transfer(run.extras, scratch[0].extras, 0.0, better)


def _take_findings(run: Run) -> dict[str, np.ndarray]:
    """Moves them to `extras["sensitivity"]`, and gives those of the seeds that did not diverge."""
    watched = run.extras.get("watched", {})
    found = {name: watched.pop(name)[:, 0] for name in FINDINGS if name in watched}
    if not watched:
        run.extras.pop("watched", None)
    if found:
        run.extras["sensitivity"] = found
    return {name: run.over_seeds(values) for name, values in found.items() if run.finished}


def _sample(course: StreamCourse, seed: int) -> Examples:
    data, task = course.stream.dataset, course.tasks(seed)[-1]
    rows = np.resize(np.random.default_rng(seed).permutation(task.train), ROWS)
    maps = (None if own is None else own[None] for own in (task.label_map, task.pixels))
    arrays: tuple[Any, ...] = (data.x_train[rows], data.y_train[rows], *maps)
    return Examples(*arrays)


@functools.cache
def _analysis(task: int, metric: str) -> Any:
    def analyse(setup: Setup, state: State, examples: Examples) -> dict[str, jax.Array]:
        ctx = context(setup, state, Clock())
        batch = examples.load(Picks(jnp.arange(ROWS), jnp.zeros(ROWS, int), jnp.ones(ROWS)))
        fisher = sensitivity.feature_fisher(ctx, task, batch.x)
        shares = sensitivity.fisher_sensitivity(fisher)
        found = {"fisher": shares, "in_use": sensitivity.units_in_use(fisher)}
        if shares.size > MAX_PLACES:
            return found

        def score(model: sensitivity.NoisyModel, key: jax.Array) -> jax.Array:
            mean = batch.mean(ctx.objective.score(model(batch.x, key), batch.y))
            # An error has no bound, so take the variance that is explained, down to 0.
            return jnp.maximum(1 - mean / batch.y.var(0).mean(), 0) if metric == "mse" else mean

        scores = sensitivity.noisy_scores(ctx, task, batch.x, score)
        return found | {"perturbation": sensitivity.perturbation_sensitivity(scores)}

    return analyse
