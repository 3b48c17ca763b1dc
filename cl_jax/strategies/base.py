"""The contract that every strategy follows."""

import re
from typing import Any, ClassVar

import jax
from flax import struct

from cl_jax.context import Apply, Context, Params, Predictor, Transition
from cl_jax.data.batches import Batch, TaskData
from cl_jax.errors import UserError
from cl_jax.problem import Variables
from cl_jax.strategies.settings import check_settings, setting_fields

Memory = Any  # a pytree of arrays, whose shapes are fixed within a phase and equal across seeds


class Strategy(struct.PyTreeNode):
    """A frozen dataclass of settings. Each method is pure, and does nothing by default.

    When `phases`, new classes or new tasks change the shapes that `extend` and `init` give, the
    engine makes both anew, and copies each old array into the leading corner of the new one.
    """

    name: ClassVar[str] = "strategy"  # by default, the class's name in snake case
    scenarios: ClassVar[tuple[str, ...]] = ("task", "domain", "class")
    objectives: ClassVar[tuple[str, ...] | None] = None  # the `Objective.kind`s; None is all
    modular: ClassVar[bool] = False  # has a head for each task, and takes one task a batch
    exclusive: ClassVar[bool] = False  # decides all of training, so chains with neutral links only
    neutral: ClassVar[bool] = False  # neither protects nor rehearses old tasks
    mixes_stream: ClassVar[bool] = False  # trains on all tasks shuffled together

    def __init_subclass__(cls, **options: Any) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
        super().__init_subclass__(**options)

    # On the host.

    @property
    def links(self) -> tuple["Strategy", ...]:
        return (self,)

    def settings(self) -> dict[str, Any]:
        return {f"{self.name}.{f.name}": getattr(self, f.name) for f in setting_fields(self)}

    def check(self, scenario: str, objective: str) -> None:
        """Raises a UserError for a bad setting, or for work that the strategy cannot do."""
        check_settings(self, self.name)
        if scenario not in self.scenarios:
            raise UserError(
                f"'{self.name}' cannot serve the {scenario} scenario, "
                f"only: {', '.join(self.scenarios)}."
            )
        if self.objectives is not None and objective not in self.objectives:
            raise UserError(
                f"'{self.name}' cannot serve {objective}, only: {', '.join(self.objectives)}."
            )

    def phases(self, task: int) -> tuple["Strategy", ...]:
        """The forms that the strategy takes in this task, in order.

        Each trains, then consolidates. All but the first start with a fresh optimizer. A form may
        differ in static fields, at the price of compiling it.
        """
        return (self,)

    def steps(self, scheduled: int) -> int:
        """The length of this phase, given that of the task."""
        return scheduled

    @property
    def reads_stream(self) -> bool:
        """If not, this phase's batches of new rows are empty."""
        return True

    @property
    def consolidates(self) -> bool:
        """If not, the end of a phase needs no data and no program."""
        return type(self).consolidate is not Strategy.consolidate

    # At the start.

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        """The model's fresh variables, with any trainable parts of the strategy's own."""
        return variables

    def init(self, ctx: Context) -> Memory:
        return ()

    # In each step, in this order.

    def rehearse(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        """A Batch (or a pytree of them) that shares the new rows' forward pass."""
        return None

    def forward(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        """Wraps the model, in training and evaluation alike."""
        return apply

    def emphasis(self, ctx: Context, memory: Memory) -> jax.Array | float:
        """A factor on the new rows' own loss."""
        return 1.0

    def loss(self, ctx: Context, memory: Memory, new: Batch, old: Any) -> jax.Array | float:
        """A term added to the loss. `old` is what `rehearse` gave; both now hold outputs."""
        return 0.0

    def project(self, ctx: Context, memory: Memory, grads: Params) -> Params:
        return grads

    def trainable(self, ctx: Context, memory: Memory, batch: Batch) -> Any:
        """True, or a tree like the variables that says which entries may change.

        A leaf that is Python's False costs no gradient and no optimizer work.
        """
        return True

    def observe(self, ctx: Context, memory: Memory, step: Transition) -> Memory:
        """Runs after the update, so `ctx.params` are the new ones."""
        return memory

    # After each phase, and in evaluation.

    def consolidate(self, ctx: Context, memory: Memory, data: TaskData) -> tuple[Variables, Memory]:
        return ctx.variables, memory

    def predict(self, ctx: Context, memory: Memory, predictor: Predictor) -> Predictor:
        """Wraps prediction. Outside the task scenario, the task that it is given is always 0."""
        return predictor


class Naive(Strategy):
    """Finetuning: train on the new task, and do nothing for the old ones."""

    neutral = True


class Joint(Strategy):
    """The upper bound: all tasks shuffled together, and cut into stages of the same lengths."""

    mixes_stream = True
