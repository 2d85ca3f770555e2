import io

import matplotlib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tests.asking.results import peak, result
from vqa.reporting.figures import WORD_COLOURS, colour_overlay, draw_figure, heat_map, overlay, save_figure

WIDE_AND_TALL = [(900, 200), (200, 900)]


def grey(size):
    return Image.new("RGB", size, (128, 128, 128))


def reddest(picture):
    """The centre of the pixels with the most red, as fractions (x, y) of the picture."""
    red = np.asarray(picture)[..., 0].astype(int)
    rows, columns = np.nonzero(red >= red.max() - 2)
    return (columns.mean() + 0.5) / red.shape[1], (rows.mean() + 0.5) / red.shape[0]


@pytest.mark.parametrize("size", WIDE_AND_TALL)
@pytest.mark.parametrize("paint", [overlay, heat_map, colour_overlay])
def test_a_planted_peak_is_drawn_at_the_centre_of_its_cell(paint, size):
    drawn = paint(grey(size), peak(1, 5))
    assert drawn.size == size
    assert reddest(drawn) == pytest.approx((5.5 / 7, 1.5 / 7), abs=0.01)


@pytest.mark.slow
@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.data(), st.tuples(*[st.integers(100, 500)] * 2), st.tuples(*[st.integers(2, 32)] * 2))
def test_the_brightest_place_is_in_the_heaviest_cell_of_any_grid(data, size, shape):
    row, column = (data.draw(st.integers(0, cells - 1)) for cells in shape)
    x, y = reddest(overlay(grey(size), peak(row, column, shape)))
    assert (int(y * shape[0]), int(x * shape[1])) == (row, column)


@pytest.mark.parametrize("size", WIDE_AND_TALL)
def test_the_heaviest_region_lights_its_box(size):
    boxes = np.array([[0, 0, 1, 1], [0.6, 0.1, 0.8, 0.3], [0.1, 0.6, 0.3, 1.2]])
    assert reddest(overlay(grey(size), np.array([0.1, 0.7, 0.2]), boxes)) == pytest.approx(
        (0.7, 0.2), abs=0.01
    )


@pytest.mark.parametrize("size", WIDE_AND_TALL)
def test_each_layer_lines_up_with_the_photograph_in_the_saved_figure(size):
    figure = draw_figure(grey(size), "Where?", result(peak(1, 5), peak(4, 2)))
    saved = io.BytesIO()
    figure.savefig(saved, format="png", dpi="figure")
    page = Image.open(saved)
    assert len(figure.axes) == 3
    for axes, (row, column) in zip(figure.axes[1:], [(1, 5), (4, 2)], strict=True):
        box = axes.get_window_extent()
        assert box.width / box.height == pytest.approx(size[0] / size[1], rel=0.01)
        panel = page.crop((box.x0 + 2, page.height - box.y1 + 2, box.x1 - 2, page.height - box.y0 - 2))
        assert reddest(panel) == pytest.approx(((column + 0.5) / 7, (row + 0.5) / 7), abs=0.02)


def test_the_three_heaviest_words_are_red_blue_and_cyan():
    words = ["what", "is", "the", "bird", "on"]
    asked = result(peak(0, 0), words=words, word_attention=np.array([0.2, 0.05, 0.05, 0.4, 0.3]))
    texts = draw_figure(grey((64, 64)), "", asked).findobj(matplotlib.text.Text)
    coloured = {text.get_color(): text.get_text() for text in texts}
    assert [coloured[colour] for colour in WORD_COLOURS] == ["bird", "on", "what"]


def test_a_one_word_question_has_one_marked_word():
    figure = draw_figure(grey((64, 64)), "", result(words=["why"], word_attention=np.ones(1)))
    coloured = [text for text in figure.findobj(matplotlib.text.Text) if text.get_color() in WORD_COLOURS]
    assert [(text.get_text(), text.get_color()) for text in coloured] == [("why", WORD_COLOURS[0])]


@pytest.mark.parametrize(("warnings", "shown"), [([], "(62%)"), (["Unlike training."], "(unreliable)")])
def test_the_caption_gives_the_confidence_unless_a_warning_denies_it(warnings, shown):
    figure = draw_figure(grey((64, 64)), "Why?", result(confidence=0.62, warnings=warnings))
    assert shown in [text.get_text() for text in figure.findobj(matplotlib.text.Text)]


def test_dollars_are_not_read_as_mathematics(tmp_path):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure = draw_figure(grey((64, 64)), r"Is it $5^$ or <b>?", result(answer=r"$\nothing$"))
        save_figure(tmp_path / "a.svg", figure)
    page = (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert all(text in page for text in ["$5^$", r"$\nothing$", "&lt;b&gt;?"])


def test_a_long_question_stays_inside_a_narrow_figure(tmp_path):
    figure = draw_figure(grey((100, 900)), "What is on the wooden table " * 8 + "x" * 90, result(peak(0, 0)))
    save_figure(tmp_path / "a.png", figure)
    with Image.open(tmp_path / "a.png") as saved:
        ink = np.asarray(saved.convert("L")) < 200
    assert ink.shape[1] < 1.3 * figure.bbox.width and ink.shape[0] > 1.5 * figure.bbox.height
    assert not ink[[0, -1]].any() and not ink[:, [0, -1]].any()


@pytest.mark.parametrize(
    "asked", [result(), result(np.full(4, 0.25))], ids=["blind", "regions without boxes"]
)
def test_attention_with_no_place_leaves_just_the_photograph(asked):
    assert len(draw_figure(grey((64, 64)), "Why?", asked).axes) == 1
