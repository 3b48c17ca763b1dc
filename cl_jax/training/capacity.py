"""What fits on a device, and how many lanes it takes at a time."""

import os
from collections.abc import Callable

import jax

from cl_jax.errors import UserError

# A CPU core is quickest on as few lanes as stay in its cache; an accelerator on as many as fit.
CPU_LANE_BYTES = 2**17
CPU_LANES = 16
DEVICE_SHARE = 0.5
STATE_COPIES = 4  # with gradients, updates and the new state


def device_bytes() -> int:
    """The memory of one accelerator or, on a CPU, of the machine."""
    if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
        return limit
    import psutil

    return psutil.virtual_memory().total


def check_fits(what: str, size: int) -> None:
    """Refuses what would take more than its share of a device, before it is allocated."""
    if size > (limit := DEVICE_SHARE * device_bytes()):
        raise UserError(
            f"{what} needs {size / 2**30:,.1f} GiB. The limit is {limit / 2**30:,.1f} GiB, "
            "half of the device's memory."
        )


def lanes_per_device(
    lanes: int, state_bytes: int, activation_bytes: Callable[[], int], shared_bytes: int = 0
) -> int:
    """How many lanes a device takes at a time. The rest run in further parts of the same size."""
    check_fits("One seed's model, optimizer and memory", state_bytes)
    if jax.default_backend() == "cpu":
        room, lane_bytes = float(CPU_LANE_BYTES), max(state_bytes, CPU_LANE_BYTES // CPU_LANES)
    else:
        room = DEVICE_SHARE * (device_bytes() - shared_bytes)
        lane_bytes = STATE_COPIES * state_bytes + activation_bytes()
    most = _chosen_lanes() or max(1, int(room // max(lane_bytes, 1)))
    each = -(-lanes // jax.device_count())
    parts = -(-each // most)
    return -(-each // parts)


def _chosen_lanes() -> int | None:
    if not (text := os.environ.get("CL_JAX_LANES")):
        return None
    if not text.isdecimal() or int(text) < 1:
        raise UserError(f"CL_JAX_LANES must be a whole number of 1 or more, not '{text}'.")
    return int(text)
