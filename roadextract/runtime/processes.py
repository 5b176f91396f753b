"""A process pool, for work that the GIL would serialise in threads."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from logging.handlers import BufferingHandler
from typing import Any, TypeVar

from roadextract.errors import use_cli_option_names

Result = TypeVar("Result")
log = logging.getLogger("roadextract")
_work: Callable[..., Any]


def map_in_processes(work: Callable[..., Result], *arguments: Iterable[Any], count: int) -> Iterator[Result]:
    """Like `map`, in `count` worker processes. Their log records are re-emitted here, in order."""
    # Unlike the standard library's, loky's workers do not re-import the caller's `__main__`.
    from loky import ProcessPoolExecutor

    env = {"OPENBLAS_NUM_THREADS": "1"}
    with ProcessPoolExecutor(count, initializer=_initialise_worker, initargs=(work,), env=env) as pool:
        for result, records in pool.map(_run_with_log_capture, *arguments, chunksize=4):
            for level, message, args in records:
                log.log(level, message, *args)
            yield result


def _initialise_worker(work: Callable[..., Any]) -> None:
    """Store `work` once per process, so that its loaded state, such as a model, persists between tasks."""
    global _work
    _work = work


def _run_with_log_capture(*arguments: Any) -> tuple[Any, list[tuple[int, str, Any]]]:
    log.handlers = [handler := BufferingHandler(sys.maxsize)]
    log.setLevel(logging.INFO)
    with use_cli_option_names():  # Option names are translated when the parent process logs them.
        return _work(*arguments), [(record.levelno, record.msg, record.args) for record in handler.buffer]
