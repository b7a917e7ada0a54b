"""Detects which topics a tool description covers, in English, Bengali or both.

A strong cue, such as "returns" or "use it", counts anywhere. A hint, such as "when" or "the reply",
counts only after the first sentence and in a sentence without a strong cue, so "returns null when
nothing matches" is not usage advice. Both require a content word in the same sentence, so length or
stock phrases alone do not pass.
"""

from __future__ import annotations

import re
import unicodedata

from toolwire.lab.lint.words import (
    adds_information,
    extract_content_words,
    is_english_or_bengali,
    normalize_case,
    split_words,
)

_MIN_WORDS = 3
_MIN_WORDS_IN_OTHER_LANGUAGES = 6
_PADDING_RATIO = 5
"""A description with at least this many distinct words per content word is padding."""


def _compile_cue(pattern: str) -> re.Pattern[str]:
    """Compile `pattern`, in which each line is one alternative and spaces are literal."""
    pattern = "|".join(line.strip() for line in pattern.strip().splitlines())
    # To \b, a Bengali vowel sign is not part of a word.
    pattern = pattern.replace("‹", r"(?<![\u0980-\u09ff])").replace("›", r"(?![\u0980-\u09ff])")
    return re.compile(unicodedata.normalize("NFC", pattern))


_START = r"(?:^|[,:(—–] ?|\b(?:and|then|but|so|it|tool|function|always|only|also|never) )"
_MODAL = r"\b(?:should|must|not|don't|can|please|to) "
_USE = "use|invoke|prefer|call|run|choose|pick|trigger|consult|select|apply|try|employ|utili[sz]e"
_VERBS = "reach for|rely on|turn to|go to|go through|check|start|start with|skip|do|reserve|keep"
_PRONOUN = r"it\b|this\b|me\b|here\b|the (?:tool|function)\b"
_CONDITION = "for|to|if|when|whenever|where|once|only|before|after|first|last|during|in|on|at|any"
_CONDITION += "|every|as soon|right|instead|with"
_USED = "used|called|invoked|useful|intended|meant|designed|needed|appropriate|ideal|suitable"
_USED += "|suited|best|good|great|helpful|handy|perfect|relevant|recommended|necessary|essential"
_REQUESTER = "user|customer|client|caller|person|people|someone|anyone|somebody|they|you|question"
_RESULT_NOUN = "results?|response|answer|reply|output"

