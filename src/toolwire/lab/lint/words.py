"""Tokenization, stemming, stop words and language detection for descriptions."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache


def normalize_case(text: str) -> str:
    """Lowercase `text`, and normalize the Bengali encodings of য় and zero-width joiners."""
    return unicodedata.normalize("NFC", text).lower().replace("\u200c", "").replace("\u200d", "")


def _create_word_set(text: str) -> frozenset[str]:
    return frozenset(normalize_case(text).split())


_FUNCTION_WORDS = _create_word_set("""
the of and for this that these those it its with when whenever if from by or be
been being has have had can could should would must might not any all every each you your they their
them what which who how there than then into about only such does did will are at a an to in on is
as so no do was were we our us i me my he she may but also too very more most much many some one
other else just up out over here where why s t e g eg ie etc don""")
_FILLER_WORDS = _create_word_set("""
tool function method helper utility feature capability functionality api system
solution thing stuff something anything everything whatever task job work operation action purpose
way kind sort variety range various different several lot use used using useful usage call invoke
need needed necessary require appropriate appropriately relevant suitable applicable proper properly
correct correctly accordingly want wish like please feel think seem make sense help helpful good
great nice best better excellent amazing wonderful awesome fantastic powerful robust versatile
flexible reliable reliably efficient efficiently effective effectively advanced comprehensive
important essential valuable simple simply easy easily quick quickly fast seamless seamlessly really
truly extremely highly incredibly carefully well always often generally general designed built made
provide perform handle handling process deal take accept give given return input output result
response outcome value data information detail parameter argument param arg string valid expect
desired corresponding user situation case scenario circumstance context moment possible able allow
enable ensure quality high wide widely pass supply back come done right indeed certain specific
particular deliver experience performance modern innovative enterprise grade cutting edge class
world leverage love enjoy request format example placeholder todo tbd fixme blah foo bar
এই এটি এটা এটির এর একটি একটা এবং ও আর বা অথবা যে যা তা সেই জন্য থেকে দিয়ে হয় হবে হলে হল হলো আছে না
যখন তখন যদি কোনো কোন যেকোনো সব সকল কিছু অনেক খুব খুবই অত্যন্ত বেশ বিভিন্ন নানা ধরন ভালো ভাল সুন্দর দারুণ
চমৎকার অসাধারণ শক্তিশালী উপকারী দরকারি গুরুত্বপূর্ণ সহজ দ্রুত সঠিক উপযুক্ত প্রয়োজন প্রয়োজনীয় দরকার টুল
ফাংশন কাজ জিনিস ব্যবহার ব্যবহারকারী করে করো করুন করা করবে করবেন করতে করার পারে পারেন যায় আপনি আপনার তুমি
তোমার সবাই ইনপুট আউটপুট ফল ফলাফল ফেরত রিটার্ন দেয় দেবে দিন দাও দিতে নেয় হিসেবে তথ্য ডেটা মান
সাহায্য মনে ইচ্ছা চাইলে লাগলে সবসময় সত্যিই ভালোভাবে অনুযায়ী ক্ষেত্রে""")
_STOP_WORDS = _FUNCTION_WORDS | _FILLER_WORDS

_MULTILINGUAL_WORDS = _create_word_set("""
a an to in on is as so no do was we i me my he s t e g of for at will had have
been must by be has all also but most don use tool input output string data user api format system
parameter argument param information request response call detail valid general""")
"""Words that other languages have, or borrow."""
_ENGLISH = (_STOP_WORDS - _MULTILINGUAL_WORDS) | _create_word_set("""
get fetch retrieve look find search list read create
add update delete remove send calculate compute convert check run show write load generate""")
_FOREIGN = _create_word_set("""
de la el los las del que para una un con por en y le les des du et est une pour
dans il di che per della um uma os da com quando cuando und der die das ist ein eine mit zu wenn
den von het een van deze als voor og och att ett til som av på yang untuk dan ini dengan dari na kwa
ya wa ang ng mga sa bir ve ile ja ei tai nie jest si se hai ke ka ko aur jab er kore korbe diye
jokhon jodi hobe""")

_WORD = re.compile(r"(?:[^\W_]|[\u0300-\u036f\u0900-\u0963\u0981-\u0dff])+")
_CAMEL = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_BENGALI = re.compile(r"[\u0980-\u09ef]")
_ASSAMESE = re.compile(r"[ৰৱ]")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{1,2}")
_SUFFIXES = ("s", "es", "ed", "d", "ing", "টি", "টা", "টির", "গুলো", "ের", "র", "কে", "ে", "ই", "ও")


def split_words(text: str) -> list[str]:
    """Split `text` into normalized words."""
    return _WORD.findall(_UNSPACED.sub(r" \g<0> ", normalize_case(text)))


def split_name(name: str) -> list[str]:
    """Split a snake_case or camelCase identifier into words."""
    return split_words(_CAMEL.sub(" ", name))


def stem_word(word: str) -> str:
    """Remove an English plural or Bengali genitive suffix."""
    if _BENGALI.match(word):
        return word.removesuffix("ের").removesuffix("র") or word
    if len(word) > 4 and word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith(("ches", "shes", "sses", "xes")):
        return word[:-2]
    return word[:-1] if len(word) > 3 and word[-1] == "s" and word[-2] != "s" else word


def extract_content_words(words: list[str]) -> set[str]:
    """Return the stems of the `words` that are not stop words."""
    return {stem_word(word) for word in words if not _is_in_vocabulary(word, _STOP_WORDS)}


def adds_information(name: str, description: str) -> bool:
    """Return whether `description` has a content word that `name` lacks."""
    return bool(
        extract_content_words(split_words(description)) - extract_content_words(split_name(name))
    )


def is_english_or_bengali(words: list[str]) -> bool:
    """Return whether `words` appear to be English, Bengali or both."""
    bengali_words = [word for word in words if _BENGALI.match(word)]
    if len(bengali_words) * 4 >= len(words):
        return not any(map(_ASSAMESE.search, bengali_words))
    foreign_count = sum(word in _FOREIGN or not word.isascii() for word in words)
    english_count = sum(
        word not in _MULTILINGUAL_WORDS
        and (_is_in_vocabulary(word, _ENGLISH) or word.endswith(("ly", "ing", "ed")))
        for word in words
    )
    shared_count = sum(word in _MULTILINGUAL_WORDS for word in words)
    if foreign_count:
        return english_count > foreign_count
    return len(words) < 8 or (english_count + shared_count / 2) * 8 >= len(words)


@lru_cache(maxsize=50_000)
def _is_in_vocabulary(word: str, vocabulary: frozenset[str]) -> bool:
    bases = (word.removesuffix(suffix) for suffix in _SUFFIXES)
    return word in vocabulary or any(len(base) > 2 and base in vocabulary for base in bases)
