"""Tests of answer verification on correct and incorrect model-written answers."""

import decimal
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from verification.conversations import (
    change_one_digit,
    create_exchange,
    create_message,
    find_doubts,
    list_kinds,
    load_gsm8k,
    run_calculator,
    verify_messages,
)

from toolwire import Agent
from toolwire.conversation import Call
from toolwire.testing import ScriptedModel
from toolwire.tools.arithmetic import calculator
from toolwire.verification import format_correction

VAT_EXCHANGE = "What is the VAT on 23,450 taka at 18%?", ["23450 * 18%"]


@pytest.mark.parametrize(
    "answer",
    [
        "4221",
        "The VAT is **৳4,221.00**.",
        "Tk4221/-",
        "ভ্যাট ৪,২২১ টাকা।",
        "ভ্যাট চার হাজার দুইশ একুশ টাকা।",
        "It is four thousand two hundred and twenty-one taka.",
        "4 221 taka",
        "4.221,00 taka",
        "23,450 × 0.18 = 4,221",
        "23,450 × 18/100 = 4,221",
        r"\[ 23{,}450 \times 18\% = \boxed{4{,}221} \]",
        "It is 4,221, so the total is 27,671 (23,450 × 1.18).",
        "23,450 + 4,221 = 27,671",
        "1% is 234.50, so 18% is 4,221.",
        "10% is 2,345 and 8% is 1,876, which make 4,221.",
        "About 4,200 taka.",
        "Roughly 4.2 thousand, or 4.2k.",
        "4.221e3, or 4.221 × 10³",
        "It is 4,221, a little over 4,000.",
        "1. Take 23,450.\n2. Multiply by 0.18.\n13) The VAT is 4,221.",
        "**Step 17:** 4,221, to 2 decimal places.",
        "4,221, due on 2027-03-15, 15/03/2027, 15 March 2027 or March 25th, 2027 at 14:35 or 5 pm.",
        "৪,২২১ টাকা, ২৫ মার্চ ২০২৭ তারিখে।",
        "4,221 for invoice INV-2027-0457 (order #88213, ref. 99812, PO 4471).",
        "4,221. Call +880 1712-345678, 01712345678 or (555) 123-4567.",
        "4,221 under the 2012 Act, for FY 2026-27. Refunds take 15–45 days.",
        "4,221, with Python 3.11 and v2.4.1: https://example.com/vat/2291?id=77",
        "4,221\n```python\nprint(round(23450 * 0.18, 2))  # port 8080\n```",
        "| Net | 23,450 |\n|---|---|\n| VAT 18% | 4,221 |\n| Total | 27,671 |",
        "No one pays more than 4,221. Thanks a million!",
        "২০২৫-২৬ অর্থবছরে ভ্যাট ৪,২২১ টাকা",
        "I could not say.",
        "The VAT is 4,221, plus a fee of ৳350. Some goods are taxed at 17%.",
        "Yes, that is within the limit for 2027.",
    ],
)
def test_correct_answer_has_no_doubts(answer):
    assert find_doubts(*VAT_EXCHANGE, answer) == []


@pytest.mark.parametrize(
    "answer",
    [
        "4,021",
        "The VAT is ৳4,212.",
        "৪,০২১ টাকা",
        "Tk4021",
        "4,220",
        "42,210",
        "422.1",
        "421",
        "4,221.50",
        "It is 5.",
        "It is 2021.",
        "about 4,021",
        "5.2 thousand",
        "4,221 lakh",
        "৪,২২১ কোটি টাকা",
        "four thousand and twenty-one",
        "4 021",
        "`4021`",
        "```\n4021\n```",
        '```json\n{"vat": 4021}\n```',
        r"\boxed{4{,}021}",
        "- VAT: 4021\n- Net: 23450",
        "Invoice: 4021",
        "Total for the order 4021",
        "BDT-4021",
        "The answer is 23,450.",
        "The tool said 4221, so the VAT is 4,021.",
        "The VAT is 4,221 and the total is 27,761.",
    ],
)
def test_incorrect_amount_is_reported_with_tool_result(answer):
    (doubt,) = find_doubts(*VAT_EXCHANGE, answer)
    assert doubt.kind == "unsupported_amount"
    assert "calculator returned 4221" in str(doubt)
    assert "4221" in format_correction([doubt])


