"""The check of the manual passes what is true, and fails each kind of untruth."""

import os
import tempfile
import unittest
from pathlib import Path

from blocks import Terminal, run_block
from check import ROOT
from names import Product, prose_faults, reference_faults
from pages import Fault, read_page

PRODUCT = Product(ROOT, {"ferry_absent"}, {"FERRY_ABSENT"}, {"ferry_run"}, {"--json"}, {"test"})

TRUE = [
    "```sh\nmkdir a; cd a; x=1\n```\n```console\n$ echo $x ${PWD##*/}\n1 a\n```",
    "```console\n$ seq \\\n 9\n1\n...\n9\n$ echo one two\none ...\n```",
    "<!-- exits: 3 -->\n```sh\nexit 3\n```",
    "<!-- file: a.txt -->\n```\nword\n```\n<!-- setup: grep word a.txt -->",
    "<!-- excerpt: examples/train.c -->\n```c\n#include <ferry/ferry.h>\n...\n}\n```",
    "<!-- run by: make test-command -->\n```sh\nfalse\n```",
    "<!-- not run: needs a GPU -->\n```sh\nfalse\n```",
    "# The `top`\n[a](#the-top) `ferry_run` `ferry plan --json` `make test` `examples/train.c`",
]

UNTRUE = [
    "```sh\nfalse\ntrue\n```",
    "```sh\nfalse | cat\n```",
    "1. item\n   ```sh\n   false\n   ```",
    "```sh\nnever closed",
    "```console\n$ echo 12\n1\n```",
    "```console\n$ seq 2\n1...\n```",
    "```console\n$ echo 1; false\n1\n```",
    "```console\noutput alone\n```",
    "```\nno language\n```",
    "```c\nint fragment;\n```",
    "```c\nint main(void) { return missing; }\n```",
    "```python\nraise SystemExit(1)\n```",
    "<!-- setup: false -->",
    "<!-- exits: 1 -->\n```sh\ntrue\n```",
    "<!-- skip: please -->\n```sh\ntrue\n```",
    "<!-- not run: a reason -->\n\n```sh\ntrue\n```",
    "<!-- excerpt: examples/train.c -->\n```c\nint absent;\n```",
    "<!-- run by: make absent -->\n```sh\ntrue\n```",
    "[a](absent.md)",
    "[a](#absent)",
    "`ferry_absent`",
    "`ferry plan --absent`",
    "`make absent`",
    "`examples/absent.c`",
]


def holds(text: str) -> bool:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "page.md").write_text(text + "\n")
        page = read_page(folder / "page.md")
        terminal = Terminal(folder, folder, dict(os.environ))
        try:
            for block in page.blocks:
                run_block(ROOT, terminal, block)
        except Fault:
            return False
        return not list(prose_faults(PRODUCT, page))


class Check(unittest.TestCase):
    def test_true_pages_pass(self) -> None:
        self.assertEqual([text for text in TRUE if not holds(text)], [])

    def test_untrue_pages_fail(self) -> None:
        self.assertEqual([text for text in UNTRUE if holds(text)], [])

    def test_references_are_held_to_the_product(self) -> None:
        faults = list(reference_faults(PRODUCT))
        self.assertIn("docs/api.md lacks ferry_absent", faults)
        self.assertIn("docs/command.md lacks FERRY_ABSENT", faults)
        self.assertIn("docs/command.md has --steps, which the command lacks", faults)


if __name__ == "__main__":
    unittest.main()
