#!/usr/bin/env python3
"""Checks the links of the manual, and runs its examples. README.md beside this file describes the marks."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pages import Block, Page, read_page
from run_page import NEEDS, ROOT

MARKS = {"file", "fragment", "skip", "varies", "fails", "needs"}
# The examples spend much of their time waiting, so this may exceed the number of cores.
PAGES_AT_ONCE = 3
PAGE_TIMEOUT_S = 300


def broken_links(page: Page) -> Iterator[str]:
    for line_number, target in page.links:
        if re.match(r"[a-z]+:", target):
            continue
        name, _, anchor = target.partition("#")
        path = page.path.parent / name if name else page.path
        if not path.exists():
            yield f"{page.path}:{line_number}: there is no {name}"
        elif anchor and (path.suffix != ".md" or anchor not in read_page(path).anchors):
            yield f"{page.path}:{line_number}: there is no heading for {target}"


def is_used(file_name: str, later_blocks: list[Block]) -> bool:
    name = Path(file_name).name
    word = "cmake" if name == "CMakeLists.txt" else name
    return any(word in block.text for block in later_blocks if "skip" not in block.marks)


def bad_marks(page: Page) -> Iterator[str]:
    """Finds the blocks that would otherwise go untested without saying so."""
    for index, block in enumerate(page.blocks):
        place = f"{page.path}:{block.line_number}"
        for unknown in (block.marks.keys() - MARKS) | (block.needs - NEEDS.keys()):
            yield f"{place}: unknown mark or need: {unknown}"
        if "skip" in block.marks:
            if not block.marks["skip"]:
                yield f"{place}: skip needs a reason"
        elif "file" in block.marks:
            if not is_used(block.marks["file"], page.blocks[index + 1 :]):
                yield f"{place}: no later block uses {block.marks['file']}"
        elif "fragment" in block.marks:
            if block.language not in ("c", "cpp"):
                yield f"{place}: only C and C++ can be fragments"
        elif block.language not in ("sh", "console", "text"):
            yield f"{place}: the block cannot run and has no mark; see tests/docs/README.md"
        elif block.language == "console" and not block.script_and_output()[0]:
            yield f"{place}: the block has no command"
        elif block.language == "text" and block.text.startswith("$ "):
            yield f"{place}: a command belongs in a console block"


def run_in_namespaces(page: Page, prefix: Path, show_output: bool) -> bool:
    # `gxcl run` ends every process that the page leaves behind.
    command = [str(prefix / "bin/gxcl"), "run", "-n", "1", "--no-pin", "--", "unshare", "-rnm"]
    if "hosts" in page.needs:
        # The page runs on host a. The shell waits for it, since the hosts' switch lasts only while a process is there.
        command += [str(ROOT / "cli/tests/tool/sshd/make-cluster")]
        command += ["sh", "-c", 'ip netns exec a unshare --uts "$@"; exit', "sh"]
    else:
        command += ["sh", "-c", 'mount -t tmpfs tmpfs /run && ip link set lo up && exec "$@"', "sh"]
    command += [sys.executable, "-B", str(ROOT / "tests/docs/run_page.py"), str(page.path), str(prefix)]
    if show_output:
        command.append("--show")
    result = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PAGE_TIMEOUT_S,
        check=False,
    )
    print(result.stdout, end="", flush=True)
    return result.returncode == 0


def run_examples(pages: list[Page], prefix: Path, show_output: bool) -> list[str]:
    """Returns a line for each page that has failed."""
    examples = [(page, block) for page in pages for block in page.blocks if block.language != "text"]
    skipped = [(page, block) for page, block in examples if "skip" in block.marks]
    for page, block in skipped:
        print(f"{page.path}:{block.line_number}: not run: {block.marks['skip']}")

    with ThreadPoolExecutor(PAGES_AT_ONCE) as pool:
        runs = [(page, pool.submit(run_in_namespaces, page, prefix, show_output)) for page in pages if page.blocks]
    print(f"tested {len(examples) - len(skipped)} of {len(examples)} examples")
    return [f"{page.path}: its examples have failed" for page, run in runs if not run.result()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--prefix", type=Path, help="the folder in which gxcl is installed")
    mode.add_argument("--links", action="store_true", help="check only the links and the marks")
    parser.add_argument("--show", action="store_true", help="print the output of every block")
    parser.add_argument("pages", nargs="*", type=Path, help="by default, all")
    options = parser.parse_args()

    paths = options.pages or [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
    pages = [read_page(Path(os.path.relpath(path))) for path in paths]
    problems = [problem for page in pages for problem in (*broken_links(page), *bad_marks(page))]
    if options.prefix:
        problems += run_examples(pages, options.prefix.resolve(), options.show)
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
