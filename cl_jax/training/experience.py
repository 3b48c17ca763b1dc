"""All that a learner keeps of its tasks, and the one file that holds it."""

import dataclasses
import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cl_jax.data import npz
from cl_jax.data.scaling import Scaler
from cl_jax.data.schema import Schema
from cl_jax.errors import UserError
from cl_jax.objectives import Categorical, Gaussian, Objective
from cl_jax.storage import write_atomically
from cl_jax.training.checkpoint import Arrays

FORMAT = 1
FILE = "learner.npz"
MOST_HELD_OUT = 2000  # of each task


class Lesson(NamedTuple):
    """One task that was learned."""

    name: str
    digest: str  # of its examples
    outputs: tuple[int, ...]  # those that it trained
    trained: int  # examples
    held_out: int
    scores: tuple[float, ...] = ()  # just after it: on each task so far, or NaN


@dataclasses.dataclass(frozen=True, eq=False)
class Experience:
    schema: Schema
    scaling: tuple[Scaler | None, Objective]
    lessons: tuple[Lesson, ...]
    x_held: np.ndarray  # each lesson's held-out examples, in turn
    y_held: np.ndarray
    state: Arrays  # one seed's `State`, by path


def thinned(rows: np.ndarray) -> np.ndarray:
    """The held-out rows to keep: at random, since a stride could fall in step with the labels."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_HELD_OUT])


def write(folder: Path, experience: Experience, recipe: Any, weights: Mapping[str, Any]) -> None:
    """`recipe` is any JSON. The file is replaced whole, or not at all."""
    scaler, objective = experience.scaling
    arrays = {"x_held": experience.x_held, "y_held": experience.y_held}
    arrays |= {f"state/{name}": array for name, array in experience.state.items()}
    arrays |= {f"weights/{name}": np.asarray(array) for name, array in weights.items()}
    record = {
        "format": FORMAT,
        "recipe": recipe,
        "schema": dataclasses.asdict(experience.schema),
        "lessons": [lesson._asdict() for lesson in experience.lessons],
        "scaling": [_as_json(scaler), _as_json(getattr(objective, "targets", None))],
        "arrays": {name: array.dtype.name for name, array in arrays.items()},
    }
    content = io.BytesIO()
    np.savez(content, np.frombuffer(json.dumps(record).encode(), np.uint8), *arrays.values())
    try:
        write_atomically(folder / FILE, content.getvalue())
    except OSError as error:
        raise UserError(
            f"Cannot save to {folder}; what was saved before is intact. {error.strerror}."
        ) from error


def read(folder: Path) -> tuple[Experience, Any, Arrays]:
    """What `write` was given, from its folder or from the file itself."""
    path = folder if folder.is_file() else folder / FILE
    if not path.is_file():
        raise UserError(f"{folder} holds no saved learner: there is no {FILE}.")
    try:
        first, *stored = npz.read_all(path)
        record = json.loads(first.tobytes())
        if record["format"] <= FORMAT:
            return _unpack(record, stored)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged, or is not a learner: {error}") from error
    raise UserError(
        f"{path} has format {record['format']}, and this cl-jax reads up to {FORMAT}. "
        "Upgrade cl-jax."
    )


def _unpack(record: Any, stored: list[np.ndarray]) -> tuple[Experience, Any, Arrays]:
    # NumPy saves bfloat16 as plain bytes, hence the view.
    entries = zip(record["arrays"].items(), stored, strict=True)
    arrays = {name: a.view(dtype) if a.dtype.kind == "V" else a for (name, dtype), a in entries}
    state, weights = (
        {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}
        for prefix in ("state/", "weights/")
    )
    scaler, targets = map(_as_scaler, record["scaling"])
    experience = Experience(
        Schema(**_with_tuples(record["schema"])),
        (scaler, Categorical() if targets is None else Gaussian(targets)),
        tuple(Lesson(**_with_tuples(lesson)) for lesson in record["lessons"]),
        arrays["x_held"],
        arrays["y_held"],
        state,
    )
    return experience, record["recipe"], weights


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(own) if isinstance(own, list) else own for name, own in fields.items()}


def _as_json(scaler: Scaler | None) -> Any:
    if scaler is None:
        return None
    return [np.asarray(scaler.shift).tolist(), np.asarray(scaler.scale).tolist(), scaler.compress]


def _as_scaler(stored: Any) -> Scaler | None:
    if stored is None:
        return None
    shift, scale, compress = stored
    return Scaler(np.asarray(shift, np.float32), np.asarray(scale, np.float32), compress)
