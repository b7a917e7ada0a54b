r"""Converts LaTeX arithmetic to plain text: `\frac{3}{4} \times 1{,}200` is `(3/4) * 1,200`."""

from __future__ import annotations

import re
from typing import NamedTuple

from toolwire.calc.numerals import CURRENCY_SIGNS, CURRENCY_WORDS

_FUNCTION_NAMES = "sin cos tan arcsin arccos arctan sinh cosh tanh ln log exp min max gcd lcm pi"
_SYMBOLS = {
    **{name: name for name in _FUNCTION_NAMES.split()},
    **dict.fromkeys(("times", "cdot", "ast"), "*"),
    **dict.fromkeys((",", ";", ":", " ", "quad", "qquad", "thinspace", "enspace"), " "),
    **dict.fromkeys(("!", "(", ")", "[", "]", "displaystyle", "textstyle", "left", "right"), ""),
    **{size + side: "" for size in ("big", "Big", "bigg", "Bigg") for side in ("", "l", "r")},
    **dict.fromkeys(("rfloor", "rceil", "rvert", "right|"), ")"),
    "lfloor": "floor(",
    "lceil": "ceil(",
    "lvert": "abs(",
    "left|": "abs(",
    "div": "/",
    "bmod": " mod ",
    "mod": " mod ",
    "approx": "≈",
    "degree": "°",
    "%": "%",
    "$": "$",
    "{": "{",
    "}": "}",
    "euro": "€",
    "pounds": "£",
}

# The text before, between and after the arguments of each command.
_TEXT_COMMANDS = "text textbf textit textrm textnormal mathrm mathbf mathit mbox operatorname"
_FRACTION = ("(", "/", ")")
_BOX = ("", "")
_TEMPLATES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("frac", "dfrac", "tfrac", "cfrac"), _FRACTION),
    **dict.fromkeys(("binom", "dbinom", "tbinom"), ("comb(", ", ", ")")),
    **dict.fromkeys((*_TEXT_COMMANDS.split(), "boxed"), _BOX),
    "sqrt": ("sqrt(", ")"),
    "^": ("^(", ")"),
}

# A JSON decoder turns the start of an unescaped \frac or \times into a control character.
_JSON_DAMAGE = re.compile(
    r"\f(?=rac(?![a-z]))|\t(?=imes(?![a-z])|(?:ext(?:bf|it|rm)?|frac|binom)\{|anh?[(\\^{])"
    r"|\x08(?=(?:inom|oxed|mod|igg?[lr]?)(?![a-z]))|\r(?=ight[)\]|\\]|(?:floor|ceil|vert)\b)"
)
_ESCAPES = {"\f": r"\f", "\t": r"\t", "\x08": r"\b", "\r": r"\r"}
_DOLLAR_SPAN = re.compile(
    r"""\$(?<![\\\w$]\$) (?P<display>\$)?+ (?=(?P<padding>\s)?+)
    (?P<body>(?:[^$\\]|\\.){1,2000}+)
    (?(display)\$|(?(padding)(?<=\s)|(?<!\s))) \$ (?![\w$]|\.\d)""",
    re.DOTALL | re.VERBOSE,
)
_has_command = re.compile(r"\\[a-zA-Z%$,]|[\^_]\{|\{,\}").search
_is_formula = re.compile(r"(?:[-+*/^=<>()\[\]\d.,!% ]|[a-zA-Z](?![a-zA-Z]))++").fullmatch
_TOKEN = re.compile(
    r"""\\(?<=\b[A-Z]:\\)[\w\\.-]*+  # A Windows path.
    | (?P<degree>\^\ ?(?:\\{1,2}circ(?![a-zA-Z])|\{\\{1,2}circ\}))
    | \\{1,2}log_(?:\{(?P<base>\d++(?:\.\d++)?|e)\}|(?P<short_base>10|[\de]))\ ?
    | \\{1,2}(?P<inverse>sin|cos|tan)\^\{-1\}
    | \\{1,2}(?P<name>(?:left|right)\||[a-zA-Z]++|[%$,()\[\]]) | \\(?P<sign>[;:!{}\ ]) | \\\\
    | (?P<power>\^)(?=\ ?\{) | [{}] | (?P<tie>~)(?=\\)
    """,
    re.VERBOSE,
)
_match_argument = re.compile(r"\s{0,8}(?:(\{)|(\d)|\\(pi)(?![a-zA-Z]))").match
_match_radicand = re.compile(r" ?(\d++(?:\.\d++)?)").match
_match_root_index = re.compile(r" ?\[([^\[\]\\]{1,20})\]").match
_match_integer_fraction = re.compile(
    r" ?(?:\{ ?(\d{1,9}) ?\}|(\d)) ?(?:\{ ?(\d{1,9}) ?\}|(\d))"
).match
_find_whole_part = re.compile(r"(?<![\w.,^])(?<!\d )\d++(?:[, ]\d{2,3})*+(?= {0,3}\Z)").search
_is_atom = re.compile(
    rf" *+(?:[{CURRENCY_SIGNS}]? ?[\d.,]++ *+(?i:{'|'.join(CURRENCY_WORDS)})?|pi) *+"
).fullmatch
_has_operator = re.compile(r"[^\s(] *+[-+*/^]").search
_MAX_INSPECTED_PIECES = 12
_MAX_WHOLE_PART_LENGTH = 40


