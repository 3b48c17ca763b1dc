"""Evolves, for each task, a path through a pool of modules."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict

from cl_jax.context import Apply, Context, Transition
from cl_jax.data.batches import Batch
from cl_jax.models.layers import Call, Path, rewired
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory
from cl_jax.strategies.per_task import PerTask, hidden_layers
from cl_jax.strategies.settings import number, size


def mutate(key: jax.Array, path: jax.Array, modules: int) -> jax.Array:
    """Each gene of a path [layers, active] moves by -2 to 2, with probability 1 / genes."""
    whether, by = jax.random.uniform(key, (2, *path.shape))
    return (path + (whether < 1 / path.size) * (jnp.floor(5 * by).astype(path.dtype) - 2)) % modules


class PathNet(PerTask):
    """Each hidden layer is a pool of copies, and a path picks some of them (Fernando et al. 2017).

    A layer gives the sum of relu(module(x)) over the path's distinct modules, divided by `active`.
    Two paths of the population train in turn; the one with the lower training loss overwrites the
    other, which mutates. When the search ends, the last winner trains on. Its modules are then
    frozen, for later paths to use as they are, and all others start afresh.
    """

    name = "pathnet"
    owns_norms = True
    has_base = False

    modules: int = size(10)  # in each layer's pool
    active: int = size(3)  # the most that a path uses in a layer
    population: int = size(8, low=2)
    trial: int = size(20)  # the steps that a path trains for in a tournament
    search: float = number(0.5, high=1.0)  # the share of a task's steps that tournaments take

    def _pools(self, ctx: Context) -> dict[Path, int]:
        """The position, in a path, of each hidden layer."""
        return {layer.path: at for at, layer in enumerate(hidden_layers(ctx, self.name))}

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        copies = jax.vmap(ctx.problem.init)(jax.random.split(ctx.key("pool"), self.modules))
        pools = self._pools(ctx)
        pooled = {path: pool for path, pool in flatten_dict(copies).items() if path[1:-1] in pools}
        return unflatten_dict({**flatten_dict(variables), **pooled})

    def _new_search(self, ctx: Context, paths: jax.Array) -> Memory:
        shape = (self.population, *paths.shape[1:])
        population = jax.random.randint(ctx.key("population"), shape, 0, self.modules)
        return {
            "paths": paths.at[ctx.task].set(population[0]),  # The live task's is the one on trial.
            "population": population,
            "pair": jnp.arange(2),
            "losses": jnp.zeros(2),
        }

    def init(self, ctx: Context) -> Memory:
        paths = jnp.zeros((ctx.problem.tasks, len(self._pools(ctx)), self.active), jnp.int32)
        return {**super().init(ctx), **self._new_search(ctx, paths)}

    def _uses(self, memory: Memory, tasks: jax.Array) -> jax.Array:
        """Which modules [layers, modules] lie on the paths of the marked tasks [tasks]."""
        on_path = (memory["paths"][..., None] == jnp.arange(self.modules)).any(2)
        return (on_path & tasks[:, None, None]).any(0)

    def network(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        pools = self._pools(ctx)

        def routed(variables: Variables, x: jax.Array, task: jax.Array, key: Any) -> Any:
            path = memory["paths"][jnp.minimum(task[0], memory["live"])]

            def through(layer: Any, x: jax.Array, original: Call) -> Any:
                if layer.path not in pools:
                    return original(x)
                genes, module = path[pools[layer.path]], layer.clone(parent=None)
                picked = jax.tree.map(lambda pool: pool[genes], layer.variables["params"])
                outputs = nn.relu(jax.vmap(lambda own: module.apply({"params": own}, x))(picked))
                shares = 1 / (self.active * (genes[:, None] == genes).sum(0))
                return sum(
                    y * share.astype(y.dtype) for y, share in zip(outputs, shares, strict=True)
                )

            with rewired(through):
                return apply(variables, x, task, key)

        return routed

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        tasks, live, pools = jnp.arange(ctx.problem.tasks), memory["live"], self._pools(ctx)
        free = self._uses(memory, tasks == live) & ~self._uses(memory, tasks < live)
        owned = self.owned(ctx)
        mask: dict[Path, Any] = {}
        for path, pool in flatten_dict(ctx.variables).items():
            if path[1:-1] in pools:
                mask[path] = jnp.expand_dims(free[pools[path[1:-1]]], range(1, pool.ndim))
            else:
                mask[path] = path in owned or ctx.task == 0
        return unflatten_dict(mask)

    def observe(self, ctx: Context, memory: Memory, step: Transition) -> Memory:
        population, pair, paths = memory["population"], memory["pair"], memory["paths"]
        now, length = ctx.clock.step, 2 * self.trial
        end = jnp.floor(self.search * ctx.clock.steps / length) * length
        loss = ctx.mean_loss(step.batch)
        losses = jnp.where(now % length == 0, 0, memory["losses"])
        losses = losses.at[now // self.trial % 2].add(loss)

        decided = ((now + 1) % length == 0) & (now < end)
        winner, loser = population[pair[losses.argmin()]], pair[1 - losses.argmin()]
        child = mutate(ctx.key("mutation"), winner, self.modules)
        population = jnp.where(decided, population.at[loser].set(child), population)
        drawn = jax.lax.top_k(jax.random.uniform(ctx.key("pair"), (self.population,)), 2)[1]
        pair = jnp.where(decided, drawn, pair)

        settled = jnp.where(decided, winner, paths[memory["live"]])
        path = jnp.where(now + 1 < end, population[pair[(now + 1) // self.trial % 2]], settled)
        paths = paths.at[memory["live"]].set(path)
        return {**memory, "paths": paths, "population": population, "pair": pair, "losses": losses}

    def open(self, ctx: Context, memory: Memory) -> tuple[Variables, Memory]:
        frozen = self._uses(memory, jnp.arange(ctx.problem.tasks) <= memory["live"])
        variables, memory = super().open(ctx, memory)
        flat, fresh, pools = (
            flatten_dict(variables),
            flatten_dict(self.fresh(ctx)),
            self._pools(ctx),
        )
        for path, pool in flat.items():
            if path[1:-1] in pools:
                kept = jnp.expand_dims(frozen[pools[path[1:-1]]], range(1, pool.ndim))
                flat[path] = jnp.where(kept, pool, fresh[path])
        return unflatten_dict(flat), {**memory, **self._new_search(ctx, memory["paths"])}
