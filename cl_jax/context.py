"""What a strategy's methods can see."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from cl_jax.data.batches import Batch
from cl_jax.models.layers import layer_inputs
from cl_jax.models.wiring import Layer, wiring_of
from cl_jax.objectives import Objective
from cl_jax.problem import Problem, Variables

Params = Any
# (variables, scaled x, task [rows], a key in training or else None) -> units, new statistics
Apply = Callable[[Variables, jax.Array, jax.Array, jax.Array | None], tuple[jax.Array, Variables]]
# (variables, stored x, task [rows]) -> outputs [rows, outputs]
Predictor = Callable[[Variables, jax.Array, jax.Array], jax.Array]


class Clock(NamedTuple):
    """Where training stands, counted from 0. These are traced, and the same for all seeds."""

    task: Any = 0
    phase: Any = 0
    step: Any = 0  # within the phase
    steps: Any = 0  # the length of the phase


def key_of(entropy: jax.Array, clock: Clock, purpose: str) -> jax.Array:
    """A key that belongs to this seed, task, phase, step and purpose.

    Threefry gives independent streams for any distinct keys, so the counters go into the key
    as they are. That spares every step a chain of hashes, to compile and to run.
    """
    task, phase, step, _ = (jnp.asarray(counter, jnp.uint32) for counter in clock)
    where = (task * 256 + phase) * jnp.uint32(0x9E3779B1)
    offset = jnp.stack([where + jnp.uint32(zlib.crc32(purpose.encode())), step])
    return jax.random.wrap_key_data(entropy + offset, impl="threefry2x32")


class Transition(NamedTuple):
    """The step just taken."""

    batch: Batch  # the new rows, with their outputs from before the update
    grads: Params
    before: Params


@dataclasses.dataclass(frozen=True)
class Context:
    problem: Problem
    variables: Variables
    apply: Apply  # the model, inside the whole strategy's `forward`
    entropy: jax.Array  # uint32 [2], from the seed
    clock: Clock
    batch_size: int

    @property
    def params(self) -> Params:
        return self.variables["params"]

    @property
    def objective(self) -> Objective:
        return self.problem.objective

    @property
    def task(self) -> jax.Array:
        return self.clock.task

    def with_params(self, params: Params) -> "Context":
        return self.with_variables({**self.variables, "params": params})

    def with_variables(self, variables: Variables) -> "Context":
        return dataclasses.replace(self, variables=variables)

    def key(self, purpose: str) -> jax.Array:
        return key_of(self.entropy, self.clock, purpose)

    def raw(self, x: jax.Array, task: jax.Array) -> jax.Array:
        """The model's units for stored x, in evaluation mode."""
        return self.apply(self.variables, self.problem.scale(x), task, None)[0]

    def outputs(self, x: jax.Array, task: jax.Array) -> jax.Array:
        """The outputs [rows, outputs] for stored x, in evaluation mode."""
        return self.problem.read(self.raw(x, task), task)

    def mean_loss(self, batch: Batch) -> jax.Array:
        """The objective's mean loss on a batch that already holds its outputs."""
        return batch.mean(self.objective.loss(batch.outputs, batch.y))

    def loss(self, batch: Batch) -> jax.Array:
        """The objective's mean loss on a batch, in evaluation mode."""
        return self.mean_loss(batch.replace(outputs=self.outputs(batch.x, batch.task)))

    def features(self, x: jax.Array, task: jax.Array) -> jax.Array:
        """What the model's last layer is given [rows, features]."""
        *_, last = layer_inputs(lambda: self.raw(x, task)).values()
        return last.reshape(len(x), -1).astype(jnp.float32)

    def layers(self) -> Sequence[Layer]:
        """The plain model's dense and convolutional layers, in order. The last is its head."""
        return wiring_of(self.problem).layers
