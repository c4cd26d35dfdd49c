"""The checkpoint that distinguishes a resumed build from a new one.

Responses are cached by request. A new build puts a new nonce in its requests, so it never receives cached cases.
An interrupted build reuses its checkpoint's nonce, so the response cache serves the requests that it repeats.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from mlflow_prompteval.core import ServiceError, compute_digest
from mlflow_prompteval.models import get_cache_directory


class Checkpoint(BaseModel):
    command: str  # digest of the build's options and config
    highest: int  # the highest case number before the build started
    nonce: str = Field(default_factory=lambda: secrets.token_hex(4))


class CheckpointStore:
    def __init__(self, root: Path, dataset_path: Path) -> None:
        self._dataset_path = dataset_path
        self._checkpoint_path = get_cache_directory(root) / f"build-{compute_digest(str(dataset_path.resolve()))}.json"

    def load_or_create_checkpoint(self, command: object, max_case_number: int) -> Checkpoint:
        """Return the checkpoint of an interrupted build with the same `command`, or else a new checkpoint."""
        command_digest = compute_digest(command)
        with suppress(OSError, ValidationError):
            checkpoint = Checkpoint.model_validate_json(self._checkpoint_path.read_bytes())
            if checkpoint.command == command_digest and checkpoint.highest <= max_case_number:
                return checkpoint
        return Checkpoint(command=command_digest, highest=max_case_number)

    @contextmanager
    def keep_checkpoint(self, checkpoint: Checkpoint) -> Iterator[None]:
        """Store `checkpoint` until the block succeeds."""
        try:
            self._checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
            self._checkpoint_path.write_text(checkpoint.model_dump_json())
            yield
            self._checkpoint_path.unlink()
        except OSError as error:
            raise ServiceError(f"The build of {self._dataset_path} failed: {error}") from None
