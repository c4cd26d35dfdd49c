import asyncio

from mlflow_prompteval.core import ServiceError
from mlflow_prompteval.models import run_in_thread

from ..invocation import FunctionInput, FunctionOutput
from .process import AmbiguousFailureError, WorkerProcess
from .protocol import TargetLoadError, WorkerSpec

ISOLATED_WORKER_COUNT = 2


class WorkerExecutor:
    """Runs all calls in one worker. When that fails, each call in flight is repeated alone, to find the cause."""

    def __init__(self, spec: WorkerSpec) -> None:
        self._spec = spec
        self._shared_worker = WorkerProcess(spec)
        loaded_function = self._shared_worker.load_function()
        self.parameter_names, self.code_digest = loaded_function.parameter_names, loaded_function.code_digest
        self.tool_signatures = loaded_function.tool_signatures
        self._workers = [self._shared_worker]
        self._idle_isolated_workers: list[WorkerProcess] = []
        self._restart_lock, self._isolation_semaphore = asyncio.Lock(), asyncio.Semaphore(ISOLATED_WORKER_COUNT)

    async def execute(self, function_input: FunctionInput) -> FunctionOutput:
        async with self._restart_lock:
            if not self._shared_worker.is_available:
                self._shared_worker = await self._start_worker()
        try:
            return await self._shared_worker.execute(function_input)
        except AmbiguousFailureError:
            return await self._execute_in_isolation(function_input)

    def close(self) -> None:
        while self._workers:
            self._workers.pop().close()

    async def _execute_in_isolation(self, function_input: FunctionInput) -> FunctionOutput:
        async with self._isolation_semaphore:
            worker = self._idle_isolated_workers.pop() if self._idle_isolated_workers else None
            if not (worker and worker.is_available):
                worker = await self._start_worker()
            output = await worker.execute(function_input)
            self._idle_isolated_workers.append(worker)
            return output

    async def _start_worker(self) -> WorkerProcess:
        worker = WorkerProcess(self._spec)
        self._workers.append(worker)
        try:
            loaded_function = await run_in_thread(worker.load_function)
        except TargetLoadError as error:
            raise ServiceError(f"A worker process could not be restarted: {error}") from None
        except asyncio.CancelledError:
            worker.kill()
            raise
        if loaded_function.code_digest != self.code_digest:
            raise ServiceError(f"The code of {self._spec.name} changed during the run. Run the same command again.")
        return worker
