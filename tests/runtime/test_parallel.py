"""Result order, bounded prefetch and cancellation of the thread pools."""

import threading
from itertools import count

import pytest

from roadextract.runtime.parallel import map_in_threads, run_in_background


def test_map_in_threads_preserves_order_and_bounds_prefetch():
    items, thread_count = count(), threading.active_count()
    with map_in_threads(lambda n: n * n, items) as squares:
        assert [next(squares) for _ in range(20)] == [n * n for n in range(20)]
    assert next(items) < 30
    assert threading.active_count() <= thread_count


def test_run_in_background_cancels_work_on_interrupt():
    def loop_forever(check_cancelled):
        while True:
            check_cancelled()

    with pytest.raises(KeyboardInterrupt), run_in_background(loop_forever) as start:
        start()
        raise KeyboardInterrupt


def test_run_in_background_propagates_exception():
    with pytest.raises(ZeroDivisionError), run_in_background(lambda check_cancelled: 1 / 0) as start:
        start()
