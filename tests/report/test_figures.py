import numpy as np
import pytest

from cl_jax.errors import UserError
from cl_jax.report import colors
from cl_jax.report.drawing.axes import Axis, tick_texts
from cl_jax.report.drawing.canvas import Bitmap, Dots, Label, Line, Polygon
from cl_jax.report.drawing.layout import lay_out
from cl_jax.report.drawing.svg import to_svg
from cl_jax.report.png import open_png
from cl_jax.report.sections import (
    Animation,
    Areas,
    Bars,
    Chart,
    HeatMap,
    Network,
    Picture,
    Pictures,
    Series,
    Table,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BLUE, ORANGE = colors.SERIES[:2]


def draw(block):
    ((_, canvas),) = lay_out([block])
    return canvas


def shapes(canvas, kind, **fields):
    return [
        shape
        for shape in canvas.shapes
        if isinstance(shape, kind) and fields.items() <= vars(shape).items()
    ]


@pytest.mark.parametrize(
    ("values", "log", "texts"),
    [
        ([0, 100], False, "0 20 40 60 80 100"),
        ([1, 2], False, "1 2"),
        ([-0.31, 0.2], False, "-0.3 -0.2 -0.1 0 0.1 0.2"),
        ([0, 1e3, 1e6], True, "0 1k 10k 100k 1M"),
    ],
)
def test_ticks_are_round(values, log, texts):
    assert tick_texts(Axis(np.array(values), log).ticks(5)) == texts.split()


def test_points_lie_at_their_ticks_and_zero_has_a_place_on_a_log_axis():
    canvas = draw(Chart([Series("", [0, 10, 1e5], [3, 5, 7], style="points")], log_x=True))
    dots = shapes(canvas, Dots, color=BLUE)
    for dot, x, y in zip(dots, ["0", "10", "100k"], "357", strict=True):
        place = shapes(canvas, Label, text=x)[0].x, shapes(canvas, Label, text=y)[0].y
        assert dot.points[0] == pytest.approx(place)


def test_a_long_line_is_thinned_but_keeps_its_spike():
    y = np.zeros(100_001)
    y[54_321] = 1
    (line,) = shapes(draw(Chart([Series("", np.arange(len(y)), y)])), Line, color=BLUE)
    assert len(line.points) < 700 and len(set(line.points[:, 1])) == 2


def test_a_gap_lifts_the_pen():
    canvas = draw(Chart([Series("", range(5), [1, 2, np.nan, 2, 1])]))
    canvas.shapes = shapes(canvas, Line, color=BLUE)
    assert to_svg(canvas).count("M") == 2


def test_bars_start_at_zero_and_areas_stack():
    first, second = shapes(draw(Bars(["a", "b"], {"x": [10, 30]})), Polygon)
    assert np.ptp(second.points[:, 0]) == pytest.approx(3 * np.ptp(first.points[:, 0]))
    lower, upper = shapes(draw(Areas([0, 1], {"a": [1, 1], "b": [2, 2]})), Polygon)
    assert upper.points[:, 1].max() == lower.points[:, 1].min()


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_the_better_cell_is_darker(higher_is_better):
    heat = HeatMap([[1, 2]], ["row"], ["a", "b"], higher_is_better=higher_is_better)
    cells = shapes(draw(heat), Polygon)
    assert cells[higher_is_better].color == colors.SEQUENTIAL[-1]


def test_a_decision_boundary_has_y_rising_like_its_points():
    picture = Picture.of_probability([[0], [1]], points=[[0.5, 0.9], [0.5, 0.1]], classes=[1, 0])
    canvas = draw(Pictures([picture]))
    pixels = np.asarray(open_png(shapes(canvas, Bitmap)[0].png))
    assert colors.to_hex(pixels[0, 0]) == colors.CLASSES[-1]
    high, low = (shapes(canvas, Dots, color=color)[0].points[0, 1] for color in (ORANGE, BLUE))
    assert high < low


def test_a_network_has_its_input_at_the_bottom_and_skips_missing_layers():
    canvas = draw(Network([[0.25, np.nan], [0.5, 0.75]], ["in", "out"], ["old", "new"]))
    cells = {label.text: label for label in shapes(canvas, Label) if label.text[0] in "0n"}
    assert cells.keys() == {"0.25", "0.50", "0.75", "new"}
    assert cells["0.25"].y > cells["0.50"].y and cells["0.75"].x == pytest.approx(cells["new"].x)


def test_an_animation_keeps_its_frames_exactly():
    frames = np.random.default_rng(0).integers(256, size=(3, 4, 5, 3), dtype=np.uint8)
    image = open_png(Animation(frames).frames)
    for index, frame in enumerate(frames):
        image.seek(index)
        np.testing.assert_array_equal(image, frame)


@pytest.mark.parametrize(
    "empty",
    [
        Chart([], diagonal=True),
        Chart([Series("", [1], [np.nan], [np.nan])], log_y=True),
        Bars([], {}),
        Areas([], {}),
        HeatMap([[np.nan]], ["a"], ["b"]),
        Pictures([]),
    ],
)
def test_a_figure_with_no_data_is_drawn_empty(empty):
    assert "nan" not in to_svg(draw(empty))


def test_blocks_refuse_shapes_that_do_not_fit():
    with pytest.raises(UserError, match=r"'y' has shape \[1\], but needs \[2\]"):
        Series("a", [1, 2], [1])
    with pytest.raises(UserError, match="needs 2 cells"):
        Table(["a", "b"], [[1]])
