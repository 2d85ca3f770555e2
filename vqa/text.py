"""Questions into words, in any script, with nothing to download."""

import re
import unicodedata

import regex

from vqa.errors import VQAError

MAX_WORDS = 512
MAX_CHARACTERS = 10_000

# These scripts put no spaces between words, and cutting them needs a dictionary: each character is a token.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}]"
    r"&&[\p{L}\p{N}]"
)


def _token_pattern(letter: str, rest: str, symbol: str) -> str:
    return (
        rf"[0-9]+(?:[.,:][0-9]+)+|{letter}{rest}*"  # 3.5, 1,000 and 10:30 stay whole
        rf"|(?<={rest})'(?:s|t|d|m|re|ve|ll)(?!{rest})"  # man's -> man, 's; other apostrophes only separate
        rf"|{symbol}"
    )


_TOKEN = regex.compile(
    rf"[{_UNSPACED}]\p{{M}}*|"
    + _token_pattern(
        letter=rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]",
        rest=rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]",
        symbol=r"[[\p{S}%&#]--\p{Sk}]",
    ),
    regex.VERSION1,
)
# The same rule for ASCII, which nearly all benchmark questions are, several times faster.
_ASCII_TOKEN = re.compile(_token_pattern(letter="[a-z0-9]", rest="[a-z0-9]", symbol="[$+<=>|~%&#]"))
# Soft hyphens, direction marks and the like; the zero-width space is left, as it separates words.
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.VERSION1)
_APOSTROPHE = re.compile("[’‘ʼ´]")


def tokenize(question: str) -> list[str]:
    """The question's words, numbers and symbols, case-folded. Punctuation is dropped, so `?` gives none."""
    if len(question) > MAX_CHARACTERS:
        raise _too_long(question, f"{len(question):,} characters", MAX_CHARACTERS)
    words = _ASCII_TOKEN.findall(question.lower()) if question.isascii() else _TOKEN.findall(_fold(question))
    if len(words) > MAX_WORDS:
        raise _too_long(question, f"{len(words):,} words", MAX_WORDS)
    return words


def _fold(text: str) -> str:
    text = _APOSTROPHE.sub("'", _INVISIBLE.sub("", text))
    # Folding can undo a normal form and a normal form can make capitals, hence both sides.
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return text.replace("i\u0307", "i")  # what the Turkish dotted capital folds to


def _too_long(question: str, size: str, limit: int) -> VQAError:
    return VQAError(f"The question {question[:40]!r}... has {size}; the limit is {limit:,}. Shorten it.")
