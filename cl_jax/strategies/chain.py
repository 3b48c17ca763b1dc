"""Combines strategies, by one rule for each method."""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import jax

from cl_jax.context import Apply, Context, Params, Predictor, Transition
from cl_jax.data.batches import Batch, TaskData
from cl_jax.errors import UserError
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory, Naive, Strategy
from cl_jax.strategies.settings import internal


def chain(*strategies: Strategy) -> Strategy:
    """One strategy that does what all of these do. Later links wrap earlier ones."""
    for strategy in strategies:
        if not isinstance(strategy, Strategy):
            raise UserError(f"Expected a strategy, such as Replay(), not {strategy!r}.")
    links = tuple(link for strategy in strategies for link in strategy.links)
    return Chain(links) if len(links) > 1 else links[0] if links else Naive()


def label(strategy: Strategy) -> str:
    return "+".join(link.name for link in strategy.links)


def by_name(given: Any) -> list[tuple[str, Strategy]]:
    """From one strategy, several, or several by name."""
    if isinstance(given, Mapping):
        return [(name, chain(one)) for name, one in given.items()]
    several = map(chain, given if isinstance(given, list | tuple) else [given])
    return [(label(one), one) for one in several]


class Chain(Strategy):
    members: tuple[Strategy, ...]
    waiting: tuple[int, ...] = internal(())  # links that consolidate in a later phase

    @property
    def links(self) -> tuple[Strategy, ...]:
        return self.members

    def settings(self) -> dict[str, Any]:
        return {name: value for link in self.links for name, value in link.settings().items()}

    def check(self, scenario: str, objective: str) -> None:
        for link in self.links:
            link.check(scenario, objective)
            if [other.name for other in self.links].count(link.name) > 1:
                raise UserError(f"'{label(self)}' has '{link.name}' twice.")
            for other in self.links:
                if link.exclusive and other is not link and not other.neutral:
                    raise UserError(
                        f"'{link.name}' decides by itself what is trained and kept, "
                        f"so it cannot be chained with '{other.name}'."
                    )

    def phases(self, task: int) -> tuple[Strategy, ...]:
        """A link with fewer phases stays in its last form, and consolidates at the very end."""
        forms = [link.phases(task) for link in self.links]
        last = max(map(len, forms)) - 1
        return tuple(
            Chain(
                tuple(own[min(phase, len(own) - 1)] for own in forms),
                tuple(at for at, own in enumerate(forms) if len(own) - 1 <= phase < last),
            )
            for phase in range(last + 1)
        )

    def steps(self, scheduled: int) -> int:
        return functools.reduce(lambda steps, link: link.steps(steps), self.links, scheduled)

    @property
    def reads_stream(self) -> bool:
        return all(link.reads_stream for link in self.links)

    @property
    def consolidates(self) -> bool:
        return any(link.consolidates for link in self.links)

    @property
    def modular(self) -> bool:  # type: ignore[override]
        return any(link.modular for link in self.links)

    @property
    def mixes_stream(self) -> bool:  # type: ignore[override]
        return any(link.mixes_stream for link in self.links)

    def _each(self, *parts: Any) -> Any:
        return zip(self.links, *parts, strict=True)

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        return functools.reduce(
            lambda so_far, link: link.extend(ctx, so_far), self.links, variables
        )

    def init(self, ctx: Context) -> Memory:
        return tuple(link.init(ctx) for link in self.links)

    def rehearse(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        return tuple(link.rehearse(ctx, own, batch) for link, own in self._each(memory))

    def forward(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        # A link that decides everything may replace the model, so it goes innermost.
        for link, own in sorted(self._each(memory), key=lambda pair: not pair[0].exclusive):
            apply = link.forward(ctx, own, apply)
        return apply

    def emphasis(self, ctx: Context, memory: Memory) -> jax.Array | float:
        return math.prod(link.emphasis(ctx, own) for link, own in self._each(memory))

    def loss(self, ctx: Context, memory: Memory, new: Batch, old: Any) -> jax.Array | float:
        return sum(link.loss(ctx, own, new, rows) for link, own, rows in self._each(memory, old))

    def project(self, ctx: Context, memory: Memory, grads: Params) -> Params:
        for link, own in self._each(memory):
            grads = link.project(ctx, own, grads)
        return grads

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        masks = [link.trainable(ctx, own, batch) for link, own in self._each(memory)]
        first, *rest = [mask for mask in masks if mask is not True] or [True]
        return functools.reduce(functools.partial(jax.tree.map, operator.and_), rest, first)

    def observe(self, ctx: Context, memory: Memory, step: Transition) -> Memory:
        return tuple(link.observe(ctx, own, step) for link, own in self._each(memory))

    def consolidate(self, ctx: Context, memory: Memory, data: TaskData) -> tuple[Variables, Memory]:
        kept = list(memory)
        for at, link in enumerate(self.links):
            if at not in self.waiting:
                variables, kept[at] = link.consolidate(ctx, memory[at], data)
                ctx = ctx.with_variables(variables)
        return ctx.variables, tuple(kept)

    def predict(self, ctx: Context, memory: Memory, predictor: Predictor) -> Predictor:
        for link, own in self._each(memory):
            predictor = link.predict(ctx, own, predictor)
        return predictor
