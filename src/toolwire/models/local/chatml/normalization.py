"""Normalizes user text for a model that was not trained on Bengali."""

from __future__ import annotations

import re
import unicodedata

_NON_ASCII_DIGIT = re.compile(r"[^\D0-9]")
_TRANSLATIONS = {
    unicodedata.normalize("NFC", word): translation
    for translation, words in {
        "add": "যোগ সমষ্টি",
        "subtract": "বিয়োগ বাদ",
        "multiply": "গুণ গুন",
        "divide": "ভাগ",
        "remainder": "ভাগশেষ",
        "difference": "পার্থক্য",
        "percent": "শতাংশ শতকরা পার্সেন্ট",
        "squared": "বর্গ",
        "square root": "বর্গমূল",
        "average": "গড়",
        "total": "মোট",
        "each": "প্রতি প্রতিটি প্রতিটা",
        "discount": "ছাড়",
        "VAT": "ভ্যাট",
        "thousand": "হাজার",
        "lakh": "লাখ লক্ষ",
        "crore": "কোটি",
    }.items()
    for word in words.split()
}
_BENGALI_LETTER = "[\u0980-\u09e3]"
_TERM = re.compile(
    rf"(?<!{_BENGALI_LETTER})({'|'.join(_TRANSLATIONS)})(?:ফল|ের|র|ে)?(?!{_BENGALI_LETTER})"
)


def normalize_text(text: str) -> str:
    """Convert digits to ASCII and append translations of Bengali arithmetic terms."""
    if text.isascii():
        return text
    text = _NON_ASCII_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    terms = _TERM.findall(unicodedata.normalize("NFC", text)) if re.search(r"\d", text) else []
    translations = ", ".join(dict.fromkeys(_TRANSLATIONS[term] for term in terms))
    return f"{text}\n(In English: {translations})" if translations else text
