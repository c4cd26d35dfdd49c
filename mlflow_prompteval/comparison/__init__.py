"""Scores, statistics and the gate: pure functions of one or two results."""

from .classification import ClassScore, ConfusionMatrix, build_confusion_matrix
from .compare import compare_results
from .comparison import Comparison
from .early_stop import EarlyStop
from .gate import check_run
from .limits import check_gate_config
from .metrics import attach_metrics
from .paired_statistics import compute_paired_statistics
from .rechecks import CRITICAL_RECHECK_COUNT, RecheckAnalysis, find_critical_failures
from .types import CasePair, GateResult, MetricChange, PairedScore, PairKind, Rechecks, RegressionCause, Side, Verdict
