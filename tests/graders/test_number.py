import pytest

from mlflow_prompteval.core import GraderError, ModelResponse, UsageError
from tests.graders.helpers import grade_output

READABLE_OUTPUTS = {
    "2.5": [
        "It is 2½ cups",
        "2 ½",
        "2 1⁄2",
        "2-1/2 inches",
        "2 and a half",
        "2,5 kg",
        "２．５",
        "٢٫٥",
        r"\frac52",
        "5 / 2",
    ],
    "70000": [
        "The profit is 70 000 dollars",
        "70\u202f000",
        r"70\,000",
        r"70,\!000",
        "70k",
        "$70K",
        "7万",
        "70 thousand",
    ],
    "12": [
        *("The area is 12 m^{2}", "12 m²", "12m³", r"12\,\text{cm}^2", "12 m/s^2", "12 m s⁻¹", "12 m s-1", "12 m**2"),
        *("12 m<sup>2</sup>", "12 g of H₂O", "12 is x_1", "12 ± 0.5", r"12^\circ", "12 [3]", "12, says GPT-4"),
        *("12 as of 2024-05-20", "12 on 5/20/2024", "12 on May 20, 2024", "12 on 20th of May", "12 in March 2024"),
        *("12 at 10:30", "12 at 2024-05-20T10:30:00Z", "12 in version 1.2.3", "12, see https://example.com/7"),
        *("It is 12.\n1. Add\n2. Check", "It is 12.\n\n**Step 3:** check", "12. That is all.", "Answer: [12]"),
        *("$12 (3 × 4)", "3 × 4 = 12", "2 + 5 * 2", "√144", r"\boxed{\sqrt{144}}", "It is 12!", "USD12", "It is—12"),
        *("Total:\n- 12", "* 12", "x = 12", "**12**", "$12/h", "It's - 12", "$x = 12$"),
    ],
    "30000": ["3×10⁴", "3 x 10^4", r"3 \cdot 10^{4}", "3*10**4", "3·10⁴", "3E+4", "3 × 10^(4)"],
    "1024": ["2^10", "2¹⁰", "2^{10}"],
    "0.125": ["⅛", "0,125", "2⁻³", "1.25×10⁻¹", "¹⁄₈"],
    "-4": ["-2^2", "−4", "5 - 3 × 3"],
    "1234567": ["1.234.567", "1 234 567"],
    "1234.5": ["1 234,5", "1 234.5"],
    "√8": ["2√2", r"2\sqrt{2}"],
    "π/2": [r"\frac{\pi}{2}"],
}


@pytest.mark.parametrize(
    ("expected", "output"), [(number, output) for number, outputs in READABLE_OUTPUTS.items() for output in outputs]
)
def test_notation_is_read_as_a_whole(expected, output):
    grade = grade_output("number", output, expected)
    assert grade.passed, grade.reason


@pytest.mark.parametrize(
    "output",
    [
        *(
            "2^x",
            "e^2",
            "(1 + 1)^2",
            "2^{1/2}",
            r"\frac{x}{2}",
            r"\frac{2}{x}",
            r"\frac{1+\sqrt{5}}{2}",
            r"\sqrt[3]{2}",
        ),
        *("∛2", "log(2)", "x + 2", "1 + 2i", "1:2", r"0.\overline{2}", "(3 + 4) × 2", "2 × (3 + 4)", "1 - 2", "2/0"),
        *("0x2F", "2M", "±2", "2x^2", "1 million 2 thousand"),
    ],
)
def test_unreadable_notation_is_a_grader_error(output):
    with pytest.raises(GraderError, match="Cannot read the last number"):
        grade_output("number", output, 2)


@pytest.mark.parametrize("output", ["1. Paris\n2. Lyon", "On 2024-05-02", "2 May", "in m²", "At 10:02"])
def test_markers_dates_and_units_are_not_numbers(output):
    assert grade_output("number", output, 2).reason == "The output has no number"


def test_output_cut_off_inside_an_expression_fails():
    assert grade_output("number", ModelResponse("So x + 2", stop="cut_off"), 2).passed is False


def test_unreadable_expected_value_is_a_usage_error():
    with pytest.raises(UsageError, match="is not one number"):
        grade_output("number", "2", "x + 2")
