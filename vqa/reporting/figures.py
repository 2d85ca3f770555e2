"""Where a model looked: in colour for the pages, and as in the two papers' Figure 5 for print."""

import io
import textwrap
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, HPacker, TextArea, VPacker
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

from vqa.errors import VQAError
from vqa.files import replacing
from vqa.reporting.rendering import ATTENTION_COLOURS, data_address
from vqa.result import Result

WORD_COLOURS = ("#d01010", "#1040e0", "#00a5b5")  # MemVQA's red, blue and cyan, heaviest first

_CANVAS = 224  # maps are smoothed on a square of this side, then stretched to the image's shape
_PANEL_PIXELS = 600
_PANEL_INCHES = 3.0
_CHARACTERS_PER_INCH = 9
_LONGEST_WORD = 200  # characters drawn of one word
_PLAIN_TEXT = {"size": 11, "parse_math": False, "usetex": False}  # $ is a dollar


def fit(image: Image.Image, longest: int) -> Image.Image:
    """The image, enlarged or shrunk so that its longer side has `longest` pixels."""
    scale = longest / max(image.size)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def overlay(image: Image.Image, weights: np.ndarray, boxes: np.ndarray | None = None) -> Image.Image:
    """One layer as SAN shows it: the image, bright where it was attended and dark elsewhere.

    `weights` is a grid [height, width] over the whole image, or [regions] with their `boxes`.
    """
    lit = image.convert("RGB").point(lambda value: 70 + value * 185 // 255)  # lifted, so black can be lit too
    dark = image.convert("RGB").point(lambda value: value // 4)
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
    """The layers that have a place in the image. Regions imported without boxes have none."""
    return list(result.attention) if result.attention.ndim == 3 or result.boxes is not None else []


def attention_addresses(image: Image.Image, result: Result) -> dict[str, str]:
    """Each layer over the image, by its caption, for a web page."""
    return {
        f"Attention {number}": jpeg_address(colour_overlay(image, weights, result.boxes))
        for number, weights in enumerate(drawable_layers(result), start=1)
    }


def jpeg_address(image: Image.Image) -> str:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=80)
    return data_address(encoded.getvalue(), "image/jpeg")


def heaviest_words(result: Result) -> list[int]:
    """The positions of the three words with the most attention, heaviest first. Empty without any."""
    if result.word_attention is None:
        return []
    return np.argsort(-result.word_attention, kind="stable")[: len(WORD_COLOURS)].tolist()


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
    size = (len(panels) * panel_width, _PANEL_INCHES * photograph.height / _PANEL_PIXELS)
    figure = Figure(figsize=size, dpi=_PANEL_PIXELS / _PANEL_INCHES)
    grid = figure.add_gridspec(1, len(panels), left=0, right=1, bottom=0, top=1, wspace=0.03)
    for position, (title, panel) in enumerate(panels.items()):
        axes = figure.add_subplot(grid[position])
        axes.imshow(panel)
        axes.set_title(title, fontsize=10)
        axes.set_axis_off()

    words = question.split() if result.word_attention is None else result.words
    colours = dict(zip(heaviest_words(result), WORD_COLOURS, strict=False))
    doubt = "unreliable" if result.abstained or result.warnings else f"{result.confidence:.0%}"
    answer = f"Answer: {result.answer} ({doubt})"
    columns = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    lines = _wrap(words, colours, columns) + _wrap(answer.split(), {}, columns)
    rows: list[Artist] = [HPacker(children=line, sep=4, align="baseline") for line in lines]
    text = VPacker(children=rows, pad=6, sep=4, align="center")
    box = AnnotationBbox(text, (0.5, 0), xycoords=figure.transFigure, box_alignment=(0.5, 1), frameon=False)
    figure.add_artist(box)
    return figure


def save_figure(path: Path, figure: Figure) -> None:
    """The titles and the caption lie outside the figure's box, which grows to hold them."""
    with replacing(path, keep=True) as temporary:  # the name may be that of a photograph
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi="figure", bbox_inches="tight")


def _strength(size: tuple[int, int], weights: np.ndarray, boxes: np.ndarray | None) -> Image.Image:
    """The weights, upsampled and smoothed (SAN, Section 4.5), as a greyscale image whose peak is white."""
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


def _wrap(words: list[str], colours: dict[int, str], columns: int) -> list[list[Artist]]:
    """Lines of words, coloured by their positions; `textwrap` alone would lose track of those."""
    lines: list[list[Artist]] = []
    free = 0
    for position, word in enumerate(words):
        style = {"color": colours[position], "weight": "bold"} if position in colours else {"color": "black"}
        for piece in textwrap.wrap(word[:_LONGEST_WORD], columns):
            if len(piece) > free:
                lines.append([])
                free = columns
            lines[-1].append(TextArea(piece, textprops=_PLAIN_TEXT | style))
            free -= len(piece) + 1
    return lines
