"""Which blocks are figures, and how wide each is drawn."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

from cl_jax.report.drawing import charts, grids
from cl_jax.report.drawing.canvas import Canvas
from cl_jax.report.sections import Animation, Areas, Bars, Block, Chart, HeatMap, Network, Pictures

PAGE_WIDTH, GAP = 1120, 20

_LAYOUTS: dict[type[Block], Callable[[Any, float], Canvas]] = {
    Chart: charts.draw_chart,
    Areas: charts.draw_areas,
    Bars: charts.draw_bars,
    HeatMap: grids.draw_heat_map,
    Network: grids.draw_network,
    Pictures: grids.draw_pictures,
    Animation: grids.draw_animation,
}


def lay_out(blocks: Sequence[Block]) -> Iterator[tuple[Block, Canvas | None]]:
    """Each block with its drawing, if it is a figure. Neighbours go two or three to a row."""
    for is_figure, neighbours in groupby(blocks, lambda block: type(block) in _LAYOUTS):
        group = list(neighbours)
        across = 2 if len(group) in (1, 2, 4) else 3
        for block in group:
            width = PAGE_WIDTH if isinstance(block, Pictures) else (PAGE_WIDTH + GAP) / across - GAP
            yield block, _LAYOUTS[type(block)](block, width) if is_figure else None
