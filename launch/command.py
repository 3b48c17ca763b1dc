"""How every script starts and ends."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from absl import app, flags, logging


def run(main: Callable[[], None]) -> NoReturn:
    """Parses the flags and calls `main`. A user's mistake ends with a message, not a traceback."""

    def guarded(arguments: list[str]) -> None:
        if arguments[1:]:
            sys.exit(f"Error: unexpected argument '{arguments[1]}'. Flags look like --name=value.")
        with_plain_errors(main)

    # absl's --help lists the flags of `__main__`, which for a console script is only a stub.
    sys.modules["__main__"].__doc__ = (sys.modules[main.__module__].__doc__ or "").replace(
        "%", "%%"
    )
    for module, defined in flags.FLAGS.flags_by_module_dict().items():
        for flag in defined if module.startswith(f"{__package__}.") else ():
            flags.FLAGS.register_key_flag_for_module(sys.argv[0], flag)
    app.run(guarded)


def with_plain_errors(main: Callable[[], None]) -> None:
    from cl_jax.errors import UserError

    logging.set_verbosity(logging.FATAL)  # orbax logs failures that are reported plainly below.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        main()
    except (UserError, OSError) as error:
        _fail(f"Error: {error}", 1)
    except KeyboardInterrupt:
        _fail("\nInterrupted. The same command resumes.", 130)
    except Exception as error:
        if not _is_joined():
            raise
        _fail(f"Error, here or in another process. The same command resumes. {error!r}", 1)


def _fail(message: str, status: int) -> NoReturn:
    if status == 1 and not _is_joined():
        sys.exit(message)
    print(message, file=sys.stderr, flush=True)
    if _is_joined():
        os._exit(status)  # A plain exit would wait for the other processes, which wait for this.
    sys.exit(status)


def _is_joined() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def start_jax() -> None:
    """Keeps compiled programs on disk for a repeated command, and joins any other processes."""
    # Importing and tracing make millions of lasting objects. Searching them for cycles, as they
    # come and once more at exit, would take a fifth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    import jax
    import platformdirs

    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = platformdirs.user_cache_path("cl-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", os.fspath(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # An entry that a killed process left half written is only compiled again.
    warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")
    _join_processes()


def _join_processes() -> None:
    import jax

    from cl_jax.errors import UserError

    if not flags.FLAGS.is_parsed():  # a script that uses argparse, and runs in one process
        return
    from .flags import COORDINATOR, DISTRIBUTED, PROCESS_ID, PROCESSES

    by_hand: list[Any] = [one.value for one in (COORDINATOR, PROCESSES, PROCESS_ID)]
    address, count, me = by_hand
    if by_hand != [None] * 3:
        if None in by_hand or me >= count:
            raise UserError(
                "Give --coordinator=HOST:PORT, --processes=N and a --process_id below N."
            )
        options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
        jax.distributed.initialize(address, count, me, **options)
    elif DISTRIBUTED.value:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise UserError(
                f"--distributed found no cluster; use --coordinator. {error}"
            ) from error
