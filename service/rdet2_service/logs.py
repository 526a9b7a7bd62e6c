"""The server's log: one JSON object a line, on standard error."""

import json
import logging
import sys
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

BACKLOG = 20_000  # lines


class JsonLines(logging.Handler):
    """A thread of its own writes the lines. If nobody reads them the oldest are dropped, and no request waits."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[str] = deque(maxlen=BACKLOG)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = logging.Formatter().formatException(record.exc_info)
        self._lines.append(json.dumps(line) + "\n")

    def _write(self) -> None:
        closing = False
        while not closing:
            closing = self._closing.wait(0.1)
            if text := "".join(self._lines.popleft() for _ in range(len(self._lines))):
                # Not through sys.stderr, whose lock a stalled write would keep from everyone else.
                with suppress(OSError), open(sys.stderr.fileno(), "w", closefd=False) as stderr:
                    stderr.write(text)

    def close(self) -> None:
        self._closing.set()
        self._writer.join(1)
        super().close()
