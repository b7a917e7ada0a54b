"""Each rule on business answers, right and wrong."""

import random
from decimal import Decimal

import pytest
from verification.conversations import find_doubts, list_kinds

ORDER = "12 reams at 480, 5 toners at 6,200, 3 chairs at 8,750, plus 15%"
INVOICE = """| Item | Qty | Rate | Amount |
|---|--:|--:|--:|
| Paper | 12 | 480 | 5,760 |
| Toner | 5 | 6,200 | 31,000 |
| Chair | 3 | 8,750 | 26,250 |
| Subtotal | | | 63,010 |
| Discount | | | (1,010) |
| **Total** | | | **62,000** |"""


@pytest.mark.parametrize(
    ("question", "expression", "answer"),
    [
        ("What is 15% VAT on 60,000 taka?", "60000*15%", "VAT is 9,000, so the total is 69,000."),
        ("What is 15% VAT on 60,000 taka?", "60000*15%", "The answer is 69,000 with VAT."),
        ("VAT on a 2,40,000 taka bill?", "240000*15%", "Tk 36,000. Ask for a Mushak 6.3 challan."),
        ("15% VAT on 86,000?", "86000*15%", "৳12,900. Reduced rates of 5%, 7.5% and 10% apply."),
        (
            "Tax on 9,20,000 for FY 2024-25?",
            "100000*5%+400000*10%+(920000-850000)*15%",
            "55,500.",
        ),
        (
            "Convert USD 18,000 at 121.80.",
            "18000*121.80",
            "৳21,92,400. At 123.00 you would pay ৳22,14,000.",
        ),
        (
            "Late fee of 2% a month on 1,45,000, 45 days?",
            "145000*2%*45/30",
            "৳4,350. The amount now due is ৳1,49,350.",
        ),
        (
            "Draft a reminder for 84,000 and 1,27,500.",
            "84000+127500",
            "Total Tk 2,11,500. Accounts, Road 11, Dhaka 1213",
        ),
        ("Income 4,500, costs 5,750. Profit?", "4500-5750", "No profit: a loss of 1,250."),
        ("Income 4,500, costs 5,750. Profit?", "5750-4500", "You lost 1,250."),
        ("Sales fell from 4,800 to 4,320. By what?", "4800-4320", "The change is -480, a drop."),
        ("Is 23,450 plus 15% within 30,000?", "23450*1.15", "Yes, it is within 30,000."),
        ("500 g at 480 a kg?", "0.5*480", "500 g × ৳480/kg = ৳240"),
        ("130 people, 40 a bus?", "130/40", "130 ÷ 40 = 3 remainder 10, so 4 buses."),
        ("A third of 1000, times 7?", "1000/3*7", "333.33 × 7 = 2,333.33"),
        (ORDER, "12*480+5*6200+3*8750-1010", INVOICE),
        (ORDER, "(12*480+5*6200)*1.15", "৳42,274, without the chairs at 8,750."),
        ("১৮ জনকে ১২,৫০০ টাকা?", "18*12500", "২,২৫,০০০ টাকা (দুই লক্ষ পঁচিশ হাজার টাকা মাত্র)"),
    ],
)
def test_right_answer_has_no_finding(question, expression, answer):
    assert find_doubts(question, [expression], answer) == []


