"""Continual learning in JAX: compare strategies over many seeds, fast.

Names load on first use, so that `--help` and reports do not wait for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cl_jax.cores import use_every_core

if TYPE_CHECKING:
    from cl_jax import models as models
    from cl_jax.data import arrays as arrays
    from cl_jax.data import datasets as datasets
    from cl_jax.data import files as files
    from cl_jax.data import streams as streams
    from cl_jax.data.arrays import from_arrays as from_arrays
    from cl_jax.errors import UserError as UserError
    from cl_jax.experiment import run as run
    from cl_jax.learner import Learner as Learner
    from cl_jax.report.results import Results as Results
    from cl_jax.strategies import settings as settings
    from cl_jax.strategies.chain import chain as chain
    from cl_jax.strategies.registry import *  # noqa: F403
    from cl_jax.training.optimizers import optimizer as optimizer

use_every_core()

_MODULES = {
    "arrays": "data.arrays",
    "datasets": "data.datasets",
    "files": "data.files",
    "streams": "data.streams",
    "models": "models",
    "settings": "strategies.settings",
}
_HOMES = {
    "run": "experiment",
    "optimizer": "training.optimizers",
    "chain": "strategies.chain",
    "Strategy": "strategies.base",
    "from_arrays": "data.arrays",
    "Results": "report.results",
    "UserError": "errors",
    "Learner": "learner",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"cl_jax.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"cl_jax.{_HOMES[name]}"), name)
    if name[:1].isupper():
        from cl_jax.strategies import registry

        if hasattr(registry, name):
            return getattr(registry, name)
    raise AttributeError(f"module 'cl_jax' has no attribute '{name}'")
