import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vqa.errors import VQAError
from vqa.text import MAX_CHARACTERS, MAX_WORDS, tokenize

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ("What's on the man’s T-shirt?", "what 's on the man 's t shirt"),
        ("what is left of the garbage_bin ?", "what is left of the garbage bin"),
        ("Is it 3.5 cm, or 1,000 at 10:30?", "is it 3.5 cm or 1,000 at 10:30"),
        ("Is the 'red' one < 5%?", "is the red one < 5 %"),
        ("Qu'y a-t-il sur l'ÉTAGÈRE ?", "qu y a t il sur l étagère"),
        ("Wie GROẞ ist die Stra\u00adße?", "wie gross ist die strasse"),
        ("Что на СТОЛЕ?", "что на столе"),
        ("İnek nerede?", "inek nerede"),
        ("\u200fما لون السيارة؟", "ما لون السيارة"),
        ("बिल्ली कहाँ है?", "बिल्ली कहाँ है"),
        ("고양이는 어디에 있나요?", "고양이는 어디에 있나요"),
        ("图中有２个CT吗？", "图 中 有 2 个 ct 吗"),
        ("ﾈｺはどこ。", "ネ コ は ど こ"),
        ("นี่อะไร", "นี่ อ ะ ไ ร"),
        ("Is it a 🐈\ufe0f?", "is it a 🐈"),
        ("one\u200btwo\u00a0three", "one two three"),
        (" ?! ", ""),
    ],
)
def test_words(question, words):
    assert tokenize(question) == words.split()


@pytest.mark.parametrize(
    ("question", "words", "first_reading"),
    [
        ("Is it below -5?", "is it below - 5", "is it below 5"),
        ("Is it A- or B+?", "is it a - or b +", "is it a or b +"),
        ("(–5, −.5, -$2)", "- 5 - 0.5 - $ 2", "5 − 5 $ 2"),
        ("低于-5的A-型", "低 于 - 5 的 a - 型", "低 于 5 的 a 型"),
        ("3-5 x-rays - or 5%-9% -- no", "3 5 x rays or 5 % 9 % no", "3 5 x rays or 5 % 9 % no"),
    ],
)
def test_a_sign_counts_except_in_the_first_reading(question, words, first_reading):
    assert tokenize(question) == words.split()
    assert tokenize(question, 1) == first_reading.split()


@seeded
@given(st.text(st.characters(max_codepoint=127)) | st.text("as't 1.,:_re-"))
def test_the_ascii_shortcut_follows_the_general_rule(question):
    assert tokenize(question + " é") == [*tokenize(question), "é"]


@seeded
@given(st.text(max_size=25))
def test_composed_and_decomposed_text_give_the_same_words(question):
    words = tokenize(unicodedata.normalize("NFC", question))
    assert words == tokenize(unicodedata.normalize("NFD", question))
    assert all(word.split() == [word] for word in words)


@seeded
@given(st.lists(st.text("abcéñßжщσςω", min_size=1), max_size=8), st.sampled_from([" ", "\t", "\r\n", ", "]))
def test_case_and_separators_change_nothing(words, separator):
    assert tokenize(separator.join(words).upper()) == [word.casefold() for word in words]


def test_limits():
    assert len(tokenize("a " * MAX_WORDS)) == MAX_WORDS
    with pytest.raises(VQAError, match="513 words; the limit is 512"):
        tokenize("a " * (MAX_WORDS + 1))
    with pytest.raises(VQAError, match="10,001 characters"):
        tokenize("a" * (MAX_CHARACTERS + 1))
