"""Holds the links and names in the pages' prose to the product, and the references to its names."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pages import Page, read_page

C_NAME = re.compile(r"\b(?:ferry_[a-z]|FERRY_)\w+")
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


@dataclass
class Product:
    root: Path
    calls: set[str]  # and the statuses that they return
    variables: set[str]  # of the environment
    words: set[str]  # all that start with ferry_, in the headers, the build and the environment
    flags: set[str]
    goals: set[str]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def read_product(root: Path, ferry: Path) -> Product:
    def text_of(*globs: str) -> str:
        return "".join(path.read_text() for glob in globs for path in root.glob(glob))

    headers = text_of("include/ferry/*.h")
    folders = [p.name for p in root.glob("[a-z]*/") if p.name not in ("build", "tests")]
    sources = text_of(*(f"{folder}/**/*.[ch]" for folder in folders))
    calls = re.findall(r"^(?:FERRY_API|static inline)[^(;]*?\b(ferry_\w+)\(", headers, re.MULTILINE)
    variables = set(re.findall(r'getenv\("(FERRY_\w+)"', sources))
    summary = output_of(ferry, "--help")
    commands = re.findall(r"^  (\w+)", summary.split("commands:")[1].split("\n\n")[0], re.MULTILINE)
    helps = summary + "".join(output_of(ferry, command, "--help") for command in commands)
    rules = output_of("make", "-C", root, "--print-data-base", "--question", "clean")
    return Product(
        root,
        set(calls) | set(re.findall(r"FERRY_ERROR_\w+", headers)),
        variables,
        set(C_NAME.findall(sources + text_of("mk/*.mk"))),
        set(FLAG.findall(helps)),
        set(re.findall(r"^([\w-]+):", rules, re.MULTILINE)),
    )


def anchors(path: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", read_page(path).prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def link_faults(page: Path, line: str) -> Iterator[str]:
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", line):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield f"the link to {link} leads nowhere"


def span_faults(product: Product, span: str) -> Iterator[str]:
    for name in C_NAME.findall(span):
        is_prefix = name.endswith("_") and any(word.startswith(name) for word in product.words)
        if name not in product.words and not is_prefix:
            yield f"there is no {name}"
    if span.startswith("ferry "):
        for flag in set(FLAG.findall(span)) - product.flags:
            yield f"there is no flag {flag}"
    goal = re.match(r"make ([a-z][a-z0-9_-]*)(?: |$)", span)
    if goal and goal[1] not in product.goals:
        yield f"make has no goal {goal[1]}"
    folder = re.fullmatch(r"(?!build/)([a-z]+)/[a-z0-9_/]*(?:\.[a-z]+)?", span)
    if folder and (product.root / folder[1]).is_dir() and not (product.root / span).exists():
        yield f"there is no file {span}"


def prose_faults(product: Product, page: Page) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(page.prose.splitlines(), 1):
        faults = list(link_faults(page.path, line))
        for span in re.findall(r"`([^`]+)`", line):
            faults += span_faults(product, span)
        if re.match(r"[\s>]*(```|~~~|<!-- [a-z ]+: )", line):
            faults.append("a fence or a mark that belongs to no block")
        yield from ((number, fault) for fault in faults)


def reference_faults(product: Product) -> Iterator[str]:
    def compare(page: str, pattern: re.Pattern[str], names: set[str]) -> Iterator[str]:
        listed = set(pattern.findall((product.root / page).read_text()))
        return (f"{page} lacks {name}" for name in sorted(names - listed))

    yield from compare("docs/api.md", C_NAME, product.calls)
    yield from compare("docs/command.md", C_NAME, product.variables)
    yield from compare("docs/command.md", FLAG, product.flags)
    rows = re.findall(r"^\| (`--.*?) \|", (product.root / "docs/command.md").read_text(), re.M)
    for flag in set(FLAG.findall(" ".join(rows))) - product.flags:
        yield f"docs/command.md has {flag}, which the command lacks"
    pages = {f"docs/{path.name}" for path in product.root.glob("docs/*.md")}
    yield from compare("README.md", re.compile(r"docs/[\w-]+\.md"), pages)
