"""Runs a `python:` target in a worker process."""

from .executor import WorkerExecutor
from .protocol import Checkout, TargetLoadError, WorkerSpec
