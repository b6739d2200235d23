"""Progress output: a line for each file, and a bar on a terminal or a heartbeat in a log."""

import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn, Self

from .terminal import escape_control_characters, format_count, print_message

if TYPE_CHECKING:
    from tqdm import tqdm

    from fastdenoise.batch.job import JobOutcome

HEARTBEAT_INTERVAL = 30.0  # seconds


class ProgressReporter:
    """A context manager that implements `JobObserver` on standard error, and collects the outcomes.

    Parameters
    ----------
    quiet : bool
        Print errors only.
    """

    def __init__(self, quiet: bool) -> None:
        self.outcomes: list[JobOutcome] = []
        self._quiet = quiet
        self._bar: tqdm[NoReturn] | None = None
        self._label, self._status = "", ""
        self._start_time = self._last_message_time = time.monotonic()
        self._closed_event = threading.Event()

    def __enter__(self) -> Self:
        if not self._quiet and not sys.stderr.isatty():
            threading.Thread(target=self._print_heartbeats, name="fastdenoise-heartbeat", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed_event.set()
        self._close_bar()

    def start_progress(self, label: str, unit: str) -> Callable[[int, int], None]:
        """Begin a task named `label`, and return the callback that takes its progress in `unit`."""
        self._label, self._status, self._start_time = label, "opening", time.monotonic()
        needs_bar = not self._quiet and sys.stderr.isatty()

        def report_progress(completed_count: int, total_count: int) -> None:
            nonlocal needs_bar
            self._status = f"{completed_count} of {total_count} {unit}"
            if needs_bar:
                self._open_bar(label, unit, total_count)
                needs_bar = False
            elif self._bar is not None:
                self._bar.update(completed_count - self._bar.n)

        return report_progress

    def report_outcome(self, outcome: "JobOutcome") -> None:
        """Print a line for `outcome`."""
        self.outcomes.append(outcome)
        self._last_message_time = time.monotonic()
        if outcome.error:
            print_message(f"Error: {outcome.input_path}: {outcome.error}")
        elif not self._quiet:
            first_path, *other_paths = outcome.output_paths
            others = f" and {format_count(len(other_paths), 'more file')}" if other_paths else ""
            duration = "already done" if outcome.is_skipped else f"{outcome.elapsed_seconds:.1f} s"
            print_message(
                "; ".join([f"{outcome.input_path} -> {first_path}{others} ({duration})", *outcome.notes])
            )

    def _open_bar(self, label: str, unit: str, total_count: int) -> None:
        from tqdm import tqdm

        self._close_bar()
        description = escape_control_characters(label)
        self._bar = tqdm(
            desc=description, total=total_count, unit=f" {unit}", leave=False, dynamic_ncols=True
        )

    def _close_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _print_heartbeats(self) -> None:
        while not self._closed_event.wait(self._last_message_time + HEARTBEAT_INTERVAL - time.monotonic()):
            if (now := time.monotonic()) >= self._last_message_time + HEARTBEAT_INTERVAL:
                self._last_message_time = now
                if self._label:
                    print_message(f"{self._label}: {self._status} after {now - self._start_time:.0f} s")
