"""Runs a function of one seed on many: `vmap` within a device, `shard_map` across devices.

A lane is one seed with one choice of numeric settings. Its arrays have a leading lane axis.
"""

import collections
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from cl_jax.training.convolutions import with_fast_convolutions

ALIGNMENT = 64
PROGRAMS_KEPT = 128

_programs: collections.OrderedDict[Any, Any] = collections.OrderedDict()


class Lanes:
    """A fixed number of lanes on a mesh of devices, and the seconds spent on them."""

    def __init__(self, lanes: int, width: int) -> None:
        devices = jax.devices()
        if jax.process_count() == 1:
            devices = devices[: -(-lanes // width)]
        self.mesh = Mesh(np.array(devices), ("lanes",))
        self.width = width
        self.size = width * len(devices)
        self.seconds: dict[str, float] = collections.defaultdict(float)
        self.running: dict[str, float] = collections.defaultdict(float)  # of those, in programs
        self.data: dict[str, Any] = {}  # what all parts on these lanes share
        self.chunk_steps = 1  # The loop adapts it to the speed of a step.

    @contextlib.contextmanager
    def timed(self, account: str) -> Iterator[None]:
        """Counts the time within, less what goes to accounts meanwhile."""
        start = time.perf_counter() - sum(self.seconds.values())
        yield
        spent = time.perf_counter() - sum(self.seconds.values()) - start
        self.seconds[account] += spent

    def spread(self, tree: Any) -> Any:
        """Host arrays [lanes, ...] onto the devices."""
        return self._put(tree, PartitionSpec("lanes"))

    def share(self, tree: Any) -> Any:
        """Host arrays that all lanes read, onto every device."""
        return self._put(jax.tree.map(_aligned, tree), PartitionSpec())

    def _put(self, tree: Any, layout: PartitionSpec) -> Any:
        sharding = NamedSharding(self.mesh, layout)

        def put(leaf: Any) -> jax.Array:
            array = np.asarray(leaf)
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(put, tree)

    def fetch(self, tree: Any) -> Any:
        """Device arrays [lanes, ...] as copies on the host, the same in every process."""
        if jax.process_count() > 1:
            from jax.experimental import multihost_utils

            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(np.array, tree)

    def call(
        self,
        account: str,
        function: Callable[..., Any],
        each: tuple[Any, ...],
        shared: tuple[Any, ...] = (),
        donate: int | None = None,
        seldom: bool = False,
    ) -> Any:
        """`function(*each, *shared)` on every lane, timed under `account`.

        It compiles once for each function object, tree structure and shapes. The arrays of
        `each[donate]` are given up, and their memory is used again. What runs `seldom` is
        not optimized on a CPU, which makes it several times quicker to compile.
        """
        args = (*each, *shared)
        precision = jax.config.values["jax_default_matmul_precision"]
        key = (function, self.mesh, precision, signature(args))
        if (program := _programs.pop(key, None)) is None:
            with self.timed("compile"):
                lowered = self._lower(function, len(each), args, donate)
                hasty = seldom and jax.default_backend() == "cpu"
                program = lowered.compile({"xla_backend_optimization_level": 0} if hasty else None)
        _programs[key] = program
        if len(_programs) > PROGRAMS_KEPT:
            _programs.popitem(last=False)
        start = time.perf_counter()
        with self.timed(account):
            results = jax.block_until_ready(program(*args))
        self.running[account] += time.perf_counter() - start
        return results

    def _lower(
        self, function: Callable[..., Any], batched: int, args: tuple, donate: int | None
    ) -> Any:
        axes = (0,) * batched + (None,) * (len(args) - batched)

        def on_device(*args: Any) -> Any:
            if self.width > 1:
                return jax.vmap(function, axes)(*args)
            # A vmap of one would still turn plain products and scatters into slower batched ones.
            one = jax.tree.map(lambda array: array[0], args[:batched])
            return jax.tree.map(
                lambda a: jax.numpy.asarray(a)[None], function(*one, *args[batched:])
            )

        on_cpu = jax.default_backend() == "cpu"
        layouts = tuple(PartitionSpec("lanes") if axis == 0 else PartitionSpec() for axis in axes)
        mapped = jax.shard_map(
            with_fast_convolutions(on_device) if on_cpu else on_device,
            mesh=self.mesh,
            in_specs=layouts,
            out_specs=PartitionSpec("lanes"),
            check_vma=False,
        )
        return jax.jit(
            mapped,
            in_shardings=tuple(NamedSharding(self.mesh, layout) for layout in layouts),
            out_shardings=NamedSharding(self.mesh, PartitionSpec("lanes")),
            donate_argnums=() if donate is None else donate,
        ).lower(*args)


def signature(tree: Any) -> tuple[Any, tuple[Any, ...]]:
    """All that compiling depends on: the structure, and each leaf's shape and type."""
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple((np.shape(leaf), _dtype(leaf)) for leaf in leaves)


def _dtype(leaf: Any) -> Any:
    return jax.dtypes.canonicalize_dtype(leaf.dtype if hasattr(leaf, "dtype") else type(leaf))


def _aligned(leaf: Any) -> np.ndarray:
    """CPU devices all read an aligned array where it is. Of any other, each makes a copy."""
    array = np.asarray(leaf, _dtype(leaf))
    if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
        return array
    space = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, space, -space.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy


def agreed(value: int) -> int:
    """The first process's value, so that all processes take the same path."""
    if jax.process_count() == 1:
        return value
    from jax.experimental import multihost_utils

    return int(multihost_utils.broadcast_one_to_all(np.int32(min(value, 2**31 - 1))))


def stack(trees: Sequence[Any]) -> Any:
    """One host tree with a leading lane axis, in 32 bits."""

    def stacked(*leaves: Any) -> np.ndarray:
        array = np.stack(leaves)
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)

    return jax.tree.map(stacked, *trees)