_USAGE = _compile_cue(rf"""
    (?:{_START}|{_MODAL})(?:(?:{_USE}|{_VERBS}) (?:{_PRONOUN})|(?:{_USE}) (?:{_CONDITION})\b)
    {_START}(?:use|invoke|prefer|call) \S+ (?:tool )?(?:for|to|if|when\w*|only|before|after)\b
    (?:{_START}|\b(?:be|(?<!which )is|best|most|it's) )(?:{_USED}) (?:{_CONDITION}|by)\b
    {_START}(?:only|required) (?:for|to|if)\b|\b(?:this|it|tool) is (?:only )?for\b
    ^(?:it |this tool )?(?:helps|applies) (?:with|to)\b|^for (?!example|instance)
    \b(?:when|whenever|if|once|unless|time) (?:\w+ ){{1,2}}(?:ask|want|need|request|mention)
    \b(?:for|with|to|answers?) (?:[\w-]+ ){{0,3}}(?:questions?|enquiries|inquiries)\b
    \buse cases?\b|^(?:usage|purpose|when(?: to \w+)?|কখন.{{0,20}}):
    (?<!ম্যাট )(?<!কোড )(?:ব্যবহার|কল|call|use|ইউজ|প্রয়োগ) ?(?:কর(?:ো|ুন|বে|তে|া|ার|›)|যোগ্য)
    কাজে (?:লাগ|আস)|সাহায্য (?:নাও|নি[নত]|নে[বও])|ডাক(?:ো|ুন|বে|তে|া)|চালা(?:ও|বে|তে|নো)|এট[িা] চালান
    জন্য উপ(?:যোগী|যুক্ত)|চাইলে|জানতে চা|জিজ্ঞ[ো]স|জন্য (?:এই টুল|এট[িা])|টুল(?:ট[িা])? দিয়ে
    ব্যবহৃত|ব্যবহার্য|প্রযোজ্য|প্রশ্ন(?:ে›|ের (?:জন্য|উত্তর)| (?:কর|এ|উঠ|হ|থাক)লে)
""")
_USAGE_HINT = _compile_cue(rf"""
    \b(?:when|whenever|unless|during|instead of|rather than|yourself)\b|\bthis(?: tool| step|$)
    \b(?:before|after|prior to|ahead of) (?:\w+ing|any|every|each|you|the user)\b|\bhere\b
    \b(?:if|where|once|time|case) (?:\w+ )?(?:{_REQUESTER})s?\b
    \b(?:asks?|asked|questions?|requests)\b
    যখন|যদি|ক্ষেত্রে|বদলে|পরিবর্তে|র (?:আগে|পরে?|সময়)›|(?<!‹ফ)(?<![াে]ই)(?<=\S)লেই?›
""")
_OPENING_CONDITION = _compile_cue(r"^\w+ \w.* when(?:ever)? \w|যখন")
_FAILURE = _compile_cue(
    r"\b(?:errors?|raises?|raised|fails?|throws?|omitted|defaults?)\b|ত্রুটি|ব্যর্থ"
)
_RESULT = _compile_cue(rf"""
    (?<!\ba )(?<!\bthe )(?<!\btax )(?<!wants to )\breturn(?:s|ed|ing)?\b(?! polic| address| on\b)
    {_START}(?:will )?(?:outputs?|yields?|responds|replies|emits|evaluates to|resolves to)\b
    \b(?:gets?|comes?|sends?|sent|hands?|handed|gives?|given|receive) (?:you )?back\b
    \byou(?:'ll| will)? (?:get|receive|obtain)\b|^(?:get|fetch|retrieve)\w* a list of\b
    (?:^|\b(?:the|its|each) )(?:{_RESULT_NOUN})(?::| (?!as\b)\w+s\b| are\b| will\b)
    ^(?:it )?(?:gives|produces|answers|reports|provides|tells|shows|prints|confirms)\b
    ->|→|\b(?:out comes?|comes? out)\b|\breturn value\b
""")
_BENGALI_RESULT = _compile_cue(r"""
    (?:ফেরত|ফিরিয়ে|ফিরে) (?:দে|দি[বয]|আস|পা|যা)|ফেরত:|ফেরায়|রিটার্ন|return কর|আউটপুট|ফলাফল|ফল হিসেবে
    ‹(?:উত্তরে|জবাবে|পাবেন?|মেলে)›|পাওয়া যা|‹(?:উত্তর|জবাব|ফল)(?:ট[িা])?(?::| হ| আস)
    (?:(?<!ে )(?<!জমা )‹(?:দেয়|দেবে|দিবে)|জানায়|জানাবে|দেখায়|দেখাবে|প্রদান করে)(?:$|,| এবং| ও )
""")
_RESULT_HINT = _compile_cue(rf"""
    \b(?:{_RESULT_NOUN}|on success|true|false|null)\b|^each\b.*\b(?:has|holds|includes|contains)\b
    \b(?:is|are|be) (?:listed|reported|shown|included|printed|displayed|produced|delivered)\b
    \byou(?: are given|'re given|'ll see| will see)\b
    {_START}(?:gives|produces|answers|reports|provides|tells|shows|prints|confirms|lists)\b
    \band (?:get|receive|obtain)\b|রেসপন্স|জানা যা|‹(?:দেয়|দেবে|পাঠায়|আসে|আসবে|দিয়ে থাকে)$
""")
_INPUT = _compile_cue(r"""
    \b(?:inputs?|takes?|accepts?|expects?|pass|args|arguments?|parameters?|given)\b
    ^(?:it )?(?:needs|requires|provide|supply|specify|give|enter|write|send it)\b
    ইনপুট|প্যারামিটার|আর্গুমেন্ট|‹(?:নেয়|নিয়ে থাকে)›|গ্রহণ করে
""")
_FORMAT = _compile_cue(r"""
    \b(?:format(?:ted)?|e\.g|for example|such as|as in|iso)\b
    \blike\b|yyyy|hh:mm|\bkeywords\b|\bdigits?\b|(?<!\w)['"`“‘]\S
    যেমন|উদাহরণ|ফর্?ম্যাট|আকারে|মতো|হতে হবে|(?:দিতে|পাঠাতে) হ|লিখ|লেখো|‹(?:দাও|দিন|পাঠাও|পাঠান|লাগবে)›
""")
_REQUIREMENT = _compile_cue(
    r"\b(?:must|should|has to) be (?!used|called)|^(?:it )?(?:takes|accepts|expects)\b"
)
_STATEMENT = _compile_cue(
    r"\d|\b(?:is|are|be|in|ha(?:s|ve)|with)\b|‹(?:হবে|হলো|হল|প্রয়োজন)›|ডিজিট|অঙ্কের"
)
_GETTER_VERB = _compile_cue(r"^(?:get|fetch(?:es)?|retrieve|list|read|look ?up|looks up)s?\b")
_SENTENCE_END = re.compile(
    r"(?<!e\.g)(?<!i\.e)[.!?;](?:\s+|$)|[।॥]|(?<!:)\n[ \t]*\n|\n(?=[ \t*#-]*[\w ]{3,20}:\s)"
)


