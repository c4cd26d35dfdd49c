"""Agreement between a judge and human labels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import NormalDist, fmean
from typing import Any, Literal

from mlflow_prompteval.core import GraderInfo, format_plural

from .correction import ErrorRates

Z_ONE_SIDED = NormalDist().inv_cdf(0.95)

type Label = Literal["pass", "fail", "first", "second", "tie"]  # `first` is by the pair's original order


@dataclass(frozen=True, slots=True)
class Judgement:
    """A human label (`person`) and the judge's label for one case."""

    case_id: str
    person: Label
    judge: Label
    reason: str = ""
    orders: tuple[Label, Label] | None = None  # a pairwise judge's labels in the original and the swapped order


def compute_cohens_kappa(pairs: Sequence[tuple[Label, Label]]) -> tuple[float, float] | None:
    """Return kappa and its standard error under independence, or None if both raters use one and the same label."""
    count = len(pairs)
    human_counts, judge_counts = Counter(human for human, _ in pairs), Counter(judge for _, judge in pairs)
    marginals = [(human_counts[label] / count, judge_counts[label] / count) for label in human_counts]
    chance = sum(human * judge for human, judge in marginals)
    if not pairs or chance == 1:
        return None
    agreement = fmean(human == judge for human, judge in pairs)
    variance = max(0, chance + chance**2 - sum(human * judge * (human + judge) for human, judge in marginals)) / count
    return (agreement - chance) / (1 - chance), math.sqrt(variance) / (1 - chance)


def detect_selection_bias(labelled: Sequence[bool], unlabelled: Sequence[bool]) -> bool:
    """Test whether the judge's verdicts influenced which outputs were labelled, which biases both error rates."""
    if not labelled or not unlabelled:
        return False
    rate = fmean([*labelled, *unlabelled])
    standard_error = math.sqrt(rate * (1 - rate) * (1 / len(labelled) + 1 / len(unlabelled)))
    return abs(fmean(labelled) - fmean(unlabelled)) > NormalDist().inv_cdf(0.995) * standard_error


@dataclass(frozen=True, repr=False)
class Calibration:
    """One judge, measured against human labels."""

    grader: GraderInfo
    source: str  # the origin of the labels
    judgements: tuple[Judgement, ...]
    errors: Sequence[tuple[str, str]]  # (case id, message) for each case without a verdict
    skipped: int = 0  # the number of outputs that have no label, or that the judge does not apply to
    has_selection_bias: bool = False
    spent_usd: float | None = None
    run_id: str = ""

    @property
    def disagreements(self) -> list[Judgement]:
        return [judgement for judgement in self.judgements if judgement.person != judgement.judge]

    @cached_property
    def error_rates(self) -> ErrorRates:
        cells = Counter(self._label_pairs)
        return ErrorRates(cells["pass", "pass"], cells["pass", "fail"], cells["fail", "fail"], cells["fail", "pass"])

    @cached_property
    def metrics(self) -> dict[str, float]:
        """A metric that the labels leave undefined is omitted."""
        metrics = {
            "cases": len(self.judgements),
            "errors": len(self.errors),
            "spent_usd": self.spent_usd,
            **_compute_agreement_metrics(self._label_pairs),
            **(self._compute_order_metrics() if self.grader.kind == "preference" else self._compute_error_metrics()),
        }
        return {name: value for name, value in metrics.items() if value is not None}

    @property
    def _label_pairs(self) -> list[tuple[Label, Label]]:
        return [(judgement.person, judgement.judge) for judgement in self.judgements]

    def _compute_error_metrics(self) -> dict[str, float | None]:
        rates = self.error_rates
        return {"sensitivity": rates.sensitivity, "specificity": rates.specificity, **asdict(rates)}

    def _compute_order_metrics(self) -> dict[str, float | None]:
        labels = [(judgement.person, *judgement.orders) for judgement in self.judgements if judgement.orders]
        # In the swapped order, the pair's second output is in the first position.
        chose_first = [original == "first" for _, original, _ in labels if original != "tie"]
        chose_first += [swapped == "second" for _, _, swapped in labels if swapped != "tie"]
        return {
            **_compute_agreement_metrics([(human, original) for human, original, _ in labels], "original_order/"),
            **_compute_agreement_metrics([(human, swapped) for human, _, swapped in labels], "swapped_order/"),
            "order_consistency": fmean(original == swapped for _, original, swapped in labels) if labels else None,
            "first_position_rate": fmean(chose_first) if chose_first else None,
        }

    @cached_property
    def beats_chance(self) -> bool:
        """Whether kappa is above zero by a one-sided test at the 5% level."""
        kappa = compute_cohens_kappa(self._label_pairs)
        return kappa is not None and kappa[0] > Z_ONE_SIDED * kappa[1] > 0

    @property
    def corrects_runs(self) -> bool:
        """Whether runs may use this calibration to correct the judge's pass rate."""
        has_pass_rate = self.grader.judge is not None and self.grader.kind != "preference"
        return has_pass_rate and self.beats_chance and not self.has_selection_bias

    @property
    def warnings(self) -> list[str]:
        warnings = []
        labels = {judgement.person for judgement in self.judgements}
        if len(labels) == 1:
            warnings.append(
                f"Every label is '{labels.pop()}', so the judge cannot be distinguished from a constant one. "
                "Label some outputs of the other class or, if the labels are scores, set --pass-at."
            )
        elif labels and not self.beats_chance:
            advice = "Label more outputs." if self.metrics["kappa"] > 0.2 else "Change its criteria or its model."
            warnings.append(
                f"On these {format_plural(len(self.judgements), 'label')} the judge is no better than chance. "
                f"Do not rely on its verdicts. {advice}"
            )
        if self.has_selection_bias:
            warnings.append(
                "The judge's pass rate differs between the labelled and the unlabelled outputs, so the labels "
                "are not a fair sample, and its error rates are biased. Label outputs selected at random."
            )
        return warnings

    @property
    def exit_code(self) -> int:
        return 3 if self.errors else 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "grader": self.grader.name,
            "judge": self.grader.judge,
            "source": self.source,
            "metrics": self.metrics,
            "beats_chance": self.beats_chance,
            "corrects_runs": self.corrects_runs,
            "warnings": self.warnings,
            "skipped": self.skipped,
            "errors": [{"case_id": case_id, "error": error} for case_id, error in self.errors],
            "disagreements": [asdict(judgement) for judgement in self.disagreements],
        }

    def __repr__(self) -> str:
        values = (f"{name}={self.metrics[name]:.3g}" for name in ("agreement", "kappa") if name in self.metrics)
        return f"Calibration({', '.join([repr(self.grader.name), *values])})"


def _compute_agreement_metrics(pairs: Sequence[tuple[Label, Label]], prefix: str = "") -> dict[str, float | None]:
    kappa = compute_cohens_kappa(pairs)
    agreement = fmean(human == judge for human, judge in pairs) if pairs else None
    return {f"{prefix}agreement": agreement, f"{prefix}kappa": kappa and kappa[0]}
