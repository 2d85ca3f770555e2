"""Finds or fetches WordNet 3.0, and says once when neither works."""

import io
import logging
import warnings
import zipfile
from functools import cache
from typing import Any

from vqa.errors import VQAError

log = logging.getLogger(__name__)

_REMEDY = (
    "WordNet is not in NLTK_DATA and could not be downloaded. Run `python -m nltk.downloader -d DIR wordnet` "
    "on a machine with a network, and set NLTK_DATA=DIR."
)


def load() -> Any:
    """NLTK's WordNet reader."""
    reader = _reader()
    if reader is None:
        raise VQAError(f"WUPS cannot be computed: {_REMEDY}")
    return reader


@cache
def available() -> bool:
    """Whether WUPS can be computed. The first call of a process warns if not."""
    if _reader() is None:
        log.warning("WUPS is left out: %s", _REMEDY)
    return _reader() is not None


@cache
def _reader() -> Any:
    import nltk  # takes a second, and most data sets never need it

    if (reader := _open()) is not None:
        return reader
    try:
        nltk.download("wordnet", quiet=True, print_error_to=io.StringIO())
    except (OSError, ValueError, SyntaxError):  # a proxy's page in place of the index is a SyntaxError
        return None
    return _open()


def _open() -> Any:
    import nltk
    from nltk.corpus.reader.wordnet import WordNetCorpusReader

    class EnglishWordNet(WordNetCorpusReader):
        def map_wn(self, version: str = "wordnet") -> None:
            """Skip the map to other languages' synsets, which takes most of the loading time."""

    for resource in ("corpora/wordnet.zip/wordnet/", "corpora/wordnet"):
        try:
            with warnings.catch_warnings(action="ignore"):  # that other languages are absent
                return EnglishWordNet(nltk.data.find(resource), None)
        except (LookupError, OSError, zipfile.BadZipFile):
            continue
    return None
