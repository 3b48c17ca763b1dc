"""The report as one HTML file, with no script and nothing to fetch."""

from pathlib import Path

import jinja2

from cl_jax.report.base import BaseResults
from cl_jax.report.contents import report_sections
from cl_jax.report.drawing.layout import GAP, PAGE_WIDTH, lay_out
from cl_jax.report.drawing.svg import to_svg
from cl_jax.report.scores import format_cell
from cl_jax.report.tables import divergence_notes


def render_page(results: BaseResults) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(lay_out=lay_out, svg=to_svg, cell=format_cell)
    return environment.get_template("page.html").render(
        results=results,
        notes=divergence_notes(results),
        sections=report_sections(results),
        width=PAGE_WIDTH,
        gap=GAP,
    )
