"""Replays generated inputs, labelled by the model of the last task boundary."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from cl_jax.context import Context, Params, Transition
from cl_jax.data.batches import Batch, TaskData
from cl_jax.data.scaling import Scaler
from cl_jax.memory.snapshot import Snapshot
from cl_jax.memory.vae import VAE
from cl_jax.objectives import MASKED
from cl_jax.problem import Variables
from cl_jax.strategies.replay import SUPERVISED, Mixed
from cl_jax.strategies.settings import choice, number, size


class Scholar(NamedTuple):
    generator: Params
    optimizer: optax.OptState
    decoder: Params  # this and the teacher are as they were when the last task ended
    teacher: Snapshot


class GenerativeReplay(Mixed):
    """Deep generative replay (Shin et al. 2017), with the VAE of van de Ven et al. 2022.

    The model and the VAE both minimise (1 - s) L(new rows) + s L(generated rows). The VAE has its
    own Adam. Its decoder is Bernoulli for uint8 inputs, and Gaussian with variance `noise` for
    others. Generated rows take the earlier tasks' heads in turn.
    """

    objectives = SUPERVISED

    weighting: str = choice("by_task", "fixed")
    rows: int = size(0, low=0)  # generated in each step; 0 is the batch size
    hidden: int = size(400)
    latent: int = size(100)
    learning_rate: float = number(1e-3)
    noise: float = number(0.05, low=1e-6)

    def init(self, ctx: Context) -> Scholar:
        key, x = ctx.key(self.name), _encoded(ctx, ctx.problem.blank(1).x)
        generator = self._vae(ctx).init(key, x, key, self.noise)["params"]
        moments = optax.adam(self.learning_rate).init(generator)
        return Scholar(generator, moments, generator["decoder"], Snapshot.of(ctx.variables))

    def rehearse(self, ctx: Context, memory: Scholar, batch: Batch) -> Batch:
        rows = self._generate(ctx, memory, batch)
        targets = ctx.with_variables(memory.teacher.variables).outputs(rows.x, rows.task)
        if ctx.objective.kind == "classification":
            targets = MASKED * (1 - jax.nn.one_hot(targets.argmax(1), targets.shape[1]))
        return rows.replace(stored=targets)

    def loss(self, ctx: Context, memory: Scholar, new: Batch, old: Batch) -> jax.Array:
        drift = ctx.objective.divergence(old.outputs, old.stored, 1.0)
        return self.share(ctx, memory) * old.mean(drift)

    def observe(self, ctx: Context, memory: Scholar, step: Transition) -> Scholar:
        new, share = step.batch, self.share(ctx, memory)
        old = self._generate(ctx, memory, new)
        x, key = _encoded(ctx, jnp.concatenate([new.x, old.x])), ctx.key(f"{self.name} encode")

        def loss(generator: Params) -> jax.Array:
            each: Any = self._vae(ctx).apply({"params": generator}, x, key, self.noise)
            return (1 - share) * new.mean(each[: len(new)]) + share * old.mean(each[len(new) :])

        grads = jax.grad(loss)(memory.generator)
        updates, moments = optax.adam(self.learning_rate).update(grads, memory.optimizer)
        generator = optax.apply_updates(memory.generator, updates)
        return memory._replace(generator=generator, optimizer=moments)

    def consolidate(
        self, ctx: Context, memory: Scholar, data: TaskData
    ) -> tuple[Variables, Scholar]:
        decoder, teacher = memory.generator["decoder"], Snapshot.of(ctx.variables)
        return ctx.variables, memory._replace(decoder=decoder, teacher=teacher)

    def _vae(self, ctx: Context) -> VAE:
        x = ctx.problem.x
        return VAE(math.prod(x.shape), self.hidden, self.latent, x.dtype == jnp.uint8)

    def _generate(self, ctx: Context, memory: Scholar, batch: Batch) -> Batch:
        """In the first task, the new rows again with weight 0."""
        turn, key = jnp.arange(self.rows or ctx.batch_size), ctx.key(f"{self.name} sample")
        decoder = {"params": {"decoder": memory.decoder}}
        x = _decoded(ctx, self._vae(ctx).apply(decoder, key, len(turn), method="sample"))
        if len(batch):
            x = jnp.where(ctx.task > 0, x, batch.x[turn % len(batch)])
        task = (turn + ctx.clock.step * len(turn)) % jnp.maximum(ctx.task, 1)
        return Batch(x, None, task, jnp.full(len(turn), ctx.task > 0, jnp.float32))


def _scaler(ctx: Context) -> Scaler:
    return (
        Scaler(scale=255.0) if ctx.problem.x.dtype == jnp.uint8 else ctx.problem.scaler or Scaler()
    )


def _encoded(ctx: Context, x: jax.Array) -> jax.Array:
    """Stored inputs -> the VAE's [rows, features]."""
    return _scaler(ctx)(x).reshape(len(x), -1)


def _decoded(ctx: Context, flat: Any) -> jax.Array:
    like = ctx.problem.x
    x = _scaler(ctx).invert(flat.reshape(-1, *like.shape))
    return (x if jnp.issubdtype(like.dtype, jnp.floating) else jnp.round(x)).astype(like.dtype)
