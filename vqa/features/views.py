"""Further views of a image, for augmentation: crops, which may be mirrored.

A view's key in the store is the image's key and the crop's edges, as in `KEY:40,0,910,875`: left,
top, right and bottom, in thousandths. Where left lies beyond right, the view is mirrored.
"""

import hashlib

from PIL import Image

from vqa.digests import DIGEST_LENGTH

WHOLE = 1000
SHORTEST_SIDE = 750  # a tighter crop would too often lose what a question asks about


def view_key(key: str, number: int, flip: bool) -> str:
    """The key of view `number`, from 1. The crop depends on the file alone, so all runs share their views."""
    draws = [byte / 255 for byte in hashlib.sha256(f"{digest_in(key)} {number}".encode()).digest()]
    left, right = _span(*draws[0:2])
    top, bottom = _span(*draws[2:4])
    if flip and number % 2:
        left, right = right, left
    return f"{key}:{left},{top},{right},{bottom}"


def view_name(image: str, number: int) -> str:
    """A view's name, which no image has, as it holds a null character. View 0 is the whole image."""
    return f"{image}\0{number}" if number else image


def image_in(name: str) -> str:
    return name.partition("\0")[0]


def digest_in(key: str) -> str:
    return key[:DIGEST_LENGTH]


def view_of(image: Image.Image, key: str) -> Image.Image:
    """The whole image, if the key names no crop."""
    if not (edges := key.partition(":")[2]):
        return image
    left, top, right, bottom = map(int, edges.split(","))
    x = _in_pixels(min(left, right), max(left, right), image.width)
    y = _in_pixels(top, bottom, image.height)
    crop = image.crop((x[0], y[0], x[1], y[1]))
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if left > right else crop


def _span(size: float, place: float) -> tuple[int, int]:
    length = round(SHORTEST_SIDE + size * (WHOLE - SHORTEST_SIDE))
    start = round(place * (WHOLE - length))
    return start, start + length


def _in_pixels(start: int, end: int, side: int) -> tuple[int, int]:
    """Rounded outwards, so that no crop is empty."""
    return start * side // WHOLE, -(-end * side // WHOLE)
