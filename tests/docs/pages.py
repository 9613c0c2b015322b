"""Reads a Markdown page into its prose and its blocks. docs/contributing.md lists the marks."""

import re
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

PART = re.compile(
    r"^ *<!-- setup:(?P<setup>.*?)-->"
    r"|(?:^ *<!-- (?P<mark>[a-z ]+): (?P<argument>[^\n]+?) -->\n)?"
    r"^(?P<indent> *)(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n"
    r"(?P<text>.*?)^(?P=indent)(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


class Fault(Exception):
    """Something that a page says is not so."""


@dataclass
class Block:
    line: int
    language: str
    text: str
    mark: str = ""
    argument: str = ""


@dataclass
class Page:
    path: Path
    prose: str = ""  # with empty lines in place of the blocks
    blocks: list[Block] = field(default_factory=list)


def read_page(path: Path) -> Page:
    source = path.read_text(encoding="utf-8")
    page = Page(path, PART.sub(lambda part: "\n" * part[0].count("\n"), source))
    for part in PART.finditer(source):
        line = source.count("\n", 0, part.start()) + 1
        if part["setup"]:
            page.blocks.append(Block(line, "sh", part["setup"].strip() + "\n"))
        else:
            text = textwrap.dedent(part["text"])
            mark, argument = part["mark"] or "", part["argument"] or ""
            page.blocks.append(Block(line, part["language"].strip(), text, mark, argument))
    return page


def shows(shown: str, actual: str) -> bool:
    """Whether `actual` reads as `shown`, apart from the amount of white space. `...` stands for
    any part of its line, or on a line of its own, for any lines."""

    def lines(text: str) -> list[str]:
        return [" ".join(line.split()) for line in text.splitlines() if line.strip()]

    pattern = "".join(
        r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
        for line in lines(shown)
    )
    return bool(re.fullmatch(pattern, "".join(line + "\n" for line in lines(actual))))
