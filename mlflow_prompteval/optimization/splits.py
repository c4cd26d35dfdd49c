"""Splits cases into feedback, selection and test sets."""

from collections.abc import Sequence
from typing import NamedTuple

from mlflow_prompteval.comparison.clusters import CaseClusters
from mlflow_prompteval.core import Case, UsageError, compute_digest, normalize_values

MIN_CLUSTER_COUNT = 30
MIN_SPLIT_SIZE = 5  # Fewer test cases could never give the verdict `better`.


class CaseSplits(NamedTuple):
    feedback: list[Case]  # shown to the proposer, and used as few-shot examples
    selection: list[Case]  # decide between candidates
    test: list[Case]  # used once, for the finalist


def split_cases(cases: Sequence[Case]) -> CaseSplits:
    """Assign each cluster by a hash of its id, so that a case stays in its set when others are added."""
    cluster_by_case = CaseClusters(cases).cluster_by_case
    feedback, selection, test = splits = CaseSplits([], [], [])
    for case in cases:
        splits[int(compute_digest(["split", cluster_by_case[case.id]]), 16) % len(splits)].append(case)
    # A copy of a test case under another id would leak it to the search.
    test_inputs = set(map(_compute_input_digest, test))
    for split in (feedback, selection):
        split[:] = [case for case in split if _compute_input_digest(case) not in test_inputs]
    sizes = [len({cluster_by_case[case.id] for case in split}) for split in splits]
    if sum(sizes) < MIN_CLUSTER_COUNT or min(sizes) < MIN_SPLIT_SIZE:
        required_count = max(MIN_CLUSTER_COUNT, sum(sizes) + len(splits) * (MIN_SPLIT_SIZE - min(sizes)))
        raise UsageError(
            f"Too few cases: optimize needs at least {required_count:,} independent cases, and there are "
            f"{sum(sizes):,} ({sizes[0]:,} feedback, {sizes[1]:,} selection and {sizes[2]:,} test cases). "
            "Add cases, for example with: prompteval dataset build"
        )
    return splits


def _compute_input_digest(case: Case) -> str:
    return compute_digest(normalize_values(case.inputs))
