"""Chooses few-shot examples from the feedback set."""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest

from mlflow_prompteval.core import Attachment, Case, CaseResult, Prompt, to_text
from mlflow_prompteval.core.prompt import is_conversation

from .candidates import Example, select_inputs

MAX_TOTAL_LENGTH = 12_000
MIN_OUTPUT_COUNT = 4
MAX_OUTPUT_COUNT = 12
TEMPLATE_SYNTAX_PATTERN = re.compile(r"\{[{%#]")  # An example becomes part of the template, where this would be code.


def select_examples(
    prompt: Prompt, cases: Sequence[Case], results: Mapping[str, CaseResult], count_per_output: int
) -> tuple[Example, ...]:
    """Take cases in order, one for each distinct output in turn, so that every class has an example."""
    groups: dict[str, list[Example]] = {}
    for case in cases:
        if (output := _get_example_output(case, results.get(case.id))) and _is_plain_text(prompt, case, output):
            groups.setdefault(output, []).append(Example(case, output))
    is_classification = 2 * len(groups) <= sum(map(len, groups.values()))
    output_count = min(max(len(groups) if is_classification else 0, MIN_OUTPUT_COUNT), MAX_OUTPUT_COUNT)
    ordered = [example for row in zip_longest(*groups.values()) for example in row if example]
    examples, total_length = [], 0
    for example in ordered[: output_count * count_per_output]:
        total_length += len(to_text(select_inputs(prompt, example.case))) + len(example.output)
        if total_length <= MAX_TOTAL_LENGTH:
            examples.append(example)
    return tuple(examples)


def _get_example_output(case: Case, result: CaseResult | None) -> str | None:
    """Prefer an output that passed, since it has the format that the graders accept."""
    trajectory = result.trajectory if result and result.passed else None
    if trajectory and len(trajectory.steps) == 1 and not trajectory.tool_calls:
        return trajectory.response.text.strip()
    return to_text(case.expected) if isinstance(case.expected, str | int | float) else None


def _is_plain_text(prompt: Prompt, case: Case, output: str) -> bool:
    values = [*select_inputs(prompt, case).values(), output]
    return not any(
        isinstance(value, Attachment) or is_conversation(value) or TEMPLATE_SYNTAX_PATTERN.search(to_text(value))
        for value in values
    )
