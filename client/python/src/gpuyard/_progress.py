"""Progress, and the bar that shows it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeAlias

from ._tables import printable, size_text

_BAR_DELAY_SECONDS = 0.5
_BAR_REFRESH_SECONDS = 0.1


@dataclass(frozen=True)
class Progress:
    """How far a job has come. Updates may be skipped, and a quick job has none.

    Attributes:
        state: "uploading", "waiting", "running" or "downloading".
        detail: What a waiting job waits for, or how many bytes have moved.
        fraction: How much of this state's work is done, from 0 to 1.
        iterations: How many have ended, in a job that repeats.
        scalars: The last iteration's outputs of rank 0, as Python numbers by name.
        queue_position: The place of a waiting job or lease, from 1.
        expected_start_time: When a waiting lease should start, if that is known.
    """

    state: str
    detail: str
    fraction: float
    iterations: int = 0
    scalars: Mapping[str, float] = field(default_factory=dict, hash=False)
    queue_position: int = 0
    expected_start_time: datetime | None = None


Listener: TypeAlias = Callable[[Progress], object]


def moved(state: str, done: int, total: int) -> Progress:
    return Progress(state, f"{size_text(done)} of {size_text(total)}", done / total)


def stderr_is_terminal() -> bool:
    try:
        return bool(sys.stderr.isatty())
    except (AttributeError, ValueError):  # There is no stderr, or it is closed.
        return False


def _caption(progress: Progress) -> str:
    if progress.queue_position:
        start = progress.expected_start_time
        expected = "" if start is None else f", expected by {start.astimezone():%a %H:%M}"
        return f"number {progress.queue_position} in the queue{expected}; {progress.detail}"
    if not progress.iterations:
        return progress.detail
    scalars = [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in progress.scalars.items()
    ]
    return ", ".join([f"iteration {progress.iterations}", *scalars])


class Bar:
    """A listener that draws a tqdm bar on stderr, if the work lasts long enough to need one."""

    # A thread draws, so that the clock runs while the job has no news. Quick jobs start none.
    _painter: tuple[threading.Thread, threading.Event] | None = None
    _closed = False

    def __call__(self, progress: Progress) -> None:
        self._latest = progress
        if self._painter is None and not self._closed:
            done = threading.Event()
            thread = threading.Thread(target=self._paint, args=(done,), daemon=True)
            thread.start()
            self._painter = thread, done

    def close(self) -> None:
        self._closed = True
        if self._painter is not None:
            thread, done = self._painter
            done.set()
            thread.join()

    def _paint(self, done: threading.Event) -> None:
        if done.wait(_BAR_DELAY_SECONDS):
            return
        from tqdm import tqdm  # Slow to import, and seldom needed.

        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        with tqdm(desc=self._latest.state, total=1.0, leave=False, bar_format=layout) as bar:
            while not self._closed:
                progress = self._latest
                bar.n = min(max(progress.fraction, 0.0), 1.0)
                bar.set_description_str(progress.state, refresh=False)
                bar.set_postfix_str(printable(_caption(progress)))
                done.wait(_BAR_REFRESH_SECONDS)


def listener_for(progress: bool | Listener | None, *, bar_by_default: bool) -> Listener | None:
    """What a call's `progress` argument asks for. Pass the result to `close_bar` afterwards."""
    if callable(progress):
        return progress
    return Bar() if progress or (progress is None and bar_by_default) else None


def close_bar(listener: Listener | None) -> None:
    if isinstance(listener, Bar):
        listener.close()
