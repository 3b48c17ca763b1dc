"""The two ends of the modular family: share nothing, or share all but the head."""

from typing import Any

from flax.traverse_util import flatten_dict

from cl_jax.context import Apply, Context
from cl_jax.errors import UserError
from cl_jax.models.layers import Path
from cl_jax.models.wiring import require_layers
from cl_jax.problem import Problem, Variables
from cl_jax.strategies.base import Memory
from cl_jax.strategies.per_task import PerTask
from cl_jax.strategies.settings import choice, internal, size


class Separate(PerTask):
    """A network for each task, trained from scratch, or from the pretrained weights."""

    has_base = False

    head: str = internal("fresh")
    width: int = size(0, low=0)  # of every layer in the model's `hidden`; 0 keeps the model's own

    def _problem(self, ctx: Context) -> Problem:
        model: Any = ctx.problem.model
        if not isinstance(getattr(model, "hidden", None), tuple | list):
            raise UserError(
                f"separate.width needs a model with a `hidden` sequence of widths, as MLP has; "
                f"{type(model).__name__} has none."
            )
        return ctx.problem.replace(model=model.clone(hidden=(self.width,) * len(model.hidden)))

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        return self._problem(ctx).init(ctx.key("weights")) if self.width else variables

    def network(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        return self._problem(ctx).apply if self.width else apply

    def owned(self, ctx: Context) -> set[Path]:
        return set(flatten_dict(ctx.variables))

    def renewed(self, ctx: Context) -> set[Path]:
        return self.owned(ctx)


class HeadOnly(PerTask):
    """Finetunes the output layer alone, one copy a task: baseline 2 of Rusu et al. 2016."""

    head: str = choice("first", "fresh")

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        require_layers(ctx.layers(), 1, self.name)
        return variables
