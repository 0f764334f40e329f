"""DetachedJob: a job that needs no client."""

from __future__ import annotations

from . import _arrays, _errors
from ._api import Message, messages
from ._arrays import Array
from ._connection import Connection
from ._control import Control, start_future
from ._graph import Graph, locate
from ._progress import Listener, Progress, close_bar, listener_for, stderr_is_terminal
from ._results import Result
from ._session import Session
from ._status import JobInfo, job_info
from ._stream import Stream


class DetachedJob:
    """A job from `Pool.submit` or `Pool.job`. It goes on without this handle, or this process."""

    def __init__(self, connection: Connection, id: str, graph: Graph | None = None) -> None:
        self._connection = connection
        # Not the graph itself, which would keep its constants in memory.
        self._locations = graph._locations if graph else {}
        self._faults = graph._faults if graph else {}
        self.id = id

    def info(self, *, timeout: float | None = None) -> JobInfo:
        """Its state now."""
        return job_info(self._call("GetJob", timeout).job, self._connection.prefix)

    def result(
        self, *, timeout: float | None = None, progress: bool | Listener | None = None
    ) -> Result:
        """Waits, and gives its result or its error. Ctrl-C and `timeout` leave it running."""
        listener = listener_for(progress, bar_by_default=stderr_is_terminal())
        try:
            return self._fetch(Control(timeout), listener, None)
        finally:
            close_bar(listener)

    async def result_async(
        self, *, timeout: float | None = None, progress: Listener | None = None
    ) -> Result:
        """`result`, for asyncio. Cancelling the task leaves the job running."""
        import asyncio  # Slow to import, and already loaded wherever this runs.

        control, caller = Control(timeout, cancellable=True), _errors.user_location()
        return await asyncio.wrap_future(
            start_future(lambda: self._fetch(control, progress, caller), control)
        )

    def cancel(self, *, timeout: float | None = None) -> None:
        """Stops it. One that has ended stays as it is."""
        self._call("CancelJob", timeout)

    def delete(self, *, timeout: float | None = None) -> None:
        """Stops it, and deletes its result before that expires."""
        self._call("DeleteJob", timeout)

    def __repr__(self) -> str:
        return f"<DetachedJob {self.id}>"

    def _call(self, method: str, timeout: float | None) -> Message:
        request = getattr(messages, f"{method}Request")(id=self.id).SerializeToString()
        return self._connection.call(method, request, Control(timeout))

    def _fetch(
        self, control: Control, listener: Listener | None, caller: _errors.Location | None
    ) -> Result:
        request = messages.GetJobResultRequest(id=self.id).SerializeToString()
        heard = False

        def hear(progress: Progress) -> None:
            nonlocal heard
            heard = True
            if progress.state != "downloading":
                detail = f" ({progress.detail})" if progress.detail else ""
                control.waiting_for = f"job {self.id}, which is {progress.state}{detail}"
            if listener is not None:
                listener(progress)

        def attempt(session: Session) -> tuple[Message, dict[str, Array]]:
            return Stream(self._connection, control, request, [], hear, {}).fetch(session)

        while True:
            try:
                response, streamed = self._connection.retry(attempt, control)
                break
            except _errors.UnavailableError:
                # The job outlives any number of restarts, so each outage gets its own retries.
                if not heard:
                    raise
                heard = False
            except _errors.Error as error:
                locate(self._locations, self._faults, error)
                raise
        for text in response.report.warnings:
            _errors.warn_user(text, caller)
        outputs = {
            t.name: streamed[t.name] if t.streamed else _arrays.from_inline(t)
            for t in response.outputs
        }
        return Result({}, response, outputs)
