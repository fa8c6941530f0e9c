"""Work on other threads, and how it is cancelled."""

import concurrent.futures
import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from ._errors import cancelled

T = TypeVar("T")

_IDLE_SECONDS = 10


class Scope:
    """The calls that one piece of work has under way, for another thread to cancel."""

    def __init__(self) -> None:
        self._calls: set[Any] = set()
        self.cancelled = threading.Event()

    def cancel(self) -> None:
        self.cancelled.set()
        for call in self._calls.copy():
            call.cancel()

    @contextlib.contextmanager
    def watching(self, call: Any) -> Iterator[Any]:
        """The call is also cancelled if it outlasts the block, as after Ctrl-C."""
        try:
            self._calls.add(call)
            if self.cancelled.is_set():
                raise cancelled()
            yield call
        finally:
            self._calls.discard(call)
            call.cancel()


class Future(concurrent.futures.Future[T]):
    """A standard future that can be cancelled until it is done, which drops its job."""

    def result(self, timeout: float | None = None) -> T:
        try:
            return super().result(timeout)
        except KeyboardInterrupt:
            self.cancel()
            raise
        finally:
            del self  # A failure's traceback holds this frame, and the future holds the failure.


class Crew:
    """Threads that come and go with the work. Unlike an executor's, they never hold up an exit."""

    def __init__(self, most: float) -> None:
        self._room = most
        self._spare = 0  # Idle threads, less waiting tasks.
        self._lock = threading.Lock()
        self._tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def _start(self, task: Callable[[], None]) -> None:
        with self._lock:
            if self._spare <= 0 < self._room:
                threading.Thread(target=self._work, name="telemat", daemon=True).start()
                self._room -= 1
            else:
                self._spare -= 1
            self._tasks.put(task)

    def _work(self) -> None:
        while True:
            try:
                self._tasks.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._spare > 0:
                        self._spare -= 1
                        self._room += 1
                        return
            else:
                with self._lock:
                    self._spare += 1

    def future(self, work: Callable[[Scope], T]) -> Future[T]:
        future: Future[T] = Future()
        scope = Scope()
        future.add_done_callback(lambda _: scope.cancel())

        # The future counts as pending all the while, since a running one cannot be cancelled.
        def run(future: Future[T]) -> None:
            try:
                if scope.cancelled.is_set():
                    raise cancelled()
                settle = functools.partial(future.set_result, work(scope))
            except BaseException as failure:
                settle = functools.partial(future.set_exception, failure)
            if future.set_running_or_notify_cancel():
                settle()
            del settle, future  # A failure's traceback holds this frame.

        self._start(functools.partial(run, future))
        return future

    def together(self, outer: Scope, tasks: Sequence[Callable[[Scope], None]]) -> None:
        """Runs them side by side. The first to fail cancels the others, and all have ended by the
        time that its exception is raised."""
        if len(tasks) == 1:
            return tasks[0](outer)
        failures: list[BaseException] = []
        ends: list[threading.Event] = []

        def run(task: Callable[[Scope], None], end: threading.Event) -> None:
            try:
                task(inner)
            except BaseException as failure:
                failures.append(failure)
                inner.cancel()
            finally:
                end.set()

        with outer.watching(inner := Scope()):
            try:
                for task in tasks:
                    end = threading.Event()
                    self._start(functools.partial(run, task, end))
                    ends.append(end)
                for end in ends:
                    end.wait()
                if failures:
                    raise failures[0]
            finally:
                inner.cancel()
                for end in ends:
                    end.wait()
                failures.clear()  # A cycle would delay the release of the tasks' tensors.
