"""Distils the model of the last task boundary, on the new task's inputs."""

import jax
import jax.numpy as jnp

from cl_jax.context import Context
from cl_jax.data.batches import Batch, TaskData
from cl_jax.memory.snapshot import Snapshot
from cl_jax.objectives import MASKED
from cl_jax.problem import Variables
from cl_jax.strategies.replay import SUPERVISED, Mixed, outputs_of_first
from cl_jax.strategies.settings import choice, number


class LwF(Mixed):
    """Learning without forgetting (Li and Hoiem 2017): (1 - s) L(new) + s T^2 KL(old || new).

    In the task scenario the divergence is the mean over all earlier heads. Otherwise it covers
    "all" outputs, as in van de Ven, Tuytelaars and Tolias 2022, or those "seen" in earlier tasks.
    """

    name = "lwf"
    objectives = SUPERVISED

    weighting: str = choice("by_task", "fixed")
    temperature: float = number(2.0, low=0.01)
    classes: str = choice("all", "seen")

    def init(self, ctx: Context) -> Snapshot:
        return Snapshot.of(ctx.variables)

    def loss(self, ctx: Context, memory: Snapshot, new: Batch, old: None) -> jax.Array:
        problem, teacher = ctx.problem, ctx.with_variables(memory.variables).raw(new.x, new.task)

        def drift(task: jax.Array) -> jax.Array:
            pair = [problem.read(raw, task) for raw in (new.raw, teacher)]
            if self.classes == "seen":
                pair = [jnp.where(outputs_of_first(ctx, ctx.task), z, MASKED) for z in pair]
            return new.mean(ctx.objective.divergence(pair[0], pair[1], self.temperature))

        if problem.scenario != "task":
            return self.share(ctx, memory) * drift(new.task)
        heads = jnp.arange(problem.tasks)
        drifts = jax.vmap(lambda head: drift(jnp.full_like(new.task, head)))(heads)
        earlier = jnp.sum(drifts, where=heads < ctx.task) / jnp.maximum(ctx.task, 1)
        return self.share(ctx, memory) * earlier

    def consolidate(
        self, ctx: Context, memory: Snapshot, data: TaskData
    ) -> tuple[Variables, Snapshot]:
        return ctx.variables, Snapshot.of(ctx.variables)