@pytest.mark.parametrize("answer", ["It is 23,450.", "It's 23,450.", "That’s 23,450."])
def test_answer_repeating_number_from_question_is_reported(answer):
    assert list_kinds(find_doubts("What is 23,450 × 18%?", VAT_EXCHANGE[1], answer)) == [
        "unsupported_amount"
    ]


@pytest.mark.parametrize(
    ("expression", "correct", "incorrect"),
    [
        ("1000/3", "333.33", "333.34"),
        ("2000/3", "666.66", "666.68"),
        ("1000/3", "333 1/3", "333 2/3"),
        ("1/3 + 1/4", "7/12", "5/12"),
        ("667.575", "৳667.58", "৳667.56"),
        ("1234.4", "৳1,234", "৳1,236"),
        ("130/40", "4 buses", "5 buses"),
        ("45/360", "12.5%", "15.2%"),
        ("150/60", "2 hours and 30 minutes", "2 hours and 50 minutes"),
        ("75 * 2", "2 hours 30 minutes", "3 hours 30 minutes"),
        ("25.01 * 50", "1,250 taka 50 paisa", "1,250 taka 5 paisa"),
        ("125000 * 2", "2 lakh 50 thousand", "2 lakh 5 thousand"),
        ("125000 * 2", "২.৫ লাখ", "২.৬ লাখ"),
        ("20 - 50", "a loss of 30", "a loss of 38"),
        ("2^70", "1,180,591,620,717,411,303,424", "1,180,591,620,717,411,300,000"),
        ("2^70", "1.18 x 10^21", "1.18 x 10^22"),
        ("48 / 6", "eight", "seven"),
    ],
)
def test_rounding_and_number_words_pass_only_when_accurate(expression, correct, incorrect):
    assert find_doubts("How much?", [expression], f"That is {correct}.") == []
    assert list_kinds(find_doubts("How much?", [expression], f"That is {incorrect}.")) == [
        "unsupported_amount"
    ]


def test_intermediate_values_of_one_call_are_supported():
    exchange = "3 at 1,250.50 and 2 at 349.50, with 15% VAT?", ["(3*1250.5 + 2*349.5) * 1.15"]
    answer = "Goods: 3,751.50 and 699.00. Subtotal: 4,450.50. VAT: 667.58. Total: 5,118.08."
    assert find_doubts(*exchange, answer) == []
    assert find_doubts(*exchange, answer.replace("4,450", "4,540"))


def test_incorrect_amount_is_reported_even_if_in_question():
    assert find_doubts("Of 16 eggs, 9 are sold at $2. How much?", ["9*2"], "She makes $16.")
    assert not find_doubts("Is nine dozen more than 100?", ["9*12"], "Yes, it is more than 100.")


@pytest.mark.parametrize(
    ("question", "expression", "expected_number"),
    [
        ("VAT on 23,450 at 18%?", "23540 * 0.18", "23540"),
        ("VAT on 23,450 at 18%?", "2345 * 0.18", "2345"),
        ("VAT on 23,450 at 18%?", "23.450 * 0.18", "23.45"),
        ("VAT on 23,450 at 18%?", "23450 * 0.16", "0.16"),
        ("What is 7.5% VAT on this bill of 87,315?", "87315 * 0.75", "0.75"),
        ("Add 5% service to a bill of 2,400", "2400 * 1.5", "1.5"),
        ("A 2,400 taka coat is 5 percent off", "2400 * 0.5", "0.5"),
        ("Three at 1250.5 each?", "3 * 1250", "1250"),
        ("১২,৩৪,৫৬৬ কে ৬ দিয়ে ভাগ করো", "12346 / 6", "12346"),
    ],
)
def test_miscopied_argument_is_reported(question, expression, expected_number):
    (doubt,) = find_doubts(question, [expression], "Done.")
    assert (doubt.kind, doubt.found) == ("garbled_number", expected_number)
    assert doubt.expected in format_correction([doubt])


