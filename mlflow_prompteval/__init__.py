"""Did this prompt change make things better, and which cases did it break?

from mlflow_prompteval import compare, evaluate

old = evaluate("Classify: {{ ticket }}", "cases.csv", name="tickets")
new = evaluate("Answer billing, bug or other: {{ ticket }}", "cases.csv", name="tickets")
compare(old, new).regressions
"""

# `import mlflow` loads this file through our entry points, so every import is lazy.
lazy from .comparison import Comparison, GateResult
lazy from .comparison.calibration import Calibration
lazy from .core import Case, CaseResult, Grade, PromptEvalError, Result, ServiceError, ToolCall, Trajectory, UsageError
lazy from .generation.validation import ValidationResult
lazy from .integrations.mlflow.optimizer import PromptEvalOptimizer
lazy from .integrations.mlflow.scorer import as_scorer
lazy from .models import Plan
lazy from .reports.dataset_build import BuildReport
lazy from .reports.gold import GoldReport
lazy from .reports.optimization import OptimizationReport
lazy from .reports.report import Report
lazy from .workflows.api import evaluate, evaluate_async, plan, run, run_async
lazy from .workflows.calibration import calibrate
lazy from .workflows.dataset_build import build_dataset, build_dataset_async
lazy from .workflows.dataset_validation import validate_dataset
lazy from .workflows.datasets import add_case, export_dataset
lazy from .workflows.gold import fill_gold
lazy from .workflows.optimization import optimize
lazy from .workflows.queries import case_history, compare, history, load_run, promote
lazy from .workflows.serving import build_request
lazy from .workflows.starter import init

__all__ = [
    "BuildReport",
    "Calibration",
    "Case",
    "CaseResult",
    "Comparison",
    "GateResult",
    "GoldReport",
    "Grade",
    "OptimizationReport",
    "Plan",
    "PromptEvalError",
    "PromptEvalOptimizer",
    "Report",
    "Result",
    "ServiceError",
    "ToolCall",
    "Trajectory",
    "UsageError",
    "ValidationResult",
    "add_case",
    "as_scorer",
    "build_dataset",
    "build_dataset_async",
    "build_request",
    "calibrate",
    "case_history",
    "compare",
    "evaluate",
    "evaluate_async",
    "export_dataset",
    "fill_gold",
    "history",
    "init",
    "load_run",
    "optimize",
    "plan",
    "promote",
    "run",
    "run_async",
    "validate_dataset",
]
