"""What tells one sweep's checkpoints from another's. The command line also checks its flags."""

import re
from collections.abc import Sequence
from typing import Any

import jax

from cl_jax.strategies.chain import label
from cl_jax.training.lanes import signature
from cl_jax.training.loop import Course, Member, state_shapes
from cl_jax.training.state import Setup

FRACTION = re.compile(r"\b\d+(?:\.\d+|(?=e-))(?:e-\d+)?")  # 0.5, 1.5e-05 or 1e-05


def identity(course: Course, members: Sequence[Member], steps: int) -> dict[str, Any]:
    """JSON that is the same in every process, and for any number of devices."""
    each = [
        [m.seed, label(m.strategy), str(m.strategy.settings()), str(jax.tree.leaves(m.optimizer))]
        for m in members
    ]
    first = course.setup(members[0], 0, 0)
    return {
        "sweep": [list(course.names), steps, str(signature(first)[1]), each],
        "course": course.identity(),
        "model": re.sub(r" at 0x\w+", "", str(first.problem.model.clone())),
        "optimizer": _constants(first),
    }


def _constants(setup: Setup) -> list[float]:
    """A plain optax optimizer keeps its numbers in closures, so they show only in a trace."""
    if jax.tree.leaves(setup.optimizer):
        return []
    state = state_shapes(setup)
    params = state.variables["params"]
    traced = jax.make_jaxpr(setup.optimizer().update)(params, state.optimizer, params)
    return sorted(set(map(float, FRACTION.findall(str(traced)))))