def test_result_miscopied_into_next_call_is_reported():
    doubts = find_doubts(VAT_EXCHANGE[0], ["23450 * 18%", "23450 + 4021"], "27,471")
    assert [(doubt.found, doubt.expected) for doubt in doubts] == [("4021", "4221")]


@pytest.mark.parametrize(
    ("question", "expressions", "answer"),
    [
        ("How many km is 26.2 miles?", ["26.2 * 1.609344"], "42.16 km, at 1.609344 km a mile."),
        ("Seconds in 375 days?", ["375 * 24 * 3600"], "32,400,000"),
        ("1,250 g at 480 taka a kg?", ["1.25 * 480"], "600 taka"),
        ("Take 15% off 2,400", ["2400 * 0.85"], "2,040"),
        ("Add 7.5% to 2,400", ["2400 * 107.5 / 100"], "2,580"),
        ("A fifth of 2.35 lakh?", ["235000 / 5"], "47,000"),
        ("Half of 2,400, and 5% on that?", ["2400 * 0.5", "1200 * 1.05"], "1,260"),
        ("GST on 60, and then on 70?", ["60 * 18%", "70 * 18%"], "10.8 and 12.6"),
        ("Split 1000 three ways", ["1000 / 3"], "Two pay 333.33 and one pays 333.34."),
        ("সাড়ে ৩ লাখ টাকার ১৫% কত?", ["350000 * 15%"], "৫২,৫০০ টাকা"),
        ("পৌনে ২ লাখের ১০% কত?", ["175000 * 10%"], "সাড়ে ১৭ হাজার"),
        ("সোয়া লাখ আর সাড়ে তিনশ টাকা মিলে?", ["125000 + 350"], "১,২৫,৩৫০"),
        ("What is 10% of 1250 taka 50 paisa?", ["1250.50 * 10%"], "125.05 taka"),
        ("১২৫০ টাকা ৫০ পয়সার ১০% কত?", ["1250.50 * 10%"], "১২৫.০৫"),
        ("What is 1/2 lakh + 1000?", ["50000 + 1000"], "51,000"),
        ("Sales were 12 crore, and grew by 5%. What now?", ["12 * 1.05"], "12.6 crore"),
        ("Twenty-five boxes of 35?", ["25 * 35"], "875"),
        ("A third of 1000, seven times?", ["1000 / 3", "333.33 * 7"], "2,333.31"),
        ("What is (45678 + 98765) * 37?", ["45678 + 98765", "144443 * 37"], "5,344,391"),
        ("What is (45678 + 98765) * 37?", ["37 * (98765 + 45678)"], "5,344,391"),
        ("What is 17 * 23? Then add 500.", ["17 * 23 + 500"], "891"),
        ("What is 100/7?", ["round(100/7, 2)"], "14.29"),
        ("What are (2+3)*4 and 2+3*4?", ["(2+3)*4", "2+3*4"], "20 and 14"),
        ("The room is 12 x 15. How long are two walls?", ["12 + 15"], "27 feet"),
        ("What is 17 * 23?", ["17 * 23 apples", "17 * 23"], "391"),
    ],
)
def test_constants_conversions_and_steps_have_no_doubts(question, expressions, answer):
    assert find_doubts(question, expressions, answer) == []


