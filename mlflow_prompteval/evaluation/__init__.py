"""Runs variants on cases and emits events. It is independent of MLflow and the terminal."""

from .evaluation import Evaluation
from .events import CaseFinished, Event, EventListener, Notice
from .rechecks import RecheckPolicy
from .runner import Runner
from .sampling import AllCasesPolicy, EarlyStopPolicy, SamplingPolicy, Trial
from .variant import Variant
