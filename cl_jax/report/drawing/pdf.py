"""The report's figures as the pages of a PDF, with vector shapes and real text."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from cl_jax.report.drawing.canvas import Bitmap, Dots, Label, Line, Polygon, Shape, shorten
from cl_jax.report.drawing.layout import lay_out
from cl_jax.report.png import open_png
from cl_jax.report.sections import Section

TITLE_HEIGHT = 24
FONT_SCALE = 0.92  # DejaVu Sans is wider than the fonts that the layout expects
# Journals refuse Type 3 fonts, and dollar signs in users' names are not mathematics.
STYLE = {"pdf.fonttype": 42, "text.parse_math": False, "text.usetex": False}


def to_pdf(sections: Sequence[Section]) -> bytes:
    """One page for each figure, and no bytes if there is none. A pixel becomes a point."""
    figures = [
        (block.title, canvas)
        for section in sections
        for block, canvas in lay_out(section.blocks)
        if canvas
    ]
    file = io.BytesIO()
    with matplotlib.rc_context(STYLE), PdfPages(file) as pages:  # type: ignore[arg-type]
        for title, canvas in figures:
            figure = Figure(figsize=(canvas.width / 72, (canvas.height + TITLE_HEIGHT) / 72))
            axes = figure.add_axes((0, 0, 1, 1))
            axes.set_axis_off()
            heading = Label(canvas.width / 2, -TITLE_HEIGHT / 2, shorten(title, canvas.width))
            for order, shape in enumerate([heading, *canvas.shapes]):
                _draw(axes, shape, order)
            axes.set(xlim=(0, canvas.width), ylim=(canvas.height, -TITLE_HEIGHT))
            pages.savefig(figure)
    return file.getvalue()


def _draw(axes: Axes, shape: Shape, order: int) -> None:
    match shape:
        case Line(points, color, width, dashed, opacity):
            dashes = (4 / width, 3 / width) if dashed else ()
            axes.plot(*points.T, c=color, lw=width, dashes=dashes, alpha=opacity, zorder=order)
        case Polygon(points, color, opacity):
            axes.fill(*points.T, color=color, lw=0, alpha=opacity, zorder=order)
        case Dots(points, color, diameter, opacity):
            axes.plot(*points.T, "o", c=color, ms=diameter, mew=0, alpha=opacity, zorder=order)
        case Label(x, y, text, anchor, color, size, angle):
            axes.text(
                x,
                y,
                text,
                color=color,
                size=size * FONT_SCALE,
                ha={"start": "left", "middle": "center", "end": "right"}[anchor],
                va="center_baseline",
                rotation=angle,
                rotation_mode="anchor",
                zorder=order,
            )
        case Bitmap(x, y, width, height, png):
            pixels = np.asarray(open_png(png).convert("RGB"))
            extent = x, x + width, y + height, y
            axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none", zorder=order)