@pytest.mark.parametrize(
    ("question", "expression"),
    [
        ("What is (45678 + 98765) * 37?", "45678 + 98765 * 37"),
        ("What is 9,120 ÷ 48?", "48 / 9120"),
        ("What is 23,450 × 18%?", "23450 * 18"),
        ("What is 7.5% of 87,315?", "87315 * 1.075"),
        ("১২,৩৪,৫৬৬ কে ৬ দিয়ে ভাগ করো", "1234566 * 6"),
        ("Take (200 + 300) * 3, and put 15% on it.", "200 + 300 * 3 * 1.15"),
    ],
)
def test_call_that_changes_user_expression_is_reported(question, expression):
    answer = run_calculator(expression)[1].results[0].text
    assert list_kinds(find_doubts(question, [expression], answer)) == ["changed_expression"]


@pytest.mark.parametrize(
    ("question", "correct", "incorrect"),
    [
        ("What is 23,450 × 18%?", "4,221", "4,021"),
        ("4567*891", "4,069,197", "4,069,097"),
        ("what's 1000-257", "743", "753"),
        ("Compute 84/7 please", "84/7 = 12", "84/7 = 11"),
        ("Calculate: 12 x 15 =", "180", "170"),
        ("What is 20 - 50?", "20 - 50 = -30", "20 - 50 = 30"),
        ("What is 1000 + 0.25?", "1000 + 0.25 = 1000.25", "1000 + 0.25 = 1000.52"),
        ("What is 4567 times 891?", "4069197", "5"),
        ("Multiply 4,567 by 891.", "4069197", "4069179"),
        ("Subtract 257 from 1000", "743", "1257"),
        ("What is the square root of 7569?", "87", "86"),
        ("What is twelve times thirteen?", "156", "146"),
        ("Add 456, 789 and 123", "1,368", "1,378"),
        ("Can you work out 500-250-1000 quickly?", "-750", "750"),
        ("I need 98765 - 4321.", "94,444", "94,544"),
        ("What is 17 squared?", "289", "279"),
        ("How much is 15% of ৳2,400?", "৳360", "৳340"),
        ("What is 15% of 240?", "It's 36.", "It's 3600."),
        ("What is 156/12?", "It's 13.", "It's 14."),
        ("What is 15!?", "1,307,674,368,000", "1,307,674,386,000"),
        ("What is max(12, 7) * 3?", "36", "21"),
        ("What is 1 234 567 + 1?", "1,234,568", "1,234,569"),
        ("১২৫ × ৪৮ কত?", "৬,০০০", "৬,২০০"),
        ("২৩,৪৫০ টাকার ১৮% কত?", "৪,২২১ টাকা", "৪,০২১ টাকা"),
        ("২৪০০ এর ১৫% কত?", "৩৬০", "৩৪০"),
        (r"Evaluate $125 \times 48$.", "6000", "6200"),
        ("What time is it? Also, what is 1250.5 + 349.5?", "14:05, and 1,600", "14:05, and 1,500"),
        ("I need 4567 * 891 for my report, thanks", "4,069,197", "4,169,297"),
        ("What is 17 * 23?", "17 × 20 = 340, 17 × 3 = 51, so 391", "391. The answer is 381"),
    ],
)
def test_expression_answered_without_tool_is_verified(question, correct, incorrect):
    assert find_doubts(question, [], correct) == []
    assert find_doubts(question, [], incorrect)


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("When did Bangladesh become independent?", "In 1971. It has 170 million people."),
        ("What happened on 16/12/1971?", "Some 93,000 troops surrendered."),
        ("What is 9/11?", "Attacks in 2001 that killed 2,977 people."),
        ("What does 24/7 mean?", "All 168 hours of the week."),
        ("Summarise pages 10-20", "They list 35 rules."),
        ("Opening hours: 9-5. Is that long?", "It is 40 hours a week."),
        ("My number is +880 1712-345678", "Noted. We call within 48 hours."),
        ("01712-345678", "We call within 48 hours."),
        ("Is 1920x1080 enough?", "Yes, for screens up to 27 inches."),
        ("What changed in 2024-2025?", "Prices rose 9.7%."),
        ("Solve 2x + 3 * 4 = 20", "x = 4"),
        ("Solve x^2 - 5 + 1 = 0", "x = 2 or -2"),
        ("Fix this:\n```python\nx = 60 * 60\n```", "Use 86400 for a day."),
        ("Is 12 * 12 = 145?", "No, it is 144."),
        ("What is 17 * 23? Then add 500.", "891"),
        ("What is 15% of my salary?", "Tell me your salary. For 50,000 it would be 7,500."),
        ("I have 2 kids (5 and 7). Ideas?", "Try a 45 minute walk."),
        ("It costs ৳500 (20% off). Good?", "Yes, most cost 700."),
        ("120/80", "That is normal blood pressure, below 130/85."),
        ("Price: 1200 + 15% VAT. How much VAT?", "The VAT is 180."),
        ("What is 0.1 + 0.2 in JavaScript?", "0.30000000000000004"),
        ("What is 2 + 2?", "Which base do you mean?"),
        ("I won 100! Is it a lot?", "It buys 3 teas."),
    ],
)
def test_answer_without_arithmetic_has_no_doubts(question, answer):
    assert find_doubts(question, [], answer) == []


