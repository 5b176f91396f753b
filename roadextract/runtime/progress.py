"""Progress on stderr, shown whenever the package's log is at INFO or below."""

import logging
import sys

from tqdm import tqdm

from roadextract.runtime.supervision import is_supervised, send_message


class _SupervisedBar(tqdm):
    """A bar that reports to the supervising program, and draws nothing."""

    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        send_message(percent=100 * self.n / self.total, text=str(self))
        return False  # Nothing was drawn, so tqdm has no line to clear.


def make_progress_bar(
    total: float, unit: str, *, visible: bool = True, digits: int = 0, done: float = 0
) -> tqdm:
    """Create a bar in tqdm's standard layout, whose counts have `digits` decimals and start at `done`."""
    supervised, counts = is_supervised(), f"{{n:,.{digits}f}}/{{total:,.{digits}f}}{{unit}}"
    standard_format = "{l_bar}{bar}| " + counts + " [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]"
    return (_SupervisedBar if supervised else tqdm)(
        total=total,
        initial=done,
        unit=f" {unit}",
        bar_format=counts + ", {remaining} left{postfix}" if supervised else standard_format,
        disable=not (visible and total and logging.getLogger("roadextract").isEnabledFor(logging.INFO)),
        mininterval=0.2 if supervised or sys.stderr.isatty() else 5,  # A log file needs few lines.
        smoothing=0.1,
        leave=False,
    )
