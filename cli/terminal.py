"""Formatting and printing of messages."""

import re
import sys
from decimal import Decimal

import click


def escape_control_characters(text: str) -> str:
    """Return `text` as one line in which a file's name or metadata cannot act on the terminal."""
    return "".join(char if char.isprintable() or char in "\xa0\u3000" else ascii(char)[1:-1] for char in text)


def print_message(text: str) -> None:
    """Print `text` to standard error, above the progress bar if there is one."""
    if sys.stderr.isatty():
        from tqdm import tqdm

        tqdm.write(escape_control_characters(text), file=sys.stderr)
    else:
        click.echo(escape_control_characters(text), err=True)


def print_result(text: str) -> None:
    """Print `text`, a line of a command's result, to standard output."""
    encoding = sys.stdout.encoding or "utf-8"  # unlike standard error, it raises on what it cannot encode
    click.echo(escape_control_characters(text).encode(encoding, "backslashreplace").decode(encoding))


def expand_exponents(text: str) -> str:
    """Rewrite numbers in `text` such as 1.06e+03 as 1060, unless they would need over nine digits."""
    return re.sub(r"\b[0-9](\.[0-9]+)?e[+-]0[0-8]\b", lambda match: f"{Decimal(match[0]):f}", text)


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` followed by the noun `singular`, or by `plural`, which by default adds an s."""
    return f"{count} {singular if count == 1 else plural or singular + 's'}"
