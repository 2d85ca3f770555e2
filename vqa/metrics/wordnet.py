"""Finds or fetches WordNet 3.0, and says once when neither works."""

import io
import logging
import warnings
import zipfile
from functools import cache
from typing import Any

from vqa.errors import VQAError

log = logging.getLogger(__name__)


def load() -> Any:
    """NLTK's WordNet reader."""
    reader, problem = _find_or_fetch()
    if reader is None:
        raise VQAError(f"WUPS cannot be computed: {_explained(problem)}")
    return reader


@cache
def available() -> bool:
    """Whether WUPS can be computed. The first call of a process warns if not."""
    reader, problem = _find_or_fetch()
    if reader is None:
        log.warning("WUPS is left out: %s", _explained(problem))
    return reader is not None


def _explained(problem: str) -> str:
    return (
        f"WordNet is not in NLTK_DATA and could not be downloaded:\n  {problem}\n"
        "Run `python -m nltk.downloader -d DIR wordnet` on a machine with a network, and set NLTK_DATA=DIR."
    )


@cache
def _find_or_fetch() -> tuple[Any, str]:
    """The reader, or None and why."""
    import nltk  # takes a second, and most data sets never need it

    if (reader := _open()) is not None:
        return reader, ""
    try:
        nltk.download("wordnet", quiet=True, raise_on_error=True, print_error_to=io.StringIO())
    except (OSError, ValueError, SyntaxError) as error:  # a proxy's page in place of the index: SyntaxError
        return None, str(error)
    return _open(), "What NLTK fetched cannot be opened."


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
