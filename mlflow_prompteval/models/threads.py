import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future


async def run_in_thread[T](function: Callable[[], T], executor: Executor | None = None) -> T:
    """Like `asyncio.to_thread`, but on a daemon thread, so that a cancelled job exits without waiting for it.

    An `executor` reuses its threads, which is faster, but the interpreter waits for them at exit.
    """
    future: Future[T] = Future()

    def resolve_future() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except StopIteration as error:  # which an asyncio future cannot hold
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

    context = contextvars.copy_context()
    if executor:
        executor.submit(context.run, resolve_future)
    else:
        threading.Thread(target=context.run, args=(resolve_future,), daemon=True).start()
    return await asyncio.wrap_future(future)
