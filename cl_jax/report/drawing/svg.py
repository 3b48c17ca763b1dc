"""Write a canvas as SVG, to go inside the report, whose style sheet it relies on."""

import math
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from cl_jax.report.drawing.canvas import Bitmap, Canvas, Dots, Label, Line, Polygon, Shape


def to_svg(canvas: Canvas) -> str:
    root = Element("svg", viewBox=f"0 0 {canvas.width:.0f} {canvas.height:.0f}", role="img")
    for shape in canvas.shapes:
        if isinstance(shape, Label) and not shape.text:
            continue
        tag, attributes = _describe(shape)
        if (opacity := getattr(shape, "opacity", 1)) != 1:
            attributes["opacity"] = opacity
        element = SubElement(root, tag, {key: _text(value) for key, value in attributes.items()})
        if isinstance(shape, Label):
            element.text = str(shape.text)
        elif tooltip := getattr(shape, "tooltip", ""):
            SubElement(element, "title").text = tooltip
    return tostring(root, encoding="unicode")


def _describe(shape: Shape) -> tuple[str, dict[str, object]]:
    match shape:
        case Line(points, color, width, dashed):
            style = {"stroke": color, "stroke-width": width}
            return "path", {"d": _path(points), **style, **({"class": "dashed"} if dashed else {})}
        case Polygon(points, color):
            return "path", {"d": _path(points), "fill": color}
        case Dots(points, color, diameter):
            known = points[~np.isnan(points).any(axis=1)]
            dots = "".join(f"M{x:g} {y:g}h0" for x, y in _rounded(known))  # round caps, no length
            return "path", {"d": dots, "stroke": color, "stroke-width": diameter, "class": "dots"}
        case Label(x, y, _, anchor, color, size, angle):
            turn = {"transform": f"rotate({-angle} {x:.1f} {y:.1f})"} if angle else {}
            font = {"fill": color, "font-size": size, "text-anchor": anchor}
            return "text", {"x": x, "y": y, **font, **turn}
        case Bitmap(x, y, width, height, png, smooth):
            box = {"x": x, "y": y, "width": width, "height": height, "preserveAspectRatio": "none"}
            kind = "smooth" if smooth else "pixels"
            return "image", {**box, "class": kind, "href": f"data:image/png;base64,{png}"}


def _path(points: np.ndarray) -> str:
    parts, command = [], "M"
    for x, y in _rounded(points):
        known = not math.isnan(x + y)
        if known:
            parts.append(f"{command}{x:g} {y:g}")
        command = " " if known else "M"
    return "".join(parts)


def _rounded(points: np.ndarray) -> list[list[float]]:
    return points.round(1).tolist()


def _text(value: object) -> str:
    return f"{round(value, 2):g}" if isinstance(value, float) else str(value)
