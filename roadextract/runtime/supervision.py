"""Supervised mode, for a parent process such as the QGIS plugin, which sets ROADEXTRACT_SUPERVISED=1.

Progress and log records go to stderr as JSON Lines, and EOF on stdin acts as Ctrl-C.
"""

import _thread
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def is_supervised() -> bool:
    return os.environ.get("ROADEXTRACT_SUPERVISED") == "1"


def send_message(**event: str | float) -> None:
    sys.stderr.write(json.dumps(event) + "\n")  # A single write, so that threads do not interleave.


class JsonLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        send_message(level=record.levelname.lower(), text=self.format(record))


@contextmanager
def interrupt_on_stdin_close() -> Iterator[None]:
    """Raise KeyboardInterrupt in the block when stdin closes.

    A Windows GUI process cannot send Ctrl-C, and the pipe also closes if the parent process crashes.
    """
    stdin_fd, finished = os.dup(0), threading.Event()
    # On Windows, a library that inspects stdin on import would block on the read below.
    with open(os.devnull, "rb") as devnull:  # noqa: PTH123
        os.dup2(devnull.fileno(), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    main_thread_id = threading.get_ident()

    def watch_stdin() -> None:
        while os.read(stdin_fd, 1024):
            pass
        if finished.is_set():
            return
        if sys.platform == "win32":
            _thread.interrupt_main()
        else:
            signal.pthread_kill(main_thread_id, signal.SIGINT)  # A real signal also interrupts a lock wait.

    threading.Thread(target=watch_stdin, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
