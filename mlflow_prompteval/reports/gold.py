"""The result of `dataset gold`."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow_prompteval.core import format_plural


@dataclass(frozen=True)
class GoldReport:
    dataset: Path
    run_id: str
    filled: Mapping[str, str]  # the new reference, by case id
    left: Mapping[str, str]  # the reason that no reference was filled, by case id
    dry_run: bool

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "dataset": str(self.dataset)}

    def format_lines(self) -> list[str]:
        if not (self.filled or self.left):
            return [f"Every case in {self.dataset} has an expected value already."]
        verb = "Would fill" if self.dry_run else "Filled"
        reason_counts = Counter(self.left.values())
        return [
            f"{verb} {format_plural(len(self.filled), 'reference')} in {self.dataset}, marked as model-labelled.",
            *(f"Left {format_plural(count, 'case')}: {reason}." for reason, count in reason_counts.items()),
        ]
