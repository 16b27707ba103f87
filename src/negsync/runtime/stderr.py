"""Standard error for a long-running command, which must go on working when nobody reads its output."""

import io
import os
import select
import threading
from collections import deque
from contextlib import suppress

from negsync.runtime.logs import log

_WAIT_SECONDS = 0.25
_MAX_BACKLOG = 8 << 20


class NonBlockingOutput(io.TextIOBase):
    """Text that cannot be written at once is written by a thread of its own.

    A caller waits until its text is out, so that a crash loses none. If that takes too long, callers stop
    waiting until the reader has caught up, and lines that do not fit the backlog are dropped and counted.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._backlog = deque[bytes]()
        self._size = 0
        self._dropped = 0
        self._behind = False
        threading.Thread(target=self._drain, name="output", daemon=True).start()

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, text: str) -> int:
        data = text.encode(errors="backslashreplace")
        with self._changed:
            if not self._backlog and self._has_room_for(data):
                self._behind = False
                self._write_whole(data)
            elif self._size > _MAX_BACKLOG:
                self._dropped += 1
            else:
                self._backlog.append(data)
                self._size += len(data)
                self._changed.notify_all()
                if not self._behind:
                    self._behind = not self._changed.wait_for(lambda: not self._backlog, _WAIT_SECONDS)
        return len(text)

    def _has_room_for(self, data: bytes) -> bool:
        """A pipe that is ready for writing takes at least `PIPE_BUF` bytes without blocking."""
        return len(data) <= select.PIPE_BUF and bool(select.select([], [self._descriptor], [], 0)[1])

    def _drain(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                data = self._backlog[0]
            self._write_whole(data)
            with self._changed:
                self._size -= len(self._backlog.popleft())
                if self._backlog:
                    continue
                dropped, self._dropped = self._dropped, 0
                # This thread must not wait for itself to write the warning.
                self._behind = bool(dropped)
                self._changed.notify_all()
            if dropped:
                log.warning("Log lines were dropped, because nothing was reading them", lines=dropped)

    def _write_whole(self, data: bytes) -> None:
        # If the reader has gone for good, there is nobody to tell.
        with suppress(OSError):
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
