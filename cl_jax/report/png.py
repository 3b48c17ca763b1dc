"""Images as base64 PNG text, which fits both JSON and HTML."""

import base64
import io
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from cl_jax.errors import UserError

if TYPE_CHECKING:
    from PIL import Image


def encode_png(frames: ArrayLike, frames_per_second: float = 1) -> str:
    """Base64 of a PNG, animated if uint8 frames [frame, row, column(, 3)] holds several."""
    from PIL import Image

    first, *rest = (Image.fromarray(frame) for frame in np.asarray(frames, np.uint8))
    file = io.BytesIO()
    first.save(file, "PNG", save_all=True, append_images=rest, duration=1000 / frames_per_second)
    return base64.b64encode(file.getvalue()).decode()


def open_png(png: str) -> "Image.Image":
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(base64.b64decode(png, validate=True)), formats=["PNG"])
        image.load()
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UserError("An image is not a valid PNG.") from error
    return image
