from collections.abc import Callable
from typing import Protocol

from mlflow_prompteval.core import ModelResponse, Request

type ResponseValidator = Callable[[ModelResponse], bool]


class Model(Protocol):
    name: str  # as the user wrote it

    async def generate_response(
        self, request: Request, repeat: int = 0, *, accept: ResponseValidator | None = None
    ) -> ModelResponse:
        """Return the response to `request`. Each value of `repeat` has its own cache entry.

        A response that `accept` rejects is returned but never served from the cache. After a prefill, the
        text is only the continuation.

        `ModelCallError` fails only this request, while `UsageError` and `ServiceError` stop the job.
        """
