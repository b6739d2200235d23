"""What every command shares: exit statuses, one-line errors and the routing of log messages."""

import functools
import logging
import signal
import warnings
from typing import Any

import click

from .signals import interrupt_on_signals
from .terminal import escape_control_characters, print_message

EXIT_FAILURE, EXIT_USAGE = 1, 2
QUIET_KEY = "fastdenoise.quiet"  # in the context's `meta`


class _WarningHandler(logging.Handler):
    def __init__(self, context: click.Context) -> None:
        super().__init__(logging.WARNING)
        self._meta = context.meta

    def emit(self, record: logging.LogRecord) -> None:
        if not self._meta.get(QUIET_KEY):
            print_message(f"Warning: {record.getMessage()}")


class _CommandGroup(click.Group):
    """Converts each expected exception to one line and an exit status."""

    def main(self, *args: Any, **options: Any) -> Any:
        """Keep click from expanding wildcards on Windows, which would turn --include "*.png" into names."""
        return super().main(*args, **{"windows_expand_args": False, **options})

    def invoke(self, ctx: click.Context) -> object:
        from fastdenoise.exceptions import FastdenoiseError, SettingError, UnavailableError

        _configure_logging(ctx)
        ctx.with_resource(interrupt_on_signals())
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            message, status = error.format_message(), EXIT_USAGE
        except (SettingError, UnavailableError) as error:
            message, status = str(error), EXIT_USAGE
        except FastdenoiseError as error:
            message, status = str(error), EXIT_FAILURE
        except BrokenPipeError:  # as from `| head`, for which click exits silently
            raise
        except MemoryError:
            message, status = "there is not enough memory", EXIT_FAILURE
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            status = EXIT_FAILURE
        except KeyboardInterrupt as interrupt:
            is_sigterm = interrupt.args == (signal.SIGTERM,)
            notes = getattr(interrupt, "__notes__", [])  # any advice, then the input's name
            message = ": ".join([*notes[-1:], "terminated" if is_sigterm else "interrupted", *notes[:-1]])
            status = 128 + (signal.SIGTERM if is_sigterm else signal.SIGINT)
        click.echo(f"Error: {escape_control_characters(message)}", err=True)
        ctx.exit(status)


def _reject_record(record: logging.LogRecord) -> bool:
    return False


def _configure_logging(context: click.Context) -> None:
    """Show the library's warnings. Hide tifffile's, since the library reports a damaged file itself."""
    handlers = {"fastdenoise": _WarningHandler(context), "tifffile": logging.NullHandler()}
    for name, handler in handlers.items():
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        context.call_on_close(functools.partial(logger.removeHandler, handler))
    for name in ("distributed.client", "distributed.batched"):  # they log tracebacks if the scheduler is lost
        logger = logging.getLogger(name)
        logger.addFilter(_reject_record)
        context.call_on_close(functools.partial(logger.removeFilter, _reject_record))
    context.with_resource(warnings.catch_warnings())
    warnings.filterwarnings("ignore", module=r"tifffile|fastdenoise\.io")
    warnings.filterwarnings("ignore", "Glyph .* missing")  # a report's title, in a script that its font lacks


@click.group(
    cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="fastdenoise", prog_name="fastdenoise")
def main() -> None:
    """Denoise microscopy images and stacks with no clean reference, no training set and no tuning."""
