"""The statistics of the first pass over the cases: for the primary metric, each grader and each slice."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Result

from .clusters import CaseClusters, list_cases
from .measures import Measure, select_primary_measure
from .pairing import has_identical_requests, list_pass_flags, pair_cases
from .scores import Estimate, InferenceMethod, PairedSample, adjust_p_values
from .slices import SliceColumns, find_slices, get_ignored_columns
from .types import CasePair, PairedScore, Verdict


@dataclass(frozen=True)
class PairedStatistics:
    pairs: list[CasePair]
    unpaired: list[str]
    metric: str
    overall: Estimate | None
    grader_scores: dict[str, PairedScore]
    slice_scores: list[PairedScore]
    slice_case_ids: Mapping[str, list[str]]

    @property
    def verdict(self) -> Verdict:
        return self.overall.score.verdict if self.overall else "inconclusive"

    @cached_property
    def flips(self) -> list[CasePair]:
        """The cases that passed on one side and failed on the other. A preference alone is not a flip."""
        return [
            pair
            for pair in self.pairs
            if pair.kind in ("regression", "improvement") and list_pass_flags(pair.candidate)
        ]


def compute_paired_statistics(
    baseline: Result, candidate: Result, gate: GateConfig, columns: SliceColumns
) -> PairedStatistics:
    pairs, unpaired = pair_cases(baseline, candidate)
    is_identical = has_identical_requests(baseline, candidate, pairs)
    is_sequential = baseline.stopped_early or candidate.stopped_early
    method = InferenceMethod(CaseClusters(list_cases(candidate)), gate.margin, is_identical, is_sequential)
    primary = PairedSample.from_pairs(select_primary_measure(gate.metric, candidate.graders), pairs)
    overall = primary.estimate_change(method)

    # A grader with the same values as the primary metric is not a separate test, and shares its verdict.
    samples = {grader.name: PairedSample.from_pairs(Measure.from_grader(grader), pairs) for grader in candidate.graders}
    distinct = {name: sample for name, sample in samples.items() if sample.by_case != primary.by_case}
    grader_estimates = [estimate for sample in distinct.values() if (estimate := sample.estimate_change(method))]

    slices = find_slices([pair.case for pair in pairs], columns, get_ignored_columns(baseline.model, candidate.model))
    slice_estimates = (primary.select_slice(name, ids).estimate_change(method) for name, ids in slices.items())

    adjusted = adjust_p_values([*grader_estimates, *filter(None, slice_estimates)])
    scores = {score.name: score for score in adjusted[: len(grader_estimates)]}
    scores |= {name: replace(overall.score, name=name) for name in samples if overall and name not in distinct}
    grader_scores = {name: scores[name] for name in samples if name in scores}
    slice_scores = sorted(adjusted[len(grader_estimates) :], key=lambda score: score.gain)
    return PairedStatistics(pairs, unpaired, primary.measure.name, overall, grader_scores, slice_scores, slices)
