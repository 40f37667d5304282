"""Reads the fenced blocks, their marks, the links and the anchors of a Markdown page."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

MARK = re.compile(r"<!-- ([a-z]+)(?::\s*(.*?))? -->")
FENCE = re.compile(r"(\s*)```(\S*)")
HEADING = re.compile(r"#+ (.*)")
LINK = re.compile(r"\]\(([^)\s]+)\)")


@dataclass
class Block:
    line_number: int
    language: str
    marks: dict[str, str]
    lines: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(line + "\n" for line in self.lines)

    @property
    def needs(self) -> set[str]:
        return set(self.marks.get("needs", "").replace(",", " ").split())

    def script_and_output(self) -> tuple[str, list[str]]:
        """Separates what the reader types from the output that the page shows."""
        if self.language != "console":
            return self.text, []
        commands: list[str] = []
        output: list[str] = []
        continues = False
        for line in self.lines:
            if continues or line.startswith("$ "):
                commands.append(line.removeprefix("$ "))
                continues = line.endswith("\\")
            elif line.strip() not in ("", "..."):
                output.append(line)
        return "\n".join(commands), output


@dataclass
class Page:
    path: Path
    blocks: list[Block] = field(default_factory=list)
    # Each link is its line number and its target.
    links: list[tuple[int, str]] = field(default_factory=list)
    anchors: set[str] = field(default_factory=set)

    @property
    def needs(self) -> set[str]:
        return {need for block in self.blocks for need in block.needs}


def anchor_of(heading: str) -> str:
    """Returns the anchor that GitHub gives to a heading."""
    words = LINK.sub("", heading).lower()
    return re.sub(r"[^\w\- ]", "", words).replace(" ", "-")


def read_page(path: Path) -> Page:
    page = Page(path)
    marks: dict[str, str] = {}
    headings: Counter[str] = Counter()
    block: Block | None = None
    indent = ""
    for number, line in enumerate(path.read_text().splitlines(), start=1):
        if block is not None:
            if line.strip() == "```":
                block = None
            else:
                block.lines.append(line.removeprefix(indent))
        elif fence := FENCE.fullmatch(line):
            indent = fence[1]
            block = Block(number, fence[2], marks)
            page.blocks.append(block)
            marks = {}
        elif mark := MARK.fullmatch(line.strip()):
            marks[mark[1]] = mark[2] or ""
        elif marks:
            raise SystemExit(f"{path}:{number}: a mark must be directly above a block")
        else:
            if heading := HEADING.fullmatch(line):
                anchor = anchor_of(heading[1])
                page.anchors.add(f"{anchor}-{headings[anchor]}" if headings[anchor] else anchor)
                headings[anchor] += 1
            without_code = re.sub(r"`[^`]*`", "", line)
            page.links += [(number, target) for target in LINK.findall(without_code)]
    if block is not None:
        raise SystemExit(f"{path}:{block.line_number}: the block does not end")
    return page