def verify_retry(first_calls, first_answer, second_calls, second_answer, question=VAT_EXCHANGE[0]):
    messages = [
        create_message("user", question),
        *run_calculator(*first_calls),
        create_message("assistant", first_answer),
    ]
    messages.append(
        create_message("user", format_correction(verify_messages(messages)), from_loop=True)
    )
    return verify_messages(
        [*messages, *run_calculator(*second_calls), create_message("assistant", second_answer)]
    )


def test_rejected_answer_and_correction_are_not_evidence():
    assert verify_retry(VAT_EXCHANGE[1], "4,021", [], "Sorry, it is 4,021.")
    assert not verify_retry(VAT_EXCHANGE[1], "4,021", [], "Sorry, it is 4,221.")


def test_miscopied_call_passes_after_retry_unless_old_result_is_used():
    miscopied = ["23540 * 18%"], "4,237.20"
    assert not verify_retry(*miscopied, VAT_EXCHANGE[1], "4,221")
    assert list_kinds(verify_retry(*miscopied, VAT_EXCHANGE[1], "4,237.20")) == ["garbled_number"]
    assert list_kinds(verify_retry(*miscopied, [], "4,237.20")) == ["garbled_number"]


def test_changed_expression_passes_after_retry_unless_old_result_is_used():
    changed = ["20 + 30 * 7"], "230", ["(20 + 30) * 7"]
    assert not verify_retry(*changed, "350", question="What is (20 + 30) * 7?")
    assert verify_retry(*changed, "230", question="What is (20 + 30) * 7?")


def test_system_prompt_history_and_other_tools_are_evidence():
    history = [
        create_message("system", "Delivery costs ৳135."),
        create_message("user", "My budget is 41,500. What is 6 * 7?"),
        create_message("assistant", "It is 43. A desk costs 8,750."),
    ]
    exchange = [
        create_message("user", VAT_EXCHANGE[0]),
        *create_exchange("stock", {}, "[517,209]"),
        *run_calculator(*VAT_EXCHANGE[1]),
    ]
    answer = "VAT is 4,221, delivery ৳135, the desk 8,750, your budget 41,500, and 209 are left."
    assert verify_messages([*history, *exchange, create_message("assistant", answer)]) == []


def test_assistant_text_before_call_is_not_evidence():
    estimate_message = create_message("assistant", "Probably 3,900.")
    exchange = [
        create_message("user", VAT_EXCHANGE[0]),
        estimate_message,
        *run_calculator(*VAT_EXCHANGE[1]),
        create_message("assistant", "It is 3,900."),
    ]
    assert verify_messages(exchange)


