"""Where a model looked: in colour for the pages, and as in the two papers' Figure 5 for print."""

import io
import textwrap
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnchoredOffsetbox, HPacker, TextArea, VPacker
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

from vqa.errors import VQAError
from vqa.reporting.rendering import ATTENTION_COLOURS, data_address
from vqa.result import Result

FORMATS = (".png", ".jpg", ".jpeg", ".pdf", ".svg")
WORD_COLOURS = ("#d01010", "#1040e0", "#00a5b5")  # MemVQA's red, blue and cyan, heaviest first

_CANVAS = 224  # maps are smoothed on a square of this side, then stretched as the picture was
_PANEL_PIXELS = 600
_PANEL_INCHES = 3.0
_MARGIN_INCHES = 0.1
_LINE_INCHES = 0.24
_CHARACTERS_PER_INCH = 9
_LONGEST_WORD = 200  # characters drawn of one word


def fit(image: Image.Image, longest: int) -> Image.Image:
    """The picture, enlarged or shrunk so that its longer side has `longest` pixels."""
    scale = longest / max(image.size)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def overlay(image: Image.Image, weights: np.ndarray, boxes: np.ndarray | None = None) -> Image.Image:
    """One layer as SAN shows it: the picture, bright where it was attended and dark elsewhere.

    `weights` is a grid [height, width] over the whole picture, or [regions] with their `boxes`.
    """
    picture = image.convert("RGB")
    lit = picture.point(lambda value: 70 + value * 185 // 255)  # lifted, so that black can be lit too
    dark = picture.point(lambda value: value // 4)
    return Image.composite(lit, dark, _strength(image.size, weights, boxes))


def heat_map(image: Image.Image, weights: np.ndarray, boxes: np.ndarray | None = None) -> Image.Image:
    """One layer as MemVQA shows it: red where it was attended and blue elsewhere."""
    heat = _strength(image.size, weights, boxes)
    heat.putpalette(colormaps["turbo"](np.arange(256), bytes=True)[:, :3].tobytes())
    return Image.blend(image.convert("RGB"), heat.convert("RGB"), 0.5)


def colour_overlay(image: Image.Image, weights: np.ndarray, boxes: np.ndarray | None = None) -> Image.Image:
    """One layer in colour over the image in grey, so that bright pixels never pass for attention."""
    least, middle, most = ATTENTION_COLOURS
    colours = ImageOps.colorize(_strength(image.size, weights, boxes), least, most, middle)
    return Image.blend(image.convert("L").convert("RGB"), colours, 0.6)


def drawable_layers(result: Result) -> list[np.ndarray]:
    """The layers that have a place in the picture. Regions imported without boxes have none."""
    return list(result.attention) if result.attention.ndim == 3 or result.boxes is not None else []


def attention_addresses(picture: Image.Image, result: Result) -> dict[str, str]:
    """Each layer over the picture, by its caption, for a web page."""
    return {
        f"Attention {number}": jpeg_address(colour_overlay(picture, weights, result.boxes))
        for number, weights in enumerate(drawable_layers(result), start=1)
    }


def jpeg_address(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=80)
    return data_address(encoded.getvalue(), "image/jpeg")


def heaviest_words(result: Result) -> list[int]:
    """The positions of the three words with the most attention, heaviest first. Empty without any."""
    if result.word_attention is None:
        return []
    return np.argsort(-result.word_attention, kind="stable")[: len(WORD_COLOURS)].tolist()


def marked_words(result: Result) -> list[tuple[str, str | None]]:
    """The question's words, the three heaviest with their colour. Empty without word attention."""
    if result.word_attention is None:
        return []
    colours = dict(zip(heaviest_words(result), WORD_COLOURS, strict=False))
    return [(word, colours.get(position)) for position, word in enumerate(result.words)]


def draw_figure(image: Image.Image, question: str, result: Result) -> Figure:
    """The photograph and each layer's attention, above the question and the answer.

    A model that also attends to words gets MemVQA's figure (heat map, marked words); any other gets SAN's.
    """
    photograph = fit(image, _PANEL_PIXELS)
    layers = drawable_layers(result)
    paint = overlay if result.word_attention is None else heat_map
    panels = {"Picture": photograph}
    for number, weights in enumerate(layers, start=1):
        title = f"Attention layer {number}" if len(layers) > 1 else "Attention"
        panels[title] = paint(photograph, weights, result.boxes)

    panel_width = max(_PANEL_INCHES * photograph.width / _PANEL_PIXELS, 1.5)  # room for its title
    panel_height = _PANEL_INCHES * photograph.height / _PANEL_PIXELS
    width = len(panels) * (panel_width + _MARGIN_INCHES) + _MARGIN_INCHES
    words = marked_words(result) or [(word, None) for word in question.split()]
    answer = f"Answer: {result.answer} ({result.top[0][1]:.0%})"
    columns = int(width * _CHARACTERS_PER_INCH)
    lines = _wrap(words, columns) + _wrap([(word, None) for word in answer.split()], columns)
    caption_height = len(lines) * _LINE_INCHES + 2 * _MARGIN_INCHES
    height = caption_height + panel_height + _LINE_INCHES + _MARGIN_INCHES

    figure = Figure(figsize=(width, height), dpi=_PANEL_PIXELS / _PANEL_INCHES)
    for position, (title, panel) in enumerate(panels.items()):
        left = _MARGIN_INCHES + position * (panel_width + _MARGIN_INCHES)
        axes = figure.add_axes(
            (left / width, caption_height / height, panel_width / width, panel_height / height)
        )
        axes.imshow(panel)
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()
    _add_caption(figure, lines, top=caption_height / height)
    return figure


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise VQAError(f"Cannot write a figure as {path.name}. End its name in one of {', '.join(FORMATS)}.")


def save_figure(path: Path, image: Image.Image, question: str, result: Result) -> None:
    check_figure_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_figure(image, question, result).savefig(path, dpi="figure")


def _strength(size: tuple[int, int], weights: np.ndarray, boxes: np.ndarray | None) -> Image.Image:
    """The weights, upsampled and smoothed (SAN, Section 4.5), as a greyscale picture whose peak is white."""
    weights = np.asarray(weights, dtype=np.float32)
    if weights.ndim == 2:
        canvas = np.asarray(Image.fromarray(weights).resize((_CANVAS, _CANVAS), Image.Resampling.NEAREST))
        sigma = [0.5 * _CANVAS / cells for cells in weights.shape]
    elif boxes is None:
        raise VQAError("Attention over regions cannot be drawn without the regions' boxes.")
    else:
        canvas = np.zeros((_CANVAS, _CANVAS), dtype=np.float32)
        corners = np.clip(np.asarray(boxes) * _CANVAS, 0, _CANVAS - 1).astype(int)
        for weight, (left, top, right, bottom) in zip(weights, corners, strict=True):
            canvas[top : bottom + 1, left : right + 1] += weight
        sigma = [_CANVAS / 100] * 2
    smooth = gaussian_filter(np.nan_to_num(canvas), sigma, mode="nearest")
    levels = np.rint(255 * smooth / (smooth.max() or 1)).astype(np.uint8)
    return Image.fromarray(levels).resize(size, Image.Resampling.BILINEAR)


def _wrap(words: list[tuple[str, str | None]], columns: int) -> list[list[tuple[str, str | None]]]:
    """Break coloured words into lines; `textwrap` alone would lose track of the colours."""
    lines: list[list[tuple[str, str | None]]] = []
    free = 0
    for word, colour in words:
        for piece in textwrap.wrap(word[:_LONGEST_WORD], columns):
            if len(piece) > free:
                lines.append([])
                free = columns
            lines[-1].append((piece, colour))
            free -= len(piece) + 1
    return lines


def _add_caption(figure: Figure, lines: list[list[tuple[str, str | None]]], top: float) -> None:
    def text(word: str, colour: str | None) -> TextArea:
        style = {"color": colour or "black", "weight": "bold" if colour else "normal", "size": 11}
        return TextArea(word, textprops={**style, "parse_math": False, "usetex": False})  # $ is a dollar

    rows = [HPacker(children=[text(*word) for word in line], sep=4, align="baseline") for line in lines]
    caption = AnchoredOffsetbox(
        "upper center",
        child=VPacker(children=[*rows], sep=4, align="center"),
        frameon=False,
        borderpad=0.3,
        bbox_to_anchor=(0.5, top),
        bbox_transform=figure.transFigure,
    )
    figure.add_artist(caption)