class Description:
    """A tool description, split into sentences for cue matching."""

    def __init__(self, text: str) -> None:
        self.text = normalize_case(text).strip()
        self._words = split_words(text)
        self.content_words = (
            set() if "lorem ipsum" in self.text else extract_content_words(self._words)
        )
        self.is_supported_language = not self.content_words or is_english_or_bengali(self._words)
        parts = _SENTENCE_END.split(self.text)
        self._sentences = [
            sentence for part in parts if (sentence := " ".join(part.split()).strip("*#- "))
        ]
        self._non_result_clauses = list(map(_strip_result_clause, self._sentences))
        later_clauses = (
            clause for clause in self._non_result_clauses[1:] if not _USAGE.search(clause)
        )
        self._unmatched_clauses = list(filter(None, later_clauses))
        self._hint_clauses = [
            clause for clause in self._unmatched_clauses if not _REQUIREMENT.search(clause)
        ]

    def find_vagueness(self, name: str) -> str | None:
        """Return the reason that the description of the tool `name` is vague, or None."""
        distinct_count = len(set(self._words))
        if not self.is_supported_language:
            # No language covers the four required topics in fewer words.
            return (
                "is too short to say what the tool does"
                if distinct_count < _MIN_WORDS_IN_OTHER_LANGUAGES
                else None
            )
        if not self.content_words or len(self.content_words) * _PADDING_RATIO <= distinct_count:
            return "is padding: it says nothing particular to this tool"
        if distinct_count < _MIN_WORDS and not adds_information(name, self.text):
            return "only repeats the tool's name"
        return "is too short to say what the tool does" if distinct_count < _MIN_WORDS else None

    @property
    def describes_usage(self) -> bool:
        """Whether the description states when to use the tool."""
        hint_clauses = (clause for clause in self._hint_clauses if not _FAILURE.search(clause))
        has_strong_cue = _matches_cue(_USAGE, *self._sentences) or _matches_cue(
            _OPENING_CONDITION, *self._non_result_clauses[:1]
        )
        return has_strong_cue or _matches_cue(_USAGE_HINT, *hint_clauses)

    @property
    def describes_input(self) -> bool:
        """Whether the description states the input format."""
        is_named = _matches_cue(_INPUT, *self._sentences) or _matches_cue(
            _FORMAT, *self._non_result_clauses
        )
        return is_named or _matches_cue(_STATEMENT, *self._unmatched_clauses)

    @property
    def describes_result(self) -> bool:
        """Whether the description states the return value."""
        has_strong_cue = _matches_cue(_RESULT, *self._sentences) or _matches_cue(
            _BENGALI_RESULT, *self._sentences
        )
        return has_strong_cue or _matches_cue(_RESULT_HINT, *self._hint_clauses)

    @property
    def describes_getter(self) -> bool:
        """Whether the description starts with a retrieval verb and its object."""
        return _matches_cue(_GETTER_VERB, self.text)

    def describes_parameter(self, parameter: str) -> bool:
        """Return whether there is an entry for `parameter`, such as `city: ...` in a docstring."""
        name = normalize_case(parameter)
        if name not in self.text:
            return False
        name = re.escape(name)
        entry = rf"(?<!\w){name}[`'\"*]*(?: ?\([^)\n]*\))?(?::| [-–—] )|`{name}`"
        match = re.search(rf"(?:{entry})\s*([^\n]*)", self.text)
        return match is not None and adds_information(parameter, match[1])


def _strip_result_clause(sentence: str) -> str:
    """Remove the result clause, which follows the verb in English and precedes it in Bengali."""
    if _BENGALI_RESULT.search(sentence):
        return ""
    if not (match := _RESULT.search(sentence)):
        return sentence
    is_passive = match[0].endswith(("returned", "back"))
    return "" if is_passive else sentence[: match.start()]


def _matches_cue(cue: re.Pattern[str], *sentences: str) -> bool:
    matches = filter(None, map(cue.search, sentences))
    return any(
        extract_content_words(split_words(match.string))
        - extract_content_words(split_words(match[0])[-1:])
        for match in matches
    )