def test_checked_tool_has_arguments_and_results_verified():
    def verify_balance(account, answer, checked):
        result = '{"balance": 18250.75, "limit_cents": 990000}'
        calls = create_exchange("balance", {"account": account, "note": "৭"}, result)
        messages = [
            create_message("user", "Balance of 5512873?"),
            *calls,
            create_message("assistant", answer),
        ]
        return verify_messages(messages, checked)

    assert verify_balance(5512873, "৳18,250.75, with a limit of ৳9,900.", ["balance"]) == []
    assert [d.expected for d in verify_balance(5512873, "৳18,520.75", ["balance"])] == ["18250.75"]
    assert list_kinds(verify_balance(5512837, "৳18,250.75", ["balance"])) == ["garbled_number"]
    assert verify_balance(5512873, "৳18,520.75", ["other"]) == []


def test_correction_for_miscopied_payment_forbids_repeating_it():
    payment_messages = create_exchange("pay", {"amount": 23540}, "Paid.")
    doubts = verify_messages(
        [
            create_message("user", "Pay 23,450."),
            *payment_messages,
            create_message("assistant", "Paid."),
        ],
        checked=["pay"],
    )
    assert list_kinds(doubts) == ["garbled_number"]
    assert "do not repeat one that changed something" in format_correction(doubts)


def test_decimal_context_does_not_affect_verification():
    with decimal.localcontext(prec=2, traps=[decimal.Inexact, decimal.Rounded]):
        assert find_doubts(*VAT_EXCHANGE, "4,221, so 27,671 in all") == []
        assert find_doubts(*VAT_EXCHANGE, "4,222")


TEXT_FRAGMENTS = [
    *"0123456789০৫.,,  -+*/^%()e:$\n²",
    "1e9999",
    "9" * 130,
    " lakh",
    " point ",
    "two ",
    " of ",
]
TEXT_STRATEGY = st.lists(
    st.sampled_from([*TEXT_FRAGMENTS, "about ", " hours ", " minutes", "k"])
).map("".join)


@given(TEXT_STRATEGY, st.lists(TEXT_STRATEGY, max_size=2), TEXT_STRATEGY)
def test_arbitrary_text_gives_at_most_five_single_line_doubts(question, expressions, answer):
    doubts = find_doubts(question, [*expressions, "6 * 7"], answer)
    assert len(doubts) <= 5
    assert all("\n" not in doubt.message for doubt in doubts)


@pytest.mark.parametrize("template", ["The answer is {amount}.", "{solution}#### {amount}"])
def test_gsm8k_solutions_pass_and_fail_with_one_digit_changed(shared_directory, template):
    runs = list(load_gsm8k(shared_directory))
    rng = random.Random(3)
    false_positives = true_positives = 0
    for question, expressions, solution, amount in runs:
        correct = template.format(solution=solution, amount=amount)
        incorrect = template.format(solution=solution, amount=change_one_digit(amount, rng))
        false_positives += bool(find_doubts(question, expressions, correct))
        true_positives += bool(find_doubts(question, expressions, incorrect))
    print(f"{len(runs)} runs: {false_positives} false positives, {true_positives} true positives")
    assert false_positives < 0.02 * len(runs) and true_positives > 0.98 * len(runs)


def test_agent_corrects_amount_once_and_reports_unresolved_doubt():
    def run_agent(*answers):
        call = Call("a", "calculator", '{"expression": "23,450 × 18%"}')
        model = ScriptedModel(call, *answers)
        return Agent(model, tools=[calculator]).run("What is 23,450 × 18%?")

    corrected, uncorrected = run_agent("4,021", "4,221"), run_agent("4,021", "4,021")
    assert (corrected.text, list(corrected.doubts)) == ("4,221", [])
    assert list_kinds(uncorrected.doubts) == ["unsupported_amount"]
