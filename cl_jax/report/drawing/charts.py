"""Lay out the blocks that have axes."""

from collections.abc import Sequence

import numpy as np

from cl_jax.report.colors import INK, MUTED, PAPER, series_color
from cl_jax.report.drawing.axes import Axis, draw_frame, draw_legend, draw_marks, draw_x_axis
from cl_jax.report.drawing.canvas import (
    Canvas,
    Dots,
    Label,
    Line,
    Polygon,
    rectangle,
    segment,
    shorten,
    text_width,
)
from cl_jax.report.scores import format_number
from cl_jax.report.sections import Areas, Bars, Chart, Series

LINE_POINTS = 600  # more than a figure has pixels across
FEW_POINTS = 60  # up to here, points are large and have tooltips
CLOUD_POINTS = 3000


def draw_chart(chart: Chart, width: float) -> Canvas:
    xs = _extent([(one.x, one.x_error) for one in chart.series], chart.log_x)
    ys = _extent([(one.y, one.error) for one in chart.series], chart.log_y)
    if chart.diagonal:
        xs = ys = np.append(xs, ys)
    x, y = Axis(xs, chart.log_x, chart.x_range), Axis(ys, chart.log_y, chart.y_range)
    canvas = draw_frame(width, x, y, chart.x_label, chart.y_label)
    draw_marks(canvas, x, y, chart.marks)
    if chart.diagonal:
        along = np.sort(xs)[np.linspace(0, len(xs) - 1, min(len(xs), 50)).astype(int)]
        canvas.add(Line(_points(x(along, np.nan), y(along, np.nan)), MUTED, dashed=True))
    colored = [
        (one, series_color(index if one.color is None else one.color))
        for index, one in enumerate(chart.series)
    ]
    for one, color in colored:
        _draw_errors(canvas, x, y, one, color)
    for one, color in colored:
        _draw_series(canvas, x, y, one, color)
    _draw_point_labels(canvas, x, y, colored)
    draw_legend(canvas, [(str(one.name), color, one.style == "dashed") for one, color in colored])
    return canvas


def _extent(series: Sequence[tuple[np.ndarray, np.ndarray | None]], log: bool) -> np.ndarray:
    """The values that an axis must show. A wide interval is cut off before it flattens the rest."""
    values = np.concatenate([[], *(values for values, _ in series)])
    values = values[np.isfinite(values)]
    if log or not values.size:
        return values
    room = 0.25 * np.ptp(values) or np.inf
    ends = [v + side * error for v, error in series if error is not None for side in (-1, 1)]
    cut = np.clip(np.concatenate([[], *ends]), values.min() - room, values.max() + room)
    return np.append(values, cut[np.isfinite(cut)])


