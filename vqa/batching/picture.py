"""An image's identity, by which a memory knows its own examples. Exports carry this file."""

import hashlib
from typing import Any

from PIL.Image import Image


class Picture:
    """The image that is being asked about. Inputs keep what they compute from it in `computed`."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.digest = hashlib.sha256(repr(image.size).encode() + image.tobytes()).hexdigest()
        self.computed: dict[str, Any] = {}

    @property
    def id(self) -> int:
        return hash_to_id(self.digest)


def hash_to_id(text: str) -> int:
    """A number that fits an int64 and is never negative."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())
