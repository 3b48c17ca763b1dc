"""Content that an experiment adds to its report: plain data, stored in results.json.

Numbers may be lists, NumPy arrays or JAX arrays; NaN is a gap. All text is shown as it is.
Figures that follow each other in a section sit side by side.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

import numpy as np

from cl_jax.analysis.statistics import interval
from cl_jax.errors import UserError, unknown
from cl_jax.report import colors
from cl_jax.report.png import encode_png, open_png
from cl_jax.storage import plain

Style = Literal["line", "dashed", "points", "line+points"]
Numbers = Any  # anything that np.asarray takes; a float array once the block is made


def numbers(name: str, values: Numbers, *shape: int | None) -> np.ndarray:
    """The values as a float array of this shape, where None is any length."""
    array = np.asarray(values, float)
    if array.ndim != len(shape) or any(
        wanted not in (None, size) for wanted, size in zip(shape, array.shape, strict=True)
    ):
        expected = ", ".join("any" if size is None else str(size) for size in shape)
        raise UserError(f"'{name}' has shape {list(array.shape)}, but needs [{expected}].")
    return array


@dataclass(eq=False)
class Block:
    title: str = field(default="", kw_only=True)
    caption: str = field(default="", kw_only=True)


@dataclass(eq=False)
class Text(Block):
    """Paragraphs between other blocks. A blank line starts a new one."""

    text: str


@dataclass(eq=False)
class Table(Block):
    """Cells are text, or numbers, which are shown to four significant digits."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def __post_init__(self) -> None:
        self.columns, self.rows = _texts(self.columns), plain([list(row) for row in self.rows])
        if any(len(row) != len(self.columns) for row in self.rows):
            raise UserError(f"Each row of table '{self.title}' needs {len(self.columns)} cells.")

    def numeric_columns(self) -> list[bool]:
        """Whether each column holds only numbers, with or without an interval or a unit."""
        number = re.compile(r"(|None|n/a|[-+]?\d[-+\d.,e ±/…]*(of \d+|[%x]|[kMGT]?B)?)")
        return [
            index > 0 and all(number.fullmatch(str(row[index])) for row in self.rows)
            for index in range(len(self.columns))
        ]


@dataclass(eq=False)
class Series:
    """Points x, y [point]. Errors are half-widths: a band around a "line", otherwise bars."""

    name: str  # in the legend, unless empty
    x: Numbers
    y: Numbers
    error: Numbers = None
    x_error: Numbers = None
    labels: Sequence[str] = ()  # one beside each point
    style: Style = "line"
    color: int | None = None  # a place in the palette; by default, that of the series in its chart

    def __post_init__(self) -> None:
        self.x = numbers("x", self.x, None)
        self.labels = _texts(self.labels)
        self.color = None if self.color is None else int(self.color)
        if self.style not in get_args(Style):
            raise unknown("style", str(self.style), get_args(Style))
        self.y = numbers("y", self.y, len(self.x))
        if self.error is not None:
            self.error = numbers("error", self.error, len(self.x))
        if self.x_error is not None:
            self.x_error = numbers("x_error", self.x_error, len(self.x))

    @classmethod
    def over_seeds(cls, name: str, x: Numbers, values: Numbers, **options: Any) -> Self:
        """The mean of values [seed, point], with its 95% interval."""
        mean, half_width, _ = interval(values)
        return cls(name, x, mean, half_width, **options)


@dataclass(eq=False)
class Chart(Block):
    """Lines and points on shared axes."""

    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    log_x: bool = False
    log_y: bool = False
    x_range: Sequence[float] | None = None  # by default, that of the data
    y_range: Sequence[float] | None = None
    marks: Sequence[tuple[float, str]] = ()  # vertical lines: (x, label)
    diagonal: bool = False  # draw y = x

    def __post_init__(self) -> None:
        self.series = [one if isinstance(one, Series) else Series(**one) for one in self.series]
        self.x_range, self.y_range = _range(self.x_range), _range(self.y_range)
        self.marks = _marks(self.marks)


@dataclass(eq=False)
class Bars(Block):
    """Horizontal bars: for each category, one bar from each series {name: [category]}."""

    categories: Sequence[str]
    series: dict[str, Numbers]
    errors: dict[str, Numbers] = field(default_factory=dict)  # half-widths, by series name
    value_label: str = ""

    def __post_init__(self) -> None:
        self.categories = _texts(self.categories)
        self.series = _named_rows(self.series, len(self.categories))
        self.errors = _named_rows(self.errors, len(self.categories))


@dataclass(eq=False)
class Areas(Block):
    """Series {name: [point]} stacked on each other over x [point]."""

    x: Numbers
    series: dict[str, Numbers]
    x_label: str = ""
    y_label: str = ""
    marks: Sequence[tuple[float, str]] = ()

    def __post_init__(self) -> None:
        self.x = numbers("x", self.x, None)
        self.series = _named_rows(self.series, len(self.x))
        self.marks = _marks(self.marks)


