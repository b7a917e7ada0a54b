from decimal import Decimal

import pytest

from toolwire.lab.eval.matching import is_correct_answer, matches_expected_value
from toolwire.lab.eval.statistics import calculate_mcnemar_p_value, calculate_mean, calculate_rate


@pytest.mark.parametrize(
    ("expected", "answer", "is_correct"),
    [
        (4221, "The VAT is 4,221 taka.", True),
        ("4,221", "It is **৳4221.00**", True),
        ("৪২২১", "4221", True),
        ("4221", "ভ্যাট ৪,২২১ টাকা।", True),
        ("1234567", "১২,৩৪,৫৬৭ টাকা", True),
        ("4221", "23,450 × 18% = 4,221", True),
        ("4221", "It is 14221.", False),
        ("4221", "It is 4,221.5.", False),
        ("4221", "It is -4221.", False),
        ("-5", "It is −5.", True),
        ("23450", "23,450 × 18% = 4,221", False),
        ("18", "18% of it is 4,221", False),
        ("33.33", "About 33.333", True),
        ("3.5", "3.54", False),
        ("3,5", "3.5", True),
        ("20802,50", "20,802.5 taka", True),
        ("20\xa0802,50", "20,802.5 taka", True),
        ("1250.25-", "It is -1,250.25.", True),
        ("(1,250)", "It is 1,250.", False),
        ("1,250/-", "It is 1,250.", True),
        ("4221", "It is 4,260, not 4,221.", False),
        ("01711223344", "Call 1711223344.", False),
        ("01711223344", "Call ০১৭১১২২৩৩৪৪.", True),
        ("25 kg", "It weighs 25kg.", True),
        ("0", "The balance is 0.", True),
        ("1", "The answer is 1.", True),
        ("12345678901234567891", "12345678901234567890", False),
        ("Dhaka", "It is dhaka.", True),
        ("ঢাকা", "রাজধানী ঢাকায়।", True),
        ("no", "I know it.", False),
        ("না", "হ্যাঁ, আপনার নাম রহিম।", False),
        ("পাঁচ", "পাঁচশ টাকা", False),
        ("রহিম", "এটি রহিমের।", True),
        ("paid", "The invoice is not paid.", False),
        ("5 kg", "It is -5 kg.", False),
        ("(5,000)", "Balance: (5,000)", True),
        ("colour|color", "A color.", True),
        ("2026-03-01", "It is due on 2026-03-01.", True),
        ("INV-42", "See INV-421.", False),
        ("$500", "It is ৳500.", False),
        ("$500", "It is 500 dollars.", True),
        ("500 taka", "মোট ৫০০ ডলার", False),
        ("$500", "It is 500.", True),
        ("4221", "I first got 4221, but the answer is 4021.", False),
        ("4221", "4,221. Sorry, it is 5,000.", False),
        ("4221", "It is 4,221 or 3,900.", False),
        ("4221", "I first got 4021, but the answer is 4221.", True),
        ("4221", "The VAT is 4,221, so the total is 27,671.", True),
        ("14:30", "It is 14:30 in Dhaka.", True),
    ],
)
def test_is_correct_answer_any_notation_compares_by_value(expected, answer, is_correct):
    assert is_correct_answer(expected, answer, "What is 23,450 × 18%?") == is_correct


@pytest.mark.parametrize(
    ("expected", "actual", "is_same"),
    [
        ({"city": "Dhaka"}, {"city": " dhaka", "unit": "C"}, True),
        ({"city": "Dhaka"}, {}, False),
        (5, Decimal("5.0"), True),
        (0.1, Decimal("0.1"), True),
        (1, True, False),
        ("01711", 1711, False),
        ("+8801711", "8801711", False),
        ([1, 2], [2, 1], False),
        ({"unit": {"$one_of": ["C", None]}}, {}, True),
    ],
)
def test_matches_expected_value_arguments_compare_by_value(expected, actual, is_same):
    assert matches_expected_value(expected, actual) == is_same


def test_statistics_reference_inputs_match_published_tables():
    wilson = calculate_rate([True] * 8 + [False] * 2)
    assert (wilson.low, wilson.high) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert str(calculate_rate([True] * 999 + [False])) == "999/1000 99.9% (99.4–100.0%)"
    assert calculate_mean([1, 2, 3, 4, 5]).margin == pytest.approx(1.963, rel=0.005)
    assert [
        calculate_mcnemar_p_value(*split) for split in [(5, 0), (0, 6), (9, 1), (3, 3)]
    ] == pytest.approx([0.0625, 0.03125, 0.02148, 1], abs=1e-5)
