"""Rule: the calls price every line of the user's list except one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

from toolwire.verification.answer import Answer
from toolwire.verification.doubt import Doubt
from toolwire.verification.text import LETTER, compile_keywords, compile_pattern

_PRICED_AT = compile_pattern(
    rf"(?:\ ?{LETTER}+){{1,3}}\ (?:at|@|\*|x|for)\ |\ ?(?:টি|টা|ta)(?:\ {LETTER}+){{1,2}}\ "
).fullmatch
_SELECTION_WORDS = compile_keywords("""only except exclud* cancel* without not no skip* ignor* drop*
remov* return* free already exempt* which later n't শুধু বাদ* ছাড়া বাতিল ফেরত না baad bad shudhu""")
_MIN_USED_LINES = 2


def check_unused_lines(answer: Answer) -> Iterator[Doubt]:
    """Ask about a quantity and price that no call uses and the answer does not account for."""
    prompt, used_values = answer.evidence.prompt, answer.evidence.used_values
    if not used_values:
        return
    lines = [
        (count, price)
        for count, price in pairwise(prompt.quantities)
        if not (count.currency or count.is_percent or price.is_percent or count.is_identifier)
        and _PRICED_AT(prompt.text, count.end, price.start)
    ]
    unused = [(count, price) for count, price in lines if price.value not in used_values]
    if len(unused) != 1 or len(lines) <= _MIN_USED_LINES or _SELECTION_WORDS.search(prompt.text):
        return
    [(count, price)] = unused
    line_values = (price.value, count.value * price.value)
    if line_values[1] in used_values or any(map(answer.find_statements, line_values)):
        return
    line = prompt.text[count.start : price.end]
    advice = "Does that line belong in the result? If not, say so and give its price."
    message = f'The question has "{line}", but no call uses {price.text}'
    yield Doubt("unused_number", message, "", price.text, advice)
