"""Runs a page's blocks in order, as a reader would in one terminal."""

import os
import re
import shlex
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from pages import Block, Fault, shows

SECONDS_FOR_A_BLOCK = 300
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", re.MULTILINE)
COMPILE = "cc -std=c11 -Wall -Wextra -Wpedantic -Werror"


@dataclass
class Terminal:
    """Its folder and its variables carry over from one command to the next."""

    scratch: Path
    folder: Path
    environment: dict[str, str]

    def run(self, script: str, status: int = 0) -> str:
        state, log = self.scratch / "state", self.scratch / "log"
        keep = shlex.quote(f"env -0 > {shlex.quote(str(state))}")
        # A file takes the output, since a pipe would wait for whatever a block left running.
        with log.open("wb") as sink:
            shell = subprocess.Popen(
                ["bash", "-c", f"trap {keep} EXIT; set -ae -o pipefail\n{script}"],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                process_group=0,
            )
        try:
            shell.wait(SECONDS_FOR_A_BLOCK)
        except subprocess.TimeoutExpired:
            raise Fault(f"this hangs:\n{script}") from None
        finally:
            if shell.returncode is None:
                os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
        output = log.read_text(errors="replace")
        variables = os.fsdecode(state.read_bytes()).split("\0")[:-1]
        self.environment = {k: v for k, _, v in (line.partition("=") for line in variables)}
        self.folder = Path(self.environment["PWD"])
        if shell.returncode != status:
            raise Fault(f"exits with {shell.returncode}, not {status}:\n{script}{output[-3000:]}")
        return output

    def save(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")


def run_console(terminal: Terminal, text: str, status: int) -> None:
    if not text.startswith("$ "):
        raise Fault("a console block starts with `$ `")
    steps = COMMAND.findall(text)
    for number, (command, shown) in enumerate(steps, 1):
        actual = terminal.run(command, status if number == len(steps) else 0)
        if not shows(shown, actual):
            raise Fault(f"the output differs:\n$ {command}{actual[-6000:]}")


def run_code(terminal: Terminal, block: Block, status: int) -> None:
    if block.language == "sh":
        terminal.run(block.text, status)
    elif block.language == "console":
        run_console(terminal, block.text, status)
    elif block.language == "python":
        terminal.save("block.py", block.text)
        python = "PADDLE_PYTHON" if "import paddle" in block.text else "TORCH_PYTHON"
        # Left to itself, paddle2onnx's optimiser would install packages.
        terminal.run(f'PIP_NO_INDEX=1 "${python}" block.py\n', status)
    elif block.language == "c" and re.search(r"\bmain\(", block.text):
        terminal.save("block.c", block.text)
        terminal.run(f"{COMPILE} block.c $(pkg-config --cflags --libs ferry) -lm -o block\n")
        terminal.run("./block\n", status)
    else:
        raise Fault("this block cannot be run, and has no mark that says why")


def check_excerpt(root: Path, block: Block) -> None:
    source = root / block.argument
    if not source.is_file() or not shows(f"...\n{block.text}...", source.read_text()):
        raise Fault(f"these lines are not in {block.argument}")


def check_stage(root: Path, command: str) -> None:
    """`make test` runs each tests/test_NAME, and .ci/run names every other stage."""
    stages = re.findall(r"^\s*stage (.*)", (root / ".ci/run").read_text(), re.MULTILINE)
    in_ci = {
        *" ".join(stages).split(),
        *(p.stem.replace("_", "-", 1) for p in root.glob("tests/*")),
    }
    goal = re.match(r"make ([\w-]+)", command)
    if not goal or goal[1] not in in_ci:
        raise Fault(f"CI does not run `{command}`")


def run_block(root: Path, terminal: Terminal, block: Block) -> None:
    match block.mark:
        case "":
            run_code(terminal, block, 0)
        case "exits":
            run_code(terminal, block, int(block.argument))
        case "file":
            terminal.save(block.argument, block.text)
        case "excerpt":
            check_excerpt(root, block)
        case "run by":
            check_stage(root, block.argument)
        case "not run":
            pass
        case _:
            raise Fault(f"there is no mark `{block.mark}`")
