"""Figures as Markdown."""

import sys


def figure(value: float) -> str:
    """With three significant digits, or all that stand before the point."""
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f}"


def mebibytes(size: float) -> str:
    return figure(size / 2**20)


def print_table(caption: str, heading: list[str], rows: list[list[str]]) -> None:
    """The first column holds names, and the others numbers."""
    widths = [max(3, *map(len, column)) for column in zip(heading, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    print(f"{caption}\n")
    for name, *numbers in (heading, rule, *rows):
        print(f"| {' | '.join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])])} |")
    print(flush=True)


def progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\033[K{text}", end="\r", file=sys.stderr, flush=True)
