"""Strict JSON and atomic writes."""

import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import orjson


def to_json_bytes(value: Any) -> bytes:
    """Strict JSON for plain data and arrays. NaN and infinity become null."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return orjson.dumps(value, default=_simplify, option=options)


def plain(value: Any) -> Any:
    """The value as it will be after saving and loading."""
    return orjson.loads(to_json_bytes(value))


def _simplify(value: Any) -> Any:
    # An odd object in a config must not cost the user a finished run.
    return np.asarray(value).tolist() if hasattr(value, "__array__") else str(value)


def write_atomically(path: Path, content: bytes) -> None:
    """Leave the old file or the whole new one at `path`, whatever happens."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
