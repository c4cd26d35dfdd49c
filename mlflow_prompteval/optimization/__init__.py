"""Searches for a better prompt, and tests one finalist on cases that the search never saw."""

from .allowance import Allowance
from .optimizer import OptimizationResult, Optimizer
from .proposer import Proposer
from .scoreboard import Scoreboard
from .search import Search, SearchRecord
from .splits import CaseSplits, split_cases
