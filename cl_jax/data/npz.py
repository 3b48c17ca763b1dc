"""NumPy's .npz and .npy files, read without pickle."""

import contextlib
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from cl_jax.data.arrays import check_size
from cl_jax.errors import UserError

KEYS = ("x_train", "y_train", "x_test", "y_test", "task_train", "task_test")

# zipfile raises RuntimeError for an entry that seems encrypted, or packed by an unknown method.
_DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_examples(path: Path) -> dict[str, np.ndarray]:
    """The arguments of `from_arrays`. Other arrays in the file are not read."""
    with _readable(), zipfile.ZipFile(path) as archive:
        members = _members(archive)
        for key in KEYS[:2]:
            if key not in members:
                raise UserError(f"It needs the array {key}, but has: {', '.join(members)}.")
        return {key: _read(archive.open(members[key]), key) for key in KEYS if key in members}


def read_inputs(path: Path) -> np.ndarray:
    """An .npy file's array. Of an .npz, the only array, or else `x`, or else `x_test`."""
    with _readable():
        if path.suffix.lower() == ".npy":
            return _read(path.open("rb"), "The array")
        with zipfile.ZipFile(path) as archive:
            members = _members(archive)
            keys = [*members] if len(members) == 1 else [k for k in ("x", "x_test") if k in members]
            if not keys:
                raise UserError(f"It needs the array x or x_test, but has: {', '.join(members)}.")
            return _read(archive.open(members[keys[0]]), keys[0])


def read_all(path: Path) -> list[np.ndarray]:
    """Every array of an .npz, in the order of saving."""
    with _readable(), zipfile.ZipFile(path) as archive:
        return [_read(archive.open(name), name) for name in archive.namelist()]


def _members(archive: zipfile.ZipFile) -> dict[str, str]:
    return {name.removesuffix(".npy").lower(): name for name in archive.namelist()}


def _read(file: IO[bytes], name: str) -> np.ndarray:
    npy = np.lib.format
    with file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.hasobject:
            raise UserError(
                f"{name} holds Python objects, and loading those could run code. "
                "Save it as np.asarray(values, dtype=str), or with dtype=float."
            )
        check_size(shape, dtype, name)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except _DAMAGE as error:
        raise UserError(f"It is damaged, or was not saved by NumPy ({error}).") from error
