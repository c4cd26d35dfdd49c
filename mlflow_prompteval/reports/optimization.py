"""The report of `optimize`."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_prompteval.comparison import Comparison, Verdict
from mlflow_prompteval.core import Prompt, ServiceError, format_plural
from mlflow_prompteval.optimization import OptimizationResult

from .metrics import format_cost
from .report import Report


@dataclass(frozen=True, repr=False)
class OptimizationReport:
    """What `optimize` found.

    Attributes:
        verdict, change, interval: The finalist against the starting prompt, on the test set. Without a finalist the
            verdict is `inconclusive`, and the others are None.
        comparison: The whole comparison on the test set, if there was a finalist.
        output: The file with the new prompt, or None if no improvement was found.
        prompt_version: The new prompt's version in the registry.
        call_count: The requests that this command sent, to the target, the judges and the proposer, with retries.
        spent_usd: Their cost, or None if a price is unknown.
        previous_test_count: How many earlier runs of `optimize` on this eval used its test set.
        run_id: The parent run in MLflow.
    """

    name: str
    result: OptimizationResult
    call_count: int
    spent_usd: float | None
    previous_test_count: int
    output: Path | None = None
    prompt_version: int | None = None
    run_id: str = ""

    @property
    def comparison(self) -> Comparison | None:
        return self.result.comparison

    @property
    def verdict(self) -> Verdict:
        return self.comparison.verdict if self.comparison else "inconclusive"

    @property
    def change(self) -> float | None:
        return self.comparison.change if self.comparison else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.comparison.interval if self.comparison else None

    @property
    def exit_code(self) -> int:
        """Finding no improvement is a result. A test with errors is not."""
        return ServiceError.exit_code if self.comparison and self.comparison.gate.status == "incomplete" else 0

    @property
    def test_report(self) -> Report | None:
        if (comparison := self.comparison) is None:
            return None
        return Report(self.name, (comparison.baseline_result, comparison.candidate_result), (comparison,))

    def format_diff(self, prompt: Prompt) -> str:
        old, new = self.result.start.text.splitlines(), prompt.text.splitlines()
        return "\n".join(difflib.unified_diff(old, new, "start", "candidate", lineterm="")) + "\n"

    def format_lines(self) -> Iterator[str]:
        result, splits = self.result, self.result.splits
        if self.output:
            version = f", and registered as prompts:/{self.name}/{self.prompt_version}" if self.prompt_version else ""
            yield f"A better prompt was written to {self.output}{version}."
        elif self.exit_code:
            yield "The final test is incomplete, so nothing was written. The same command finishes it."
        elif self.comparison is None:
            yield "No improvement found: no candidate beat the starting prompt, so the test set was not used."
        else:
            reason = "failed the gate" if self.verdict == "better" else f"was {self.verdict}"
            yield f"No improvement found: on the test set the finalist {reason}. Nothing was written."
        cost = f", for {format_cost(self.spent_usd)}" if self.spent_usd else ""
        candidates = format_plural(max(len(result.records) - 1, 0), "candidate")
        yield f"{candidates} raced, in {format_plural(self.call_count, 'call')}{cost}."
        if result.rejected_count:
            yield f"Rejected for changing the template's variables: {format_plural(result.rejected_count, 'proposal')}."
        yield "Cases: " + ", ".join(f"{len(cases):,} {name}" for name, cases in splits._asdict().items()) + "."
        caveat = " Each use gives noise another chance to look better." if self.previous_test_count else ""
        yield f"This test set has been used {format_plural(self.previous_test_count, 'time')} before.{caveat}"

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `--json` prints."""
        names = ("verdict", "change", "call_count", "spent_usd", "previous_test_count", "prompt_version", "run_id")
        return {name: getattr(self, name) for name in names} | {
            "interval": self.interval and list(self.interval),
            "output": self.output and str(self.output),
            "cases": {name: len(cases) for name, cases in self.result.splits._asdict().items()},
            "rejected_count": self.result.rejected_count,
            "comparison": self.comparison and self.comparison.to_dict(),
        }

    def __repr__(self) -> str:
        return f"OptimizationReport({self.verdict!r}, change={self.change}, output={self.output})"
