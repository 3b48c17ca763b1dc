"""Low-rank updates to a frozen base, as a transformation of the parameter tree."""

import re
from typing import Any

import jax.numpy as jnp
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict

from cl_jax.context import Apply, Context
from cl_jax.errors import UserError
from cl_jax.problem import Variables
from cl_jax.strategies.base import Memory
from cl_jax.strategies.per_task import ADDED, PerTask, matrices, with_added
from cl_jax.strategies.settings import number, size, static


class LoRA(PerTask):
    """W + (alpha / rank) A B, with A [inputs, rank] and B [rank, outputs] (Hu et al. 2021).

    A starts Gaussian and B at 0. It adapts each array of two or more axes, outside the head, whose
    dotted path contains the regular expression `match`. A convolution's window counts as inputs.
    """

    name = "lora"

    rank: int = size(8)
    alpha: float = number(8.0)
    match: str = static("kernel")

    def check(self, scenario: str, objective: str) -> None:
        super().check(scenario, objective)
        try:
            re.compile(self.match)
        except (re.error, TypeError) as error:
            raise UserError(f"lora.match is not a regular expression: {error}.") from None

    def extend(self, ctx: Context, variables: Variables) -> Variables:
        params, factors = flatten_dict(variables["params"]), {}
        paths = {".".join(path): path for path in matrices(ctx.with_variables(variables))}
        for name in filter(re.compile(self.match).search, paths):
            path = paths[name]
            # Attention's projections have two output axes, and their bias shows it.
            full, bias = params[path].shape, params.get((*path[:-1], "bias"))
            outputs = (
                bias.size if bias is not None and full[-bias.ndim :] == bias.shape else full[-1]
            )
            shape = (params[path].size // outputs, self.rank)
            a = nn.initializers.normal(shape[0] ** -0.5)(ctx.key(f"lora {name}"), shape)
            factors[name] = {"a": a, "b": jnp.zeros((self.rank, outputs))}
        if not factors:
            raise UserError(
                f"lora.match '{self.match}' matches no matrix outside the model's head. "
                f"There are: {', '.join(paths) or 'none'}."
            )
        return with_added(variables, factors)

    def _folded(self, variables: Variables) -> Variables:
        params = dict(variables["params"])
        factors, flat = params.pop(ADDED), flatten_dict(params)
        for path, weights in flat.items():
            if (own := factors.get(".".join(path))) is not None:
                update = (self.alpha / self.rank * own["a"]) @ own["b"]
                flat[path] = weights + update.reshape(weights.shape)
        return {**variables, "params": unflatten_dict(flat)}

    def network(self, ctx: Context, memory: Memory, apply: Apply) -> Apply:
        return lambda variables, *inputs: apply(self._folded(variables), *inputs)

    def merged(self, variables: Variables, memory: Memory, task: Any) -> Variables:
        """Variables with which the plain model, with nothing added, does this task."""
        return self._folded(self.task_variables(variables, memory, task))