def convert_latex(text: str) -> str:
    """Replace the LaTeX arithmetic in `text` with plain notation, in linear time.

    Args:
        text: An expression, or prose that contains expressions.

    Returns:
        The converted text. Prose, currency signs and unknown commands are unchanged.
    """
    if any(character in text for character in _ESCAPES):
        text = _JSON_DAMAGE.sub(lambda match: _ESCAPES[match[0]], text)
    if "$" in text:
        text = _DOLLAR_SPAN.sub(_strip_math_delimiters, text)
    text = text.replace("{,}", ",").replace("{.}", ".")
    if "\\" not in text and "^{" not in text:
        return text
    # Spacing goes first, so that it cannot split a mixed number.
    return _Converter(text.replace("\\\\,", " ").replace("\\,", " ")).convert_text()


def _strip_math_delimiters(match: re.Match[str]) -> str:
    body = match["body"]
    is_complete = body.rstrip()[-1:] not in "-+*/=(,"
    is_math = is_complete and (_has_command(body) or _is_formula(body.strip()))
    return body if is_math else match[0]


class _Command(NamedTuple):
    name: str
    template: tuple[str, ...]
    slots: list[int]
    """The indexes of the output pieces that precede each argument."""


class _Converter:
    """A single pass with an explicit stack, so that nesting depth is not limited.

    A command's source text is output first, and is replaced when its last argument closes. An
    incomplete command therefore stays as written.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.index = 0
        self.pieces: list[str] = []
        self.open_groups: list[_Command | None] = []

    def convert_text(self) -> str:
        while match := _TOKEN.search(self.text, self.index):
            literal = self.text[self.index : match.start()]
            self.index = match.end()
            name = match["name"] or match["sign"] or match["power"]
            if name in _TEMPLATES and _TEMPLATES[name] is _FRACTION:
                literal, is_mixed_number = self._convert_mixed_number(literal)
                if is_mixed_number:
                    self.pieces.append(literal)
                    continue
            if literal:
                self.pieces.append(literal)
            if name in _TEMPLATES:
                self._open_command(name, match[0])
            elif match[0] == "}" and self.open_groups and self.open_groups[-1]:
                self._close_argument()
            else:
                self._append_symbol(name, match)
        return "".join(self.pieces) + self.text[self.index :]

    def _append_symbol(self, name: str | None, match: re.Match[str]) -> None:
        symbol = match[0]
        if name in _SYMBOLS:
            symbol = self._separate_word(_SYMBOLS[name])
        elif base := match["base"] or match["short_base"]:
            names = {"e": "ln", "2": "log2", "10": "log10"}
            symbol = self._separate_word(names.get(base, f"log_{base}") + " ")
        elif match["inverse"]:
            symbol = self._separate_word("a" + match["inverse"])
        elif match["degree"] or match["tie"]:
            symbol = "°" if match["degree"] else " "
        elif symbol == "{":
            self.open_groups.append(None)
        elif symbol == "}" and self.open_groups:
            self.open_groups.pop()
        if symbol:
            self.pieces.append(symbol)

    def _separate_word(self, word: str) -> str:
        follows_letter = self.pieces and self.pieces[-1][-1:].isalpha()
        return " " + word if follows_letter and word[:1].isalpha() else word

    def _convert_mixed_number(self, literal: str) -> tuple[str, bool]:
        """Return `literal`, joined to the next fraction if the two form a mixed number."""
        integer_part = _find_whole_part(literal, max(0, len(literal) - _MAX_WHOLE_PART_LENGTH))
        fraction = integer_part and _match_integer_fraction(self.text, self.index)
        if not integer_part or not fraction:
            return literal, False
        numerator, denominator = fraction[1] or fraction[2], fraction[3] or fraction[4]
        if int(numerator) >= int(denominator):
            return literal, False
        self.index = fraction.end()
        return (
            f"{literal[: integer_part.start()]}({integer_part[0]} + {numerator}/{denominator})",
            True,
        )

    def _open_command(self, name: str, source: str) -> None:
        template = _TEMPLATES[name]
        if name == "sqrt":
            if root_index := _match_root_index(self.text, self.index):
                template = ("root(", f", {root_index[1]})")
                source += root_index[0]
                self.index = root_index.end()
            elif self.text.startswith("(", self.index):
                source = self._separate_word(name)
            template = (self._separate_word(template[0]), template[1])
            if radicand := _match_radicand(self.text, self.index):
                self.pieces.append(radicand[1].join(template))
                self.index = radicand.end()
                return
        self._open_argument(_Command(name, template, []), source)

    def _open_argument(self, command: _Command, source: str) -> None:
        argument = _match_argument(self.text, self.index)
        if not argument or (command.template is _BOX and not argument[1]):
            self.pieces.append(source)
            return
        self.index = argument.end()
        command.slots.append(len(self.pieces))
        self.open_groups.append(command)
        if argument[1]:
            self.pieces.append(source + argument[0])
        else:
            self.pieces += source, argument[2] or argument[3]
            self._close_argument(source="")

    def _close_argument(self, source: str = "}") -> None:
        command = self.open_groups.pop()
        assert command
        if len(command.slots) < len(command.template) - 1:
            self._open_argument(command, source)
            return
        slots = [*command.slots, len(self.pieces)]
        self.pieces.append("")
        delimiters = list(command.template)
        for number in range(len(command.slots)):
            if self._needs_parentheses(command, slots[number] + 1, slots[number + 1]):
                delimiters[number] += "("
                delimiters[number + 1] = ")" + delimiters[number + 1]
        for slot, delimiter in zip(slots, delimiters, strict=True):
            self.pieces[slot] = delimiter

    def _needs_parentheses(self, command: _Command, start: int, end: int) -> bool:
        if command.template is not _FRACTION and command.name != "boxed":
            return False
        # The bound keeps nested commands from joining the same pieces at every level.
        if end - start > _MAX_INSPECTED_PIECES:
            return True
        argument = "".join(self.pieces[start:end])
        return bool(_has_operator(argument)) if command.name == "boxed" else not _is_atom(argument)