@pytest.mark.parametrize(
    ("question", "expressions", "answer", "kind", "named"),
    [
        (
            "Income 4,500, costs 5,750. Profit?",
            ["4500-5750"],
            "The profit is 1,250.",
            "wrong_sign",
            "1,250",
        ),
        ("Sales 9,100, costs 5,750.", ["9100-5750"], "A loss of 3,350.", "wrong_sign", "3,350"),
        (
            "Add 15% VAT to 23,450 taka.",
            ["23450*1.15"],
            "The total is 23,450 taka.",
            "unsupported_amount",
            "23,450",
        ),
        (
            "Add 15% VAT to 23,450 taka.",
            ["23450*1.15"],
            "The total is 26,967.50 dollars.",
            "wrong_currency",
            "26,967.50",
        ),
        (
            "Convert $4,300 to BDT at 122.",
            ["4300*122"],
            "USD 524,600.",
            "wrong_currency",
            "524,600",
        ),
        (
            "Add 15% to 23,450.",
            ["23450*1.15"],
            "26,967.50. So pay 29,667.50.",
            "unsupported_amount",
            "29,667.50",
        ),
        ("VAT at 18% on 23,450?", ["23450*18"], "422,100", "garbled_number", "18"),
        ("15% VAT on 86,000?", ["86000*5%"], "৳4,300", "garbled_number", "5%"),
        (ORDER, ["(12*480+5*6200)*1.15"], "৳42,274.", "unused_number", "8,750"),
        (
            "১৮ জনকে ১২,৫০০ টাকা করে দিলে মোট কত?",
            ["18*12500"],
            "২,২৫,০০০ টাকা (দুই লক্ষ পঞ্চাশ হাজার টাকা মাত্র)",
            "words_mismatch",
            "পঞ্চাশ",
        ),
        (
            "Write 62,100 in words.",
            [],
            "Tk 62,100. In words: sixty-two thousand taka only.",
            "words_mismatch",
            "sixty-two",
        ),
        ("My shopping?", [], "৮০,০০০ + ৫৪,০০০ = ১,৪৪,০০০", "wrong_sum", "১,৪৪,০০০"),
        ("My order?", [], "12 reams × ৳480 = ৳5,670", "wrong_sum", "5,670"),
        ("My order?", [], r"\[ \frac{3}{4} \times 1{,}200 = 950 \]", "wrong_sum", "950"),
        ("My order?", [], "17 * 23 is 381.", "wrong_sum", "381"),
        (ORDER, [], INVOICE.replace("31,000", "31,600"), "wrong_sum", "31,600"),
        (ORDER, [], INVOICE.replace("62,000", "62,500"), "wrong_sum", "62,500"),
        (
            "My bills?",
            [],
            "- Gas: 1,080\n- Water: 920\n- Power: 3,450\n\nTotal: 5,540",
            "wrong_sum",
            "5,540",
        ),
    ],
)
def test_wrong_answer_has_finding_that_names_the_figure(question, expressions, answer, kind, named):
    doubt = find_doubts(question, expressions, answer)[0]
    assert doubt.kind == kind
    assert named in doubt.message


@pytest.mark.parametrize("line_count", [60, 2000])
def test_every_line_of_a_long_answer_is_verified(line_count):
    lines = [f"{n + 3} × {n * 7 + 101:,} = {(n + 3) * (n * 7 + 101):,}" for n in range(line_count)]
    assert find_doubts("Price these.", [], "\n".join(lines)) == []
    lines[-9] = "54 × 458 = 24,372"
    [doubt] = find_doubts("Price these.", [], "\n".join(lines))
    assert (doubt.found, doubt.expected) == ("24,372", "24732")


CHARGE_TEMPLATES = (
    "{name} is {charge}, so the total is {total}.",
    "The total is **Tk {total}**, of which {charge} is {name}.",
    "{base} × {rate}% = {charge}\n{base} + {charge} = {total}",
    "|Item|Tk|\n|---|--:|\n| Net | {base} |\n| {name} ({rate}%) | {charge} |\n| Total | {total} |",
    "- Amount: ৳{base}\n- {name}: ৳{charge}\n- **Total due: ৳{total}**",
    "With {name} you pay {total} taka.",
)


def test_seeded_charge_plus_total_answers_have_no_finding():
    generator = random.Random(12)
    for _ in range(1000):
        base = generator.randrange(1, 10_000) * generator.choice((1, 10, 50, 100, 1000))
        rate = Decimal(
            generator.choice(("1", "2", "2.5", "5", "7.5", "10", "12", "15", "18", "25"))
        )
        charge = base * rate / 100
        name = generator.choice(("VAT", "the late fee", "the service charge"))
        amounts = {
            "base": f"{base:,}",
            "charge": f"{charge:,.2f}",
            "total": f"{base + charge:,.2f}",
        }
        answer = generator.choice(CHARGE_TEMPLATES).format(name=name, rate=rate, **amounts)
        expression = generator.choice(
            (f"{base}*{rate}%", f"{base}*{rate / 100}", f"{base}*{1 + rate / 100}")
        )
        question = f"What is {name} at {rate}% on {base:,} taka?"
        assert list_kinds(find_doubts(question, [expression], answer)) == [], (expression, answer)
