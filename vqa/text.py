"""Questions into words, in any script, with nothing to download."""

import mimetypes
import os
import re
import unicodedata
from collections.abc import Sequence

import regex

from vqa.errors import VQAError

# A checkpoint stores the number of its reading, so a reading never changes. The first drops minus signs.
READING = 2
MAX_WORDS = 512
MAX_CHARACTERS = 10_000

# These scripts put no spaces between words, and cutting them needs a dictionary: each character is a token.
_UNSPACED = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}]"
    r"&&[\p{L}\p{N}]"
)

_IN_WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]"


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
        rest=_IN_WORD,
        symbol=r"[[\p{S}%&#]--\p{Sk}]",
    ),
    regex.VERSION1,
)
# The same rule for ASCII, which nearly all benchmark questions are, several times faster.
_ASCII_TOKEN = re.compile(_token_pattern(letter="[a-z0-9]", rest="[a-z0-9]", symbol="[$+<=>|~%&#]"))
# Soft hyphens, direction marks and the like; the zero-width space is left, as it separates words.
_INVISIBLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}--\u200b]", regex.VERSION1)
_APOSTROPHE = re.compile("[’‘ʼ´]")

# A dash is a sign where it opens a number (-5) or closes a word (A-), and not where it joins two (3-5).
_DASH = "[-‐‑‒–]"
_SIGN = regex.compile(
    rf"(?<!{_IN_WORD}|{_DASH}|[%°)]){_DASH}(?=\p{{Sc}}?\.?\d)|(?<={_IN_WORD}){_DASH}(?!{_IN_WORD}|{_DASH})",
    regex.VERSION1,
)
_MINUS = "\N{MINUS SIGN}"  # a symbol, and so a token
_BARE_POINT = re.compile(r"(?<![\w.)?!])\.(?=[0-9])")


def mark_signs(text: str) -> str:
    """Writes a dash that is a sign as the minus sign, and .5 as 0.5."""
    if "-" in text or not text.isascii():  # these two tests save a second on VQA's questions
        text = _SIGN.sub(_MINUS, text)
    return _BARE_POINT.sub("0.", text) if "." in text else text


def tokenize(question: str, reading: int = READING) -> list[str]:
    """The question's words, numbers and symbols, case-folded. Punctuation is dropped, so `?` gives none."""
    if len(question) > MAX_CHARACTERS:
        raise _too_long(question, f"{len(question):,} characters", MAX_CHARACTERS)
    text = question.lower() if question.isascii() else _fold(question)
    if reading > 1:
        text = mark_signs(text)
    words = (_ASCII_TOKEN if text.isascii() else _TOKEN).findall(text)
    if reading > 1 and _MINUS in text:
        words = [word.replace(_MINUS, "-") for word in words]
    if len(words) > MAX_WORDS:
        raise _too_long(question, f"{len(words):,} words", MAX_WORDS)
    return words


def require_words(question: str) -> None:
    if not isinstance(question, str) or not tokenize(question):
        raise VQAError("The question is empty: it needs at least one word.")


def _fold(text: str) -> str:
    text = _APOSTROPHE.sub("'", _INVISIBLE.sub("", text))
    # Folding can undo a normal form and a normal form can make capitals, hence both sides.
    text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return text.replace("i\u0307", "i")  # what the Turkish dotted capital folds to


def _too_long(question: str, size: str, limit: int) -> VQAError:
    return VQAError(f"The question {question[:40]!r}... has {size}; the limit is {limit:,}. Shorten it.")


def typing_mistake(questions: Sequence[str]) -> str | None:
    """Why these arguments of a command cannot be meant as questions, if they cannot."""
    for text in questions:
        looks_like_image = " " not in text and str(mimetypes.guess_type(text)[0]).startswith("image/")
        if looks_like_image or os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a long question)
            return f"{text} is a file's name, not a question: run the command once for each picture"
    if len(questions) > 1 and all(word.isascii() and " " not in word for word in questions):
        return f'put the question in quotes: "{" ".join(questions)}"'
    return None
