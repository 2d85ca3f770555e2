"""Fetches and unpacks official files. A file or folder gets its final name only when it is whole."""

from vqa.data.download.source import Source

__all__ = ["Source"]
