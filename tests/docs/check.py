"""Usage: check.py BUILD [PAGE...]

Runs what the manual shows, and checks its links and names. `make test-docs` calls it."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from blocks import Terminal, run_block
from names import link_faults, prose_faults, read_product, reference_faults
from pages import Fault, Page, read_page

ROOT = Path(__file__).resolve().parents[2]


def reader_environment(prefix: Path) -> dict[str, str]:
    """Ferry is installed, and nothing that steers it or make is left from the caller."""
    steering = ("FERRY_", "CUSTOM_DEVICE_", "MAKE", "MFLAGS", "XDG_", "BUILD", "PAGES")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(steering)}
    return kept | {
        "PATH": f"{prefix}/bin:{kept['PATH']}",
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "CMAKE_PREFIX_PATH": str(prefix),
        # pip keeps its settings, though HOME changes.
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),
    }


def run_page(page: Page, build: Path, environment: dict[str, str]) -> list[tuple[int, str]]:
    faults = []
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tree, home = scratch / "ferry", scratch / "home"
        shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns("build", ".git", ".*_cache"))
        (tree / "build").symlink_to(build)
        home.mkdir()
        terminal = Terminal(scratch, tree, environment | {"HOME": str(home), "PWD": str(tree)})
        for block in page.blocks:
            try:
                run_block(ROOT, terminal, block)
            except Fault as fault:
                faults.append((block.line, str(fault)))
    notes = "".join(
        f"\n      line {block.line} is not run: {block.argument}"
        for block in page.blocks
        if block.mark == "not run"
    )
    seconds = time.monotonic() - start
    print(f"  {page.path.name}: {len(page.blocks)} blocks, {seconds:.0f} s{notes}", flush=True)
    return faults


def main(build: Path, chosen: list[str]) -> int:
    paths = [ROOT / name for name in chosen] or [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    pages = [read_page(path) for path in sorted(paths)]
    # Those that start Python take longest, so they go first.
    pages.sort(key=lambda page: all(block.language != "python" for block in page.blocks))
    with tempfile.TemporaryDirectory() as prefix, ThreadPoolExecutor(os.cpu_count()) as pool:
        environment = reader_environment(Path(prefix))
        install = ["make", "--silent", "install", f"BUILD={build}", f"PREFIX={prefix}"]
        subprocess.run(install, cwd=ROOT, env=environment, check=True, stdout=subprocess.DEVNULL)
        product = read_product(ROOT, Path(prefix, "bin/ferry"))
        faults = [] if chosen else list(reference_faults(product))
        for page in pages:
            installed = Path(prefix, "share/doc/ferry", page.path.relative_to(ROOT))
            faults += [f"{installed}: {fault}" for fault in link_faults(installed, page.prose)]
        results = pool.map(lambda page: run_page(page, ROOT / build, environment), pages)
        for page, found in zip(pages, results, strict=True):
            for line, fault in sorted([*found, *prose_faults(product, page)]):
                faults.append(f"{page.path.relative_to(ROOT)}:{line}: {fault}")
    print("\n".join(faults) or "The manual holds.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
