"""Finds the layers of any Flax model, and which feed which, without computing anything."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from flax import traverse_util
from jax.ad_checkpoint import checkpoint_name
from jax.extend import core

from cl_jax.errors import UserError
from cl_jax.models.layers import Call, Path, rewired
from cl_jax.problem import Problem, once_per_model

INPUT = -1


class Layer(NamedTuple):
    """One call of an nn.Dense or nn.Conv, with the shapes of one example's input and output."""

    path: Path
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    module: Any

    @property
    def name(self) -> str:
        return ".".join(self.path)


class Junction(NamedTuple):
    """What lies between a layer's input, or the model's output, and the layers before it."""

    layers: frozenset[int]  # by their order of call; INPUT is the model's input
    variables: frozenset[Path]  # such as those of a BatchNorm, with the collection first


class Wiring(NamedTuple):
    layers: tuple[Layer, ...]
    inputs: tuple[Junction, ...]
    output: Junction
    nested: tuple[Layer, ...]  # those inside a transformation, such as nn.scan or nn.remat

    @property
    def hidden(self) -> set[int]:
        """The layers that reach the output only through other layers."""
        return set(range(len(self.layers))) - self.output.layers

    @property
    def heads(self) -> set[Path]:
        """The layers that feed no other layer, such as a policy's head and a value's."""
        feeding = set().union(*(junction.layers for junction in self.inputs)) - {INPUT}
        return {layer.path for layer in self.layers} - {self.layers[at].path for at in feeding}

    @property
    def is_chain(self) -> bool:
        """Whether each layer is called once, and feeds the next one alone."""
        feeds = [junction.layers for junction in (*self.inputs, self.output)]
        once = len({layer.path for layer in self.layers}) == len(self.layers)
        return once and all(layers == {index - 1} for index, layers in enumerate(feeds))


def require_layers(layers: Sequence[Layer], least: int, user: str) -> Sequence[Layer]:
    if len(layers) < least:
        raise UserError(
            f"'{user}' needs a model with at least {least} nn.Dense or nn.Conv layers, "
            f"and this one has {len(layers)}."
        )
    return layers


def open_wiring(problem: Problem, user: str) -> Wiring:
    """For a strategy that carries arrays from layer to layer, which no transformation lets out."""
    wiring = wiring_of(problem)
    require_layers(wiring.layers, 2, user)
    if wiring.nested:
        raise UserError(
            f"'{user}' cannot reach the layer {wiring.nested[0].name}, which is inside a "
            "transformation such as nn.scan, nn.remat or nn.jit."
        )
    return wiring


@once_per_model
def wiring_of(problem: Problem) -> Wiring:
    """Names both ends of each layer in the model's jaxpr, and follows the data between them."""
    layers: list[Layer] = []

    def mark(layer: Any, x: jax.Array, original: Call) -> jax.Array:
        y = original(checkpoint_name(x, f"into layer {len(layers)}"))
        layers.append(Layer(layer.path, x.shape[1:], y.shape[1:], layer.clone(parent=None)))
        return checkpoint_name(y, f"out of layer {len(layers) - 1}")

    shapes = traverse_util.flatten_dict(jax.eval_shape(lambda: problem.init(jax.random.key(0))))

    def marked(x: jax.Array, *arrays: jax.Array) -> jax.Array:
        variables = traverse_util.unflatten_dict(dict(zip(shapes, arrays, strict=True)))
        with rewired(mark):
            return problem.apply({"params": {}, **variables}, problem.scale(x), None, None)[0]

    x = jax.ShapeDtypeStruct((1, *problem.x.shape), problem.x.dtype)
    jaxpr = jax.make_jaxpr(marked)(x, *shapes.values()).jaxpr
    cuts = {f"out of layer {at}": {at} for at in range(len(layers))}
    reaching: dict[str, set] = {}
    output = _follow(jaxpr, [{name} for name in (INPUT, *shapes)], cuts, reaching)

    def junction(found: set) -> Junction:
        return Junction(frozenset(found - shapes.keys()), frozenset(found & shapes.keys()))

    inputs = (junction(reaching.get(f"into layer {at}", set())) for at in range(len(layers)))
    outermost = {equation.params.get("name") for equation in jaxpr.eqns}
    nested = (layer for layer, cut in zip(layers, cuts, strict=True) if cut not in outermost)
    return Wiring(tuple(layers), tuple(inputs), junction(output), tuple(nested))


def _follow(
    jaxpr: core.Jaxpr, sources: Sequence[set], cuts: dict[str, set], reaching: dict[str, set]
) -> set:
    """Which `sources` and `cuts` reach the results. `reaching` gets the same for named values."""
    origins = dict(zip(jaxpr.invars, sources, strict=True))

    def behind(values: Sequence[Any]) -> set:
        return set().union(*(origins.get(v, ()) for v in values if isinstance(v, core.Var)))

    for equation in jaxpr.eqns:
        found = behind(equation.invars)
        if bodies := list(core.jaxprs_in_params(equation.params)):
            inner = [_follow(body, [found] * len(body.invars), cuts, reaching) for body in bodies]
            found = set().union(*inner)
        elif equation.primitive.name == "name":
            reaching[equation.params["name"]] = found
            found = cuts.get(equation.params["name"], found)
        origins.update(dict.fromkeys(equation.outvars, found))
    return behind(jaxpr.outvars)
