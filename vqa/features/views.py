"""Further views of a picture, for augmentation: crops, which may be mirrored.

A view's key in the store is the picture's digest and the crop's edges, as in `DIGEST:40,0,910,875`: left,
top, right and bottom, in thousandths. Where left lies beyond right, the view is mirrored.
"""

import hashlib

from PIL import Image

WHOLE = 1000
SHORTEST_SIDE = 750  # a tighter crop would too often lose what a question asks about


def view_key(digest: str, number: int, flip: bool) -> str:
    """Of the picture's view `number`, from 1. It depends on nothing else, so all runs share their views."""
    draws = [byte / 255 for byte in hashlib.sha256(f"{digest} {number}".encode()).digest()]
    left, right = _span(*draws[0:2])
    top, bottom = _span(*draws[2:4])
    if flip and number % 2:
        left, right = right, left
    return f"{digest}:{left},{top},{right},{bottom}"


def view_name(image: str, number: int) -> str:
    """Its name among a data set's pictures, of which none has a null character. View 0 is the whole."""
    return f"{image}\0{number}" if number else image


def image_in(name: str) -> str:
    return name.partition("\0")[0]


def digest_in(key: str) -> str:
    return key.partition(":")[0]


def view_of(picture: Image.Image, key: str) -> Image.Image:
    """The whole picture, if the key is only its digest."""
    if not (edges := key.partition(":")[2]):
        return picture
    left, top, right, bottom = map(int, edges.split(","))
    x = _in_pixels(min(left, right), max(left, right), picture.width)
    y = _in_pixels(top, bottom, picture.height)
    crop = picture.crop((x[0], y[0], x[1], y[1]))
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if left > right else crop


def _span(size: float, place: float) -> tuple[int, int]:
    length = round(SHORTEST_SIDE + size * (WHOLE - SHORTEST_SIDE))
    start = round(place * (WHOLE - length))
    return start, start + length


def _in_pixels(start: int, end: int, side: int) -> tuple[int, int]:
    """Rounded outwards, so that no crop is empty."""
    return start * side // WHOLE, -(-end * side // WHOLE)
