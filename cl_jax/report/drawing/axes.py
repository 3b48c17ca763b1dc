"""Axes, ticks and legends."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from cl_jax.report.colors import GRID, MUTED
from cl_jax.report.drawing.canvas import Canvas, Label, Line, segment, shorten, text_width

MARGIN = 0.04  # of an axis's length, beyond its data at each end
LEGEND_LIMIT = 30


class Axis:
    """Maps values to pixels. A log axis that is given a zero keeps a place for it at its start."""

    def __init__(
        self, values: np.ndarray, log: bool = False, limits: Sequence[float] | None = None
    ) -> None:
        values = np.asarray(values if limits is None else limits, float)
        values = values[np.isfinite(values)]
        self.log = log and bool((values > 0).any())
        self.whole = bool((values == values.round()).all())
        self.zero = np.nan
        places = np.log10(values[values > 0]) if self.log else values
        low, high = (places.min(), places.max()) if places.size else (0.0, 1.0)
        if high - low <= 1e-9 * abs(high):
            room = 0.5 if self.log else abs(high) * 0.05 or 1
            low, high = low - room, high + room
        self.first_tick = low - MARGIN * (high - low)
        if self.log and (values == 0).any():
            low = self.zero = low - 0.25 * (high - low)
        self.low, self.high = low - MARGIN * (high - low), high + MARGIN * (high - low)
        self.start, self.end = 0.0, 1.0

    def between(self, start: float, end: float) -> Self:
        self.start, self.end = start, end
        return self

    def __call__(self, values: np.ndarray | float, outside: float | None = None) -> np.ndarray:
        """Pixels. Values beyond the axis go to its ends, or become `outside`."""
        places = np.asarray(values, float)
        if self.log:
            with np.errstate(divide="ignore"):
                logs = np.log10(np.maximum(places, 0))
            places = np.where(places == 0, self.zero, logs)
        return np.interp(places, (self.low, self.high), (self.start, self.end), outside, outside)

    def ticks(self, count: float) -> np.ndarray:
        """About `count` round values."""
        if not self.log:
            return _round_values(self.low, self.high, count, self.whole)
        low, high = self.first_tick, self.high
        decades = 10.0 ** np.arange(np.floor(low), np.ceil(high) + 1)
        if high - low < 1:
            values = _round_values(10**low, 10**high, count - 1, self.whole)
        elif 3 * (high - low) <= count + 2:
            values = np.outer(decades, (1, 2, 5)).ravel()
        else:
            values = decades[:: int(np.ceil((high - low) / (count + 2)))]
        values = values[(values >= 10**low) & (values <= 10**high)]
        return values if np.isnan(self.zero) else np.append(0.0, values)


def _round_values(low: float, high: float, count: float, whole: bool) -> np.ndarray:
    rough = (high - low) / max(count, 2)
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[np.argmin(np.abs(np.log(steps / rough)))]
    step = max(step, 1) if whole and high - low > 1 else step
    return np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step


def tick_texts(values: np.ndarray) -> list[str]:
    large = np.abs(values).max(initial=0) >= 1e4

    def text(value: float) -> str:
        for size, suffix in (1e9, "G"), (1e6, "M"), (1e3, "k"):
            if large and size <= abs(value) < 1e12:
                return f"{value / size:.8g}{suffix}"
        return f"{value:z.8g}"

    return [text(value) for value in values]


def draw_x_axis(canvas: Canvas, x: Axis, top: float, bottom: float, title: str) -> None:
    ticks = x.ticks((x.end - x.start) / 70)
    for place, text in zip(x(ticks), tick_texts(ticks), strict=True):
        canvas.add(
            Line(segment(place, top, place, bottom), GRID),
            Label(place, bottom + 12, text, color=MUTED),
        )
    canvas.add(
        Line(segment(x.start, bottom, x.end, bottom), MUTED),
        Label((x.start + x.end) / 2, bottom + 30, shorten(title, x.end - x.start)),
    )


def draw_frame(width: float, x: Axis, y: Axis, x_title: str, y_title: str) -> Canvas:
    """A canvas with a grid and both axes, which are fitted to it."""
    top, bottom = 16, 16 + min(0.55 * width, 270)
    canvas = Canvas(width, bottom + 42)
    ticks = y.between(bottom, top).ticks((bottom - top) / 45)
    texts = tick_texts(ticks)
    x.between(28 + max(map(text_width, texts), default=0), width - 14)
    for place, text in zip(y(ticks), texts, strict=True):
        canvas.add(
            Line(segment(x.start, place, x.end, place), GRID),
            Label(x.start - 6, place, text, "end", MUTED),
        )
    canvas.add(Label(8, (top + bottom) / 2, shorten(y_title, bottom + top), angle=90))
    draw_x_axis(canvas, x, top, bottom, x_title)
    return canvas


def draw_marks(canvas: Canvas, x: Axis, y: Axis, marks: Sequence[tuple[float, str]]) -> None:
    free = 0.0
    for value, text in marks:
        place = float(x(value, np.nan))
        if np.isnan(place):
            continue
        canvas.add(Line(segment(place, y.start, place, y.end), MUTED, dashed=True, opacity=0.6))
        half = text_width(str(text), 10) / 2
        middle = min(place, canvas.width - half)
        if text and middle - half >= free:
            canvas.add(Label(middle, y.end - 8, str(text), color=MUTED, size=10))
            free = middle + half + 4


def draw_legend(canvas: Canvas, entries: Sequence[tuple[str, str, bool]]) -> None:
    """Add rows of (name, colour, dashed) below the canvas."""
    entries = [entry for entry in entries if entry[0]]
    if len(entries) > LEGEND_LIMIT:
        entries[LEGEND_LIMIT:] = [(f"and {len(entries) - LEGEND_LIMIT} more", GRID, False)]
    left = np.inf
    for name, color, dashed in entries:
        text = shorten(name, canvas.width - 40)
        if left + 22 + text_width(text) > canvas.width:
            left, canvas.height = 12, canvas.height + 17
        middle = canvas.height - 9
        canvas.add(
            Line(segment(left, middle, left + 16, middle), color, 2 if dashed else 4, dashed),
            Label(left + 21, middle, text, "start"),
        )
        left += 34 + text_width(text)
