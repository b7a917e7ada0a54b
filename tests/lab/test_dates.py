import datetime

import pytest

from toolwire.lab.eval.matching import is_correct_answer

SPELLINGS = [
    *("1/15/2027", "15/01/2027", "15.1.2027", "2027-01-15", "2027/1/15", "1/15/27", "15-Jan-27"),
    *("15 January 2027", "Jan. 15, 2027", "Friday, January 15th, 2027", "15th of January, 2027"),
    *("15-Jan-2027", "১৫ জানুয়ারি ২০২৭", "১৫ই জানুয়ারী, ২০২৭", "১৫/০১/২০২৭", "1/15/2027 0:00"),
    "2027-01-15T00:00:00",
]


@pytest.mark.parametrize("expected", [*SPELLINGS, datetime.date(2027, 1, 15), "15-Jan", "46402"])
def test_is_correct_answer_date_matches_every_spelling(expected):
    answers = [f"It is due on **{spelling}**." for spelling in SPELLINGS]
    assert [each for each in answers if not is_correct_answer(expected, each, "?")] == []


@pytest.mark.parametrize(
    ("expected", "answer", "is_correct"),
    [
        ("1/15/2027", "16 January 2027", False),
        ("1/15/2027", "15 January 2026", False),
        ("1/15/2027", "15 January", False),
        ("1/15/2027", "11/15/2027", False),
        ("1/15/2027", "It is not 15 January 2027.", False),
        ("2027-01-20", "January 2027", False),
        ("2027-01-05", "25 January 2027", False),
        ("01/02/2027", "1 February 2027", False),
        ("01/02/2027", "January 2, 2027", False),
        ("01/02/2027", "Due on 01/02/2027.", True),
        ("2027-02-01", "01/02/2027", False),
        ("2027-02-01", "02/01/2027", False),
        ("3/3/2027", "3 March 2027", True),
        ("2027-02-01|2027-01-02", "2 Jan 2027", True),
        ("2027-05-01", "১লা মে ২০২৭ তারিখে", True),
    ],
)
def test_is_correct_answer_different_or_ambiguous_date_is_not_guessed(expected, answer, is_correct):
    assert is_correct_answer(expected, answer, "?") is is_correct
