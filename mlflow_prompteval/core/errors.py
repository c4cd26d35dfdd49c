"""Errors that stop the whole job, and errors that affect one case."""

from .credentials import mask_credentials


class _MaskedError(Exception):
    """An exception whose message has its credentials masked."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(mask_credentials(value) if isinstance(value, str) else value for value in args))


class PromptEvalError(_MaskedError):
    """Stops the job. The message is written for the user, and is shown without a traceback."""

    exit_code: int

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython displays instead of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class UsageError(PromptEvalError):
    """Invalid input from the user: an argument, the config, a prompt, the dataset or an API key."""

    exit_code = 2


class ServiceError(PromptEvalError):
    """The job could not be finished. Retrying the same command later may succeed."""

    exit_code = 3


class ModelCallError(_MaskedError):
    """One model call returned no response. It is recorded as that case's error, and the run continues."""


class GraderError(_MaskedError):
    """A grader produced no verdict on one case. It counts as neither a pass nor a zero score."""
