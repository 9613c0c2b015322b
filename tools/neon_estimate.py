"""Estimates how near the NEON kernels' inner loops come to a core's peak, with llvm-mca.

The figures are a model's: every load hits the first-level cache, and no branch is mispredicted.
"""

import argparse
import re
import subprocess
import sys
from collections import deque
from pathlib import Path
from typing import NamedTuple

# LLVM times `cortex-a76` with its model of the older A57, which has half the multipliers. The
# Neoverse N1 is the A76's design for servers, and has a model of its own.
CORES = {"Cortex-A55": "cortex-a55", "Cortex-A76, as Neoverse N1": "neoverse-n1"}
ITERATIONS = 200


class Multiplier(NamedTuple):
    pattern: str  # of the instructions that count as work
    sample: str  # a loop of these, each with its own sum, gives the peak


class Kernel(NamedTuple):
    title: str
    file: str
    function: str
    multiplier: Multiplier


FLOATS = Multiplier(r"(fmla|fmul)\s+v\d+\.4s", "fmla v{}.4s, v30.4s, v31.4s")
BYTES = Multiplier(r"sdot\s", "sdot v{}.4s, v30.16b, v31.16b")
HALVES = Multiplier(r"sm(lal|ull)2?\s", "smlal v{}.4s, v30.4h, v31.4h")

KERNELS = [
    Kernel("f32 product, large", "neon", "multiply_packed", FLOATS),
    Kernel("f32 product and convolution", "neon", "multiply_panel", FLOATS),
    Kernel("f32 dot products", "neon", "multiply_thin", FLOATS),
    Kernel("f32 depthwise, square filters", "neon", "stencil_convolve", FLOATS),
    Kernel("f32 depthwise, any window", "neon", "window_sum", FLOATS),
    Kernel("int8 product", "integer_neon_dot", "multiply_strip", BYTES),
    Kernel("int8 depthwise, 3x3", "integer_neon_dot", "depthwise", HALVES),
]


def function_lines(assembly: str, name: str) -> list[str]:
    """The labels and instructions of a function, or of the compiler's variant of it."""
    found = re.search(rf"^({name}(?:\.\w+)*):$(.*?)^\s\.size\s+\1,", assembly, re.M | re.S)
    if not found:
        sys.exit(f"the assembly has no function {name}")
    return [line.strip() for line in found[2].splitlines() if re.match(r"\.L\d+:|\t[a-z]", line)]


def loops_of(lines: list[str]) -> list[list[str]]:
    """For each label in a loop, the instructions on the shortest way from it back to it."""
    labels = {line[:-1]: at for at, line in enumerate(lines) if line.endswith(":")}
    loops = []
    for start in labels.values():
        came_from: dict[int, int] = {}
        queue = deque([start])
        while queue and start not in came_from:
            at = queue.popleft()
            words = lines[at].split()
            targets = [] if words[0] in ("b", "br", "ret") else [at + 1]
            targets += [labels[words[-1]]] if words[-1] in labels else []
            for target in targets:
                if target < len(lines) and target not in came_from:
                    came_from[target] = at
                    queue.append(target)
        if start in came_from:
            way = [came_from[start]]
            while way[-1] != start:
                way.append(came_from[way[-1]])
            loops.append([lines[at] for at in reversed(way) if not lines[at].endswith(":")])
    return loops


def work_of(loop: list[str], multiplier: Multiplier) -> int:
    return sum(bool(re.match(multiplier.pattern, line)) for line in loop)


def hot_loop(assembly: str, kernel: Kernel) -> list[str]:
    """That of a whole tile. It has the most work, among the loops that do little else."""
    loops = loops_of(function_lines(assembly, kernel.function))
    works = [(work_of(loop, kernel.multiplier), loop) for loop in loops]
    densest = max((work / len(loop) for work, loop in works), default=0)
    if not densest:
        sys.exit(f"no loop of {kernel.function} multiplies")
    inner = [(work, -len(loop), loop) for work, loop in works if work / len(loop) > densest * 0.6]
    return max(inner)[2]


def cycles(mca: str, core: str, loop: list[str]) -> float:
    if core == "cortex-a55":
        # Its model issues two 128-bit fmla in a cycle, and the core only one. The model's integer
        # form has the right rate, and the same latency.
        loop = [re.sub(r"^fmla(?=\s+v\d+\.4s)", "mla", line) for line in loop]
    report = subprocess.run(
        [mca, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"],
        input="\n".join(loop),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout
    return int(report.split("Total Cycles:")[1].split()[0]) / ITERATIONS


def share_of_peak(mca: str, core: str, loop: list[str], multiplier: Multiplier) -> float:
    peak = [multiplier.sample.format(register) for register in range(24)]
    least = work_of(loop, multiplier) * cycles(mca, core, peak) / len(peak)
    return least / cycles(mca, core, loop)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the assembly of the instruction sets")
    parser.add_argument("--mca", default="llvm-mca", help="of LLVM 17 or later")
    parser.add_argument("--show", action="store_true", help="print each loop too")
    options = parser.parse_args()
    print(f"| inner loop | multiplications | instructions | {' | '.join(CORES)} |")
    print("|---|--:|--:|" + "--:|" * len(CORES))
    for kernel in KERNELS:
        loop = hot_loop((options.folder / f"{kernel.file}.s").read_text(), kernel)
        work = work_of(loop, kernel.multiplier)
        shares = [share_of_peak(options.mca, x, loop, kernel.multiplier) for x in CORES.values()]
        figures = " | ".join(f"{share:.0%}" for share in shares)
        print(f"| {kernel.title} | {work} | {len(loop)} | {figures} |")
        if options.show:
            print("\n".join(f"    {line}" for line in loop))


if __name__ == "__main__":
    main()
