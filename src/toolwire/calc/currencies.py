"""Currency symbols and names, mapped to ISO 4217 codes."""

from __future__ import annotations

_SPELLINGS = {
    "BDT": "৳ ৲ tk tk. taka bdt টাকা",
    "USD": "$ ¢ usd dollar dollars ডলার",
    "EUR": "€ eur euro euros ইউরো",
    "GBP": "£ gbp",
    "INR": "₹ ₨ rs rs. inr rupee rupees রুপি রূপি",
    "JPY": "¥ jpy yen",
    "CNY": "cny rmb yuan",
    "SAR": "sar riyal riyals রিয়াল",
    "AED": "aed dirham dirhams দিরহাম",
    "MYR": "myr ringgit রিঙ্গিত",
    **{code: code.lower() for code in ("AUD", "CAD", "CHF", "KWD", "QAR", "SGD")},
}

CURRENCY_CODES = {
    spelling: code for code, spellings in _SPELLINGS.items() for spelling in spellings.split()
}
"""Maps each lower-case symbol or name to its code."""

_SHARED_SYMBOLS = ({"USD", "AUD"}, {"USD", "CAD"}, {"USD", "SGD"}, {"JPY", "CNY"})


def is_same_currency(first_code: str, second_code: str) -> bool:
    """Return whether two codes can denote one currency: `$` is also the symbol of CAD."""
    return first_code == second_code or {first_code, second_code} in _SHARED_SYMBOLS