def _points(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.stack([x, y], axis=-1)


def _outline(values: np.ndarray) -> np.ndarray:
    """The indices to draw of a long line: its ends, and the extremes of each stretch."""
    count = len(values)
    if count <= LINE_POINTS:
        return np.arange(count)
    size = -(-2 * count // LINE_POINTS)
    stretches = np.pad(values, (0, -count % size), "edge").reshape(-1, size)
    starts = np.arange(0, count, size)
    return np.unique([0, count - 1, *starts + stretches.argmin(1), *starts + stretches.argmax(1)])


def _band(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    known = np.isfinite(x + low + high)
    lower, upper = (_points(x, edge)[known][_outline(edge[known])] for edge in (low, high))
    return np.concatenate([lower, upper[::-1]])


def _whiskers(starts: np.ndarray, ends: np.ndarray, color: str, opacity: float) -> Line:
    pen = np.stack([starts, ends, np.full_like(starts, np.nan)], axis=1).reshape(-1, 2)
    return Line(pen, color, 1.2, opacity=opacity)


def _draw_errors(canvas: Canvas, x: Axis, y: Axis, series: Series, color: str) -> None:
    across, up = x(series.x, np.nan), y(series.y, np.nan)
    if series.error is not None:
        low, high = y(series.y - series.error), y(series.y + series.error)
        if "points" in series.style:
            canvas.add(_whiskers(_points(across, low), _points(across, high), color, 0.55))
        else:
            canvas.add(Polygon(_band(across, low, high), color, 0.16))
    if series.x_error is not None:
        low, high = x(series.x - series.x_error), x(series.x + series.x_error)
        canvas.add(_whiskers(_points(low, up), _points(high, up), color, 0.55))


def _draw_series(canvas: Canvas, x: Axis, y: Axis, series: Series, color: str) -> None:
    if series.style != "points":
        line = _points(x(series.x, np.nan), y(series.y))[_outline(series.y)]
        canvas.add(Line(line, color, 1.7, dashed=series.style == "dashed"))
    points = _points(x(series.x, np.nan), y(series.y, np.nan))
    if "points" not in series.style and len(points) > 1:
        return
    if len(points) > FEW_POINTS:
        distinct = np.unique(points[np.isfinite(points).all(axis=1)].round() @ (1, 1j))
        distinct = distinct[:: len(distinct) // CLOUD_POINTS + 1]
        canvas.add(Dots(_points(distinct.real, distinct.imag), color, 3.5, 0.45))
        return
    for index, point in enumerate(points):
        name = " ".join(map(str, [series.name, *series.labels[index : index + 1]]))
        tooltip = f"{name}: {format_number(series.x[index])}, {format_number(series.y[index])}"
        canvas.add(Dots(point[None], PAPER, 9), Dots(point[None], color, 7, tooltip=tooltip))


def _draw_point_labels(
    canvas: Canvas, x: Axis, y: Axis, colored: Sequence[tuple[Series, str]]
) -> None:
    """Put each label at the first free place around its point, or leave it to the tooltip."""
    labelled = [
        (point, shorten(text, 150, 10), color)
        for series, color in colored
        for point, text in zip(
            _points(x(series.x, np.nan), y(series.y, np.nan)), series.labels, strict=False
        )
        if np.isfinite(point).all()
    ]
    taken = np.array([[*point, 3, 3] for point, _, _ in labelled])  # middles and half-sizes
    for point, text, color in labelled:
        half = np.array([text_width(text, 10) / 2, 5.5])
        for side in (1, -1), (-1, 1), (-1, -1), (1, 1), (0, -1), (0, 1), (1, 0), (-1, 0):
            middle = point + side * (half + (3.1 if all(side) else 6))
            inside = x.start <= middle[0] - half[0] and middle[0] + half[0] <= canvas.width
            overlaps = (np.abs(taken[:, :2] - middle) < taken[:, 2:] + half).all(axis=1).any()
            if text and inside and middle[1] + half[1] < y.start and not overlaps:
                canvas.add(Label(middle[0], middle[1], text, color=color, size=10))
                taken = np.vstack([taken, [*middle, *half]])
                break


def draw_areas(areas: Areas, width: float) -> Canvas:
    edges = np.nancumsum([np.zeros_like(areas.x), *areas.series.values()], axis=0)
    x, y = Axis(areas.x), Axis(edges.ravel())
    canvas = draw_frame(width, x, y, areas.x_label, areas.y_label)
    for index, name in enumerate(areas.series):
        band = _band(x(areas.x), y(edges[index]), y(edges[index + 1]))
        canvas.add(Polygon(band, series_color(index), 0.8, name))
    draw_marks(canvas, x, y, areas.marks)
    _draw_names(canvas, list(areas.series))
    return canvas


def draw_bars(bars: Bars, width: float) -> Canvas:
    names = [shorten(category, 0.42 * width) for category in bars.categories]
    thickness = float(np.clip((280 / max(len(names), 1) - 9) / max(len(bars.series), 1), 7, 28))
    pitch = thickness * len(bars.series) + 9
    bottom = 4 + pitch * len(names)
    spread = [(values, bars.errors.get(name)) for name, values in bars.series.items()]
    x = Axis(np.append(_extent(spread, log=False), 0))
    x.between(8 + max(map(text_width, names), default=0), width - 14)
    canvas = Canvas(width, bottom + 42)
    draw_x_axis(canvas, x, 4, bottom, bars.value_label)
    tops = 8.5 + pitch * np.arange(len(names))
    for top, text in zip(tops, names, strict=True):
        canvas.add(Label(x.start - 2, top + (pitch - 9) / 2, text, "end"))
    zero = float(x(0))
    for index, (name, values) in enumerate(bars.series.items()):
        for category, top, value in zip(bars.categories, tops, values, strict=True):
            box = rectangle(zero, top + index * thickness, float(x(value)) - zero, thickness - 1)
            tooltip = f"{category}, {name}: {format_number(value)}"
            canvas.add(Polygon(box, series_color(index), 0.85, tooltip))
        if name in bars.errors:
            middles = tops + (index + 0.5) * thickness - 0.5
            low, high = x(values - bars.errors[name]), x(values + bars.errors[name])
            canvas.add(_whiskers(_points(low, middles), _points(high, middles), INK, 0.8))
    canvas.add(Line(segment(zero, 4, zero, bottom), MUTED))
    _draw_names(canvas, list(bars.series) if len(bars.series) > 1 else [])
    return canvas


def _draw_names(canvas: Canvas, names: list[str]) -> None:
    draw_legend(canvas, [(name, series_color(index), False) for index, name in enumerate(names)])
