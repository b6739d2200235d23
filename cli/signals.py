"""Handling SIGTERM like Ctrl-C, so that both unwind the stack and work is saved or removed."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_RETRY_DELAY = 0.02  # seconds


class SignalInterrupt(KeyboardInterrupt):
    """Raised for SIGINT and SIGTERM, with the signal's number as its argument.

    Once a plain `KeyboardInterrupt` has propagated out of an `exec`, of which imports have many, Python
    exits by killing itself with SIGINT, whatever the exit status. A subclass avoids that.
    """


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    raise SignalInterrupt(signal_number)


@contextlib.contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Raise SignalInterrupt in the main thread on SIGINT or SIGTERM, unless that signal is ignored."""
    previous_hook = sys.unraisablehook

    def retry_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python discards what a finaliser raises, and loading a kernel runs hundreds of finalisers."""
        if isinstance(unraisable.exc_value, SignalInterrupt):
            timer = threading.Timer(_RETRY_DELAY, _thread.interrupt_main, unraisable.exc_value.args)
            cleanup.callback(timer.cancel)  # the command may have ended by then
            timer.start()
        else:
            previous_hook(unraisable)

    with contextlib.ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():
            sys.unraisablehook = retry_interrupt
            cleanup.callback(setattr, sys, "unraisablehook", previous_hook)
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                # A shell ignores SIGINT for a background job.
                if signal.getsignal(signal_number) is not signal.SIG_IGN:
                    cleanup.callback(
                        signal.signal, signal_number, signal.signal(signal_number, _raise_interrupt)
                    )
        yield
