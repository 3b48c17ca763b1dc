"""Lay out the blocks that are made of cells or pixels."""

import textwrap
from collections.abc import Sequence

import numpy as np

from cl_jax.report import colors
from cl_jax.report.drawing.canvas import (
    Bitmap,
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
from cl_jax.report.png import encode_png, open_png
from cl_jax.report.scores import decimals_for, format_number
from cl_jax.report.sections import Animation, HeatMap, Network, Picture, Pictures

LABELLED_CELL = 22  # the least width, in pixels, of a cell that shows its value


def draw_heat_map(heat: HeatMap, width: float) -> Canvas:
    rows, columns = heat.values.shape
    row_names = [shorten(name, 0.3 * width) for name in heat.rows]
    left = 8 + 16 * bool(heat.row_label) + max(map(text_width, row_names), default=0)
    cell_width = min((width - left - 6) / max(columns, 1), 96)
    labelled = cell_width >= LABELLED_CELL
    cell_height = min(cell_width, 30) if labelled else max(cell_width, min(12, 240 / max(rows, 1)))
    right, bottom = left + columns * cell_width, 4 + rows * cell_height
    canvas = Canvas(min(width, max(right + 6, 260)), bottom)
    low, high = _color_limits(heat)
    scale = colors.SEQUENTIAL if heat.center is None else colors.DIVERGING
    scale = scale if heat.higher_is_better else scale[::-1]
    shades = colors.shade((heat.values - low) / (high - low), scale)
    if labelled:
        for (row, column), value in np.ndenumerate(heat.values):
            box = left + column * cell_width, 4 + row * cell_height, cell_width - 1, cell_height - 1
            decimals = decimals_for(value) if heat.decimals is None else heat.decimals
            _draw_cell(canvas, box, shades[row, column], format_number(value, decimals, 3))
    else:
        canvas.add(Bitmap(left, 4, right - left, bottom - 4, encode_png([shades])))
    for row in range(0, rows, int(np.ceil(13 / cell_height))):
        canvas.add(Label(left - 6, 4 + (row + 0.5) * cell_height, row_names[row], "end"))
    canvas.add(Label(7, bottom / 2, shorten(heat.row_label, bottom), color=colors.MUTED, angle=90))
    _draw_column_names(canvas, heat.columns, left, cell_width)
    if heat.column_label:
        canvas.height += 16
        canvas.add(
            Label((left + right) / 2, canvas.height - 8, str(heat.column_label), color=colors.MUTED)
        )
    if not labelled:
        _draw_color_bar(canvas, (left + right) / 2, low, high, scale)
    return canvas


def _color_limits(heat: HeatMap) -> tuple[float, float]:
    known = np.asarray(heat.values if heat.limits is None else heat.limits, float)
    known = known[np.isfinite(known)]
    low, high = (known.min(), known.max()) if known.size else (0.0, 1.0)
    if heat.center is None:
        return (low, high) if low < high else (low - 1 - abs(low), high + 1 + abs(high))
    reach = max(high - heat.center, heat.center - low) or 1
    return heat.center - reach, heat.center + reach


def _draw_cell(canvas: Canvas, box: Sequence[float], shade: np.ndarray, text: str) -> None:
    x, y, width, height = box
    size = min(11, (width - 3) / text_width(text, 1))
    canvas.add(
        Polygon(rectangle(*box), colors.to_hex(shade)),
        Label(x + width / 2, y + height / 2, text, color=colors.ink_on(shade), size=size),
    )


def _draw_column_names(canvas: Canvas, names: Sequence[str], left: float, pitch: float) -> None:
    """Add the names below the canvas: across, in up to three lines, or else upright."""
    letters = max(1, int(pitch / text_width("x")))
    wrapped = [textwrap.wrap(name, letters, break_long_words=False) for name in names]
    height = max(map(len, wrapped), default=0)
    top, xs = canvas.height, left + (np.arange(len(names)) + 0.5) * pitch
    if height <= 3 and all(text_width(line) <= pitch for lines in wrapped for line in lines):
        for x, lines in zip(xs, wrapped, strict=True):
            canvas.add(*(Label(x, top + 10 + 13 * row, line) for row, line in enumerate(lines)))
        canvas.height += 7 + 13 * height
        return
    texts = [shorten(name, 100) for name in names]
    for index in range(0, len(texts), int(np.ceil(14 / pitch))):
        canvas.add(Label(xs[index], top + 4, texts[index], "end", angle=90))
    canvas.height += max(map(text_width, texts)) + 8


def _draw_color_bar(
    canvas: Canvas, middle: float, low: float, high: float, scale: tuple[str, ...]
) -> None:
    ramp = encode_png([colors.shade(np.linspace(0, 1, 64)[None], scale)])
    y = canvas.height + 9
    canvas.add(
        Bitmap(middle - 60, y - 4, 120, 8, ramp, smooth=True),
        Label(middle - 66, y, format_number(float(low), digits=3), "end", colors.MUTED),
        Label(middle + 66, y, format_number(float(high), digits=3), "start", colors.MUTED),
    )
    canvas.height += 20


def draw_network(network: Network, width: float) -> Canvas:
    layers, columns = network.sensitivity.shape
    names = [shorten(name, 0.25 * width) for name in network.layers]
    left = 10 + max(map(text_width, names), default=0)
    pitch = min((width - left) / max(columns, 1), 110)
    canvas = Canvas(width, 62 * layers - 26)
    xs, ys = left + (np.arange(columns) + 0.5) * pitch, 62 * np.arange(layers)[::-1] + 4.0
    present = np.isfinite(network.sensitivity)
    # Each layer feeds the one above it, and the last column reads from every other.
    for layer, column in np.argwhere(present[:-1]):
        strength = float(np.clip(network.sensitivity[layer, column], 0, 1))
        for target in {column, columns - 1}:
            if present[layer + 1, target] or target == columns - 1:
                link = segment(xs[column], ys[layer], xs[target], ys[layer + 1] + 30)
                weight = strength if target == columns - 1 else 0
                canvas.add(Line(link, colors.MUTED, 1 + 2.5 * weight, opacity=0.3 + 0.6 * weight))
    for layer, column in np.argwhere(present):
        value = network.sensitivity[layer, column]
        x, y, size = xs[column] - 0.36 * pitch, ys[layer], 0.72 * pitch
        canvas.add(Polygon(rectangle(x - 1, y - 1, size + 2, 32), colors.MUTED, 0.5))
        _draw_cell(canvas, (x, y, size, 30), colors.shade(value), format_number(value, 2))
    canvas.add(*(Label(left - 6, y + 15, name, "end") for y, name in zip(ys, names, strict=True)))
    _draw_column_names(canvas, network.columns, left, pitch)
    return canvas


def _aspect(png: str) -> float:
    image = open_png(png)
    return image.height / image.width


def draw_pictures(grid: Pictures, width: float) -> Canvas:
    columns = max(1, min(grid.columns, len(grid.pictures)))
    left = 22 * bool(grid.row_labels)
    pitch = min((width - left) / columns, 210)
    size = pitch - min(10, 0.1 * pitch)
    canvas = Canvas(left + columns * pitch, 0)
    for row, start in enumerate(range(0, len(grid.pictures), columns)):
        pictures = grid.pictures[start : start + columns]
        top = canvas.height + (20 if any(picture.title for picture in pictures) else 2)
        heights = [size * _aspect(picture.image) for picture in pictures]
        for column, (picture, height) in enumerate(zip(pictures, heights, strict=True)):
            _draw_picture(canvas, picture, left + column * pitch + 1, top, size, height)
        canvas.height = top + max(heights) + 8
        for text in grid.row_labels[row : row + 1]:
            canvas.add(Label(9, top + max(heights) / 2, shorten(text, max(heights)), angle=90))
    return canvas


def _draw_picture(
    canvas: Canvas, picture: Picture, x: float, y: float, width: float, height: float
) -> None:
    canvas.add(
        Polygon(rectangle(x - 1, y - 1, width + 2, height + 2), colors.GRID),
        Bitmap(x, y, width, height, picture.image, smooth=bool(len(picture.points))),
        Label(x + width / 2, y - 10, shorten(picture.title, width + 8)),
    )
    left, right, bottom, top = picture.extent
    fractions = (picture.points - (left, top)) / (right - left, bottom - top)
    inside = ((fractions >= 0) & (fractions <= 1)).all(axis=1)
    for kind in sorted(set(picture.classes)):
        points = (x, y) + fractions[inside & np.equal(picture.classes, kind)] * (width, height)
        canvas.add(Dots(points, colors.series_color(kind), 4, 0.9))


def draw_animation(animation: Animation, width: float) -> Canvas:
    aspect = _aspect(animation.frames)
    size = min(width, 300, 300 / aspect)
    return Canvas(size, size * aspect, [Bitmap(0, 0, size, size * aspect, animation.frames)])
