"""The contents of a task's tests/ directory, which the verifier can read and the agent cannot."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel

from mlflow_prompteval.core import Attachment, Case

PACKAGE_VERSION = version("mlflow-prompteval")
GRADING_FILE_NAME = "grading.json"
CODE_DIRECTORY = "code"  # custom graders, at their paths relative to the config
ATTACHMENTS_DIRECTORY = "files"  # images and PDFs, each named by its hash


class GradingSpec(BaseModel):
    version: str = PACKAGE_VERSION
    case: Case
    attachments: dict[str, Attachment]
    graders: list[dict[str, Any]]
    variables: tuple[str, ...]
    prefill: str
