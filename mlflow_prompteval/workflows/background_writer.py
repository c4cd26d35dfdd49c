"""Calls the run writer from a thread, so that MLflow never blocks a model call."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from mlflow_prompteval.comparison.correction import ErrorRates
from mlflow_prompteval.core import PromptEvalError, Result
from mlflow_prompteval.evaluation import CaseFinished
from mlflow_prompteval.tracking.run_specs import RunOutputs, RunSpec
from mlflow_prompteval.tracking.serialization import compute_results_digest
lazy from mlflow_prompteval.tracking.run_writer import RunWriter

TRACE_BATCH_SIZE = 200


class BackgroundWriter:
    """Executes `RunWriter` calls on one thread, in submission order."""

    def __init__(self, writer_factory: Callable[[], RunWriter]) -> None:
        self._executor = ThreadPoolExecutor(1, "prompteval-writer")
        self._writer_future = self._executor.submit(writer_factory)
        self._pending_events = deque[CaseFinished]()
        self._error: Exception | None = None
        self._is_closed = False

    def get_writer(self) -> RunWriter:
        return self._writer_future.result()

    def start_runs(self, run_specs: Sequence[RunSpec], fresh: bool) -> asyncio.Future[str]:
        return self._submit_action(lambda writer: writer.start_runs(run_specs, fresh))

    def resolve_run_id(self, result: Result) -> asyncio.Future[str]:
        results_digest = compute_results_digest(result.outcomes)
        return self._submit_action(lambda writer: writer.resolve_run_id(result.label, results_digest))

    def load_calibrations(self, grader_digests: Sequence[str]) -> asyncio.Future[dict[str, ErrorRates]]:
        return self._submit_action(lambda writer: writer.load_calibrations(grader_digests))

    def is_run_reused(self, label: str) -> asyncio.Future[bool]:
        return self._submit_action(lambda writer: writer.is_run_reused(label))

    def finish_run(self, label: str, outputs: RunOutputs) -> asyncio.Future[None]:
        return self._submit_action(lambda writer: writer.finish_run(label, outputs))

    def enqueue_trace(self, event: CaseFinished) -> None:
        self._pending_events.append(event)
        self._executor.submit(self._flush_traces)

    def close(self, unfinished_status: str) -> None:
        self._is_closed = True
        self._executor.shutdown(wait=False, cancel_futures=True)
        if self._writer_future.done() and not self._writer_future.cancelled():
            with suppress(PromptEvalError):  # It must not mask the exception that ended the job.
                self.get_writer().close(unfinished_status)

    def _submit_action[T](self, action: Callable[[RunWriter], T]) -> asyncio.Future[T]:
        def execute_action() -> T:
            if self._error:
                raise self._error
            return action(self.get_writer())

        return asyncio.wrap_future(self._executor.submit(execute_action))

    def _flush_traces(self) -> None:
        try:
            while self._pending_events and not (self._error or self._is_closed):
                batch_size = min(TRACE_BATCH_SIZE, len(self._pending_events))
                events = [self._pending_events.popleft() for _ in range(batch_size)]
                self.get_writer().add_results([(event.label, event.request, event.case_result) for event in events])
        except Exception as error:
            # Deferred to the next action, so that the evaluation completes and a retry finds every response cached.
            self._error = error
