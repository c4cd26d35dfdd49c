"""Finds what a variant replaced, runs it, and checks a changed suite against the suite that it replaced."""

from .gating import check_pairs
from .pairs import PairOutcome
from .plan import BaselinePlan, build_baseline_plan
