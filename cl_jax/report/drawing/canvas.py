"""Shapes on a page, in pixels from its top left corner."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from cl_jax.report.colors import INK
from cl_jax.report.scores import text_columns

FONT_SIZE = 11.0
Anchor = Literal["start", "middle", "end"]


@dataclass
class Line:
    points: np.ndarray  # [point, 2]; NaN lifts the pen
    color: str
    width: float = 1
    dashed: bool = False
    opacity: float = 1


@dataclass
class Polygon:
    points: np.ndarray
    color: str
    opacity: float = 1
    tooltip: str = ""


@dataclass
class Dots:
    points: np.ndarray
    color: str
    diameter: float
    opacity: float = 1
    tooltip: str = ""


@dataclass
class Label:
    x: float
    y: float  # of the text's middle
    text: str
    anchor: Anchor = "middle"
    color: str = INK
    size: float = FONT_SIZE
    angle: float = 0  # degrees, anticlockwise


@dataclass
class Bitmap:
    x: float
    y: float
    width: float
    height: float
    png: str  # base64
    smooth: bool = False


Shape = Line | Polygon | Dots | Label | Bitmap


@dataclass
class Canvas:
    width: float
    height: float
    shapes: list[Shape] = field(default_factory=list)

    def add(self, *shapes: Shape) -> None:
        self.shapes.extend(shapes)


def segment(x0: float, y0: float, x1: float, y1: float) -> np.ndarray:
    return np.array([[x0, y0], [x1, y1]], float)


def rectangle(x: float, y: float, width: float, height: float) -> np.ndarray:
    return np.array([[x, y], [x + width, y], [x + width, y + height], [x, y + height]], float)


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """An estimate, since the reader's font is not known."""
    return 0.56 * size * text_columns(text)


def shorten(text: object, width: float, size: float = FONT_SIZE) -> str:
    """The text, less its middle if it is too wide: labels tend to differ at their ends."""
    whole = str(text)
    needed = text_width(whole, size)
    if needed <= width + 0.01:
        return whole
    kept = max(1, (int(len(whole) * width / needed) - 1) // 2)
    return f"{whole[:kept]}…{whole[-kept:]}"
