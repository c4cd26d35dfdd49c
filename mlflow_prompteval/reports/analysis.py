"""The data that one section of a report is built from."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from mlflow_prompteval.comparison import CasePair, Comparison, GateResult, PairKind, Side
from mlflow_prompteval.comparison.measures import Measure, select_primary_measure
from mlflow_prompteval.comparison.scores import PairedSample
from mlflow_prompteval.comparison.slices import get_ignored_columns
from mlflow_prompteval.core import Case, Result

from . import cases

MAX_LABEL_LENGTH = 10


@dataclass(frozen=True)
class CandidateAnalysis:
    """A run, its gate and comparison if it has them, and the labels and case groups derived from those."""

    run: Result
    gate: GateResult | None = None
    comparison: Comparison | None = None
    report_runs: Sequence[Result] = ()  # all runs of the same report

    def matches_run(self, run: Result) -> bool:
        return (run.label, run.run_id) == (self.run.label, self.run.run_id)

    @property
    def verdict(self) -> str:
        return self.comparison.verdict if self.comparison else ""

    @property
    def metric(self) -> str:
        """The primary metric: `accuracy` or a grader's name."""
        return self.comparison.metric if self.comparison else select_primary_measure(None, self.run.graders).name

    @cached_property
    def runs(self) -> dict[Side, Result]:
        if not self.comparison:
            return {"candidate": self.run}
        return {"baseline": self.comparison.baseline_result, "candidate": self.run}

    @cached_property
    def labels(self) -> dict[Side, str]:
        """Distinct names for the sides: the run labels, else the models, else `baseline` and `candidate`."""
        for get_label in map(attrgetter, ("label", "model")):
            if len({*map(get_label, self.runs.values())}) == len(self.runs):
                return {side: get_label(run) for side, run in self.runs.items()}
        return {side: side for side in self.runs}

    @cached_property
    def sentence_labels(self) -> dict[Side, str]:
        """Labels for use in sentences, quoted where one such as `prompt` would read as an ordinary word."""
        if list(self.labels) == list(self.labels.values()):
            return {side: f"the {side}" for side in self.labels}
        needs_quotes = not all(re.search(r"\d", label) for label in self.labels.values())
        return {side: f"'{label}'" if needs_quotes else label for side, label in self.labels.items()}

    @cached_property
    def column_labels(self) -> dict[Side, str]:
        """Labels of at most `MAX_LABEL_LENGTH` characters."""
        labels_fit = all(len(label) <= MAX_LABEL_LENGTH for label in self.labels.values())
        return self.labels if labels_fit else {side: side if self.comparison else "output" for side in self.labels}

    @cached_property
    def ignored_columns(self) -> Collection[str]:
        return get_ignored_columns(*(run.model for run in (*self.runs.values(), *self.report_runs)))

    def select_inputs(self, case: Case) -> dict[str, object]:
        variables = {name for run in self.runs.values() for name in run.prompt.variables}
        return cases.select_used_inputs(case.inputs, variables, self.ignored_columns)

    def build_excerpt(self, pair: CasePair, max_length: int = cases.MAX_EXCERPT_LENGTH) -> list[cases.ExcerptField]:
        exact_graders = {grader.name for grader in self.run.graders if grader.type == "exact"}
        outputs = cases.build_variant_outputs(pair, self.column_labels)
        fields = cases.build_excerpt(pair.case, self.select_inputs(pair.case), outputs, exact_graders, max_length)
        if pair.kind == "regression":
            fields += cases.build_divergence_fields(pair, self.column_labels.values(), max_length)
        return fields

    @cached_property
    def pairs(self) -> Sequence[CasePair]:
        return self.comparison.pairs if self.comparison else cases.build_candidate_pairs(self.run, self.run.by_case)

    @cached_property
    def pairs_by_id(self) -> dict[str, CasePair]:
        return {pair.case.id: pair for pair in self.pairs}

    @cached_property
    def pairs_by_kind(self) -> dict[PairKind, list[CasePair]]:
        """Within a kind, critical cases come first, then the largest score decreases."""
        groups, decreases = defaultdict(list), self.score_decreases
        for pair in sorted(self.pairs, key=lambda pair: (not pair.case.critical, -decreases.get(pair.case.id, 0))):
            groups[pair.kind].append(pair)
        return groups

    @cached_property
    def score_decreases(self) -> dict[str, float]:
        """By case id, largest first, for the graders behind a `worse` verdict. A rating can decrease and still pass."""
        scores = self.comparison.scores if self.comparison else {}
        decreases: dict[str, float] = defaultdict(float)
        for grader in self.run.graders:
            if grader.name in scores and "worse" in (scores[grader.name].verdict, self.verdict):
                sample = PairedSample.from_pairs(Measure.from_grader(grader), self.pairs)
                for case_id, (baseline_score, candidate_score) in sample.graded_values.items():
                    loss = sample.measure.direction * (baseline_score - candidate_score)
                    decreases[case_id] += loss / sample.measure.scale_width
        return dict(sorted((item for item in decreases.items() if item[1] > 0), key=lambda item: -item[1]))