@dataclass(eq=False)
class HeatMap(Block):
    """Values [row, column], each written in its cell where there is room."""

    values: Numbers
    rows: Sequence[str]
    columns: Sequence[str]
    row_label: str = ""
    column_label: str = ""
    limits: Sequence[float] | None = None  # of the colour scale; by default, those of the data
    center: float | None = None  # two hues that part at this value
    higher_is_better: bool = True  # better is darker, or blue
    decimals: int | None = None  # by default, three significant digits

    def __post_init__(self) -> None:
        self.values = numbers("values", self.values, len(self.rows), len(self.columns))
        self.rows, self.columns = _texts(self.rows), _texts(self.columns)
        self.limits = _range(self.limits)
        self.center = None if self.center is None else float(self.center)
        self.decimals = None if self.decimals is None else max(0, int(self.decimals))


@dataclass(eq=False)
class Picture:
    """A uint8 image [row, column] or [row, column, 3], with row 0 on top. Stored as a PNG."""

    image: Any
    title: str = ""
    extent: Sequence[float] = (0, 1, 0, 1)  # left, right, bottom, top, in the points' units
    points: Numbers = ()  # [point, 2]
    classes: Sequence[int] = ()  # [point]: each point's place in the palette

    def __post_init__(self) -> None:
        if not isinstance(self.image, str):
            self.image = encode_png([self.image])
        open_png(self.image)
        self.extent = numbers("extent", self.extent, 4).tolist()
        self.points = np.asarray(self.points, float).reshape(-1, 2)
        self.classes = numbers("classes", self.classes, len(self.points)).astype(int).tolist()

    @classmethod
    def of_probability(cls, probability: Numbers, title: str = "", **options: Any) -> Self:
        """A decision boundary, from class 1's probability [y, x] with y and x rising."""
        return cls(
            colors.shade(np.asarray(probability, float)[::-1], colors.CLASSES), title, **options
        )


@dataclass(eq=False)
class Pictures(Block):
    """A grid of small pictures, filled row by row."""

    pictures: Sequence[Picture]
    columns: int = 6
    row_labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.pictures = [
            one if isinstance(one, Picture) else Picture(**one) for one in self.pictures
        ]
        self.columns, self.row_labels = int(self.columns), _texts(self.row_labels)


@dataclass(eq=False)
class Network(Block):
    """A network of columns, each layer shaded by its sensitivity [layer, column] from 0 to 1.

    Layer 0 is nearest the input, and is drawn at the bottom. NaN leaves a layer out.
    """

    sensitivity: Numbers
    layers: Sequence[str]
    columns: Sequence[str]

    def __post_init__(self) -> None:
        self.layers, self.columns = _texts(self.layers), _texts(self.columns)
        shape = len(self.layers), len(self.columns)
        self.sensitivity = numbers("sensitivity", self.sensitivity, *shape)


@dataclass(eq=False)
class Animation(Block):
    """uint8 frames [frame, row, column] or [frame, row, column, 3]. Stored as an animated PNG."""

    frames: Any
    frames_per_second: float = 10

    def __post_init__(self) -> None:
        if not isinstance(self.frames, str):
            self.frames = encode_png(self.frames, self.frames_per_second)
        open_png(self.frames)


_KINDS: dict[str, type[Block]] = {
    kind.__name__: kind
    for kind in (Text, Table, Chart, Bars, Areas, HeatMap, Pictures, Network, Animation)
}


@dataclass(eq=False)
class Section:
    title: str
    text: str = ""  # a blank line starts a new paragraph
    blocks: Sequence[Block] = ()
    first: bool = False  # come before the standard content
    folded: bool = False  # show only the title until it is clicked

    def to_json(self) -> dict[str, Any]:
        blocks = [{"kind": type(block).__name__, **vars(block)} for block in self.blocks]
        return plain({**vars(self), "blocks": blocks})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{**stored, "blocks": [_block(**block) for block in stored["blocks"]]})


def _block(kind: str, **fields: Any) -> Block:
    if kind not in _KINDS:
        raise unknown("kind of block", str(kind), _KINDS)
    return _KINDS[kind](**fields)


def _texts(values: Sequence[Any]) -> list[str]:
    return [str(value) for value in values]


def _marks(marks: Sequence[tuple[float, str]]) -> list[tuple[float, str]]:
    return [(float(x), str(label)) for x, label in marks]


def _range(ends: Sequence[float] | None) -> list[float] | None:
    return None if ends is None else numbers("range", ends, 2).tolist()


def _named_rows(rows: dict[str, Numbers], length: int) -> dict[str, np.ndarray]:
    return {str(name): numbers(name, row, length) for name, row in rows.items()}
