"""Rewrites the generated blocks of docs/ from the source. `make docs` runs it.

A block starts with `<!-- generated: NAME ARGUMENTS -->` and ends with `<!-- end -->`. Its text is
what the function NAME in `reference_pages/NAME.py` returns for those arguments.
"""

import importlib
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"(?ms)^(<!-- generated: (\w+)(.*?) -->)$.*?^(<!-- end -->)$")


def regenerated(page: str) -> str:
    def fill(block: re.Match[str]) -> str:
        start, name, arguments, end = block.groups()
        write = getattr(importlib.import_module(f"reference_pages.{name}"), name)
        return f"{start}\n\n{write(*arguments.split()).strip()}\n\n{end}"

    return BLOCK.sub(fill, page)


if __name__ == "__main__":
    # The algorithms' pages quote the scores page, so they come last.
    for file in sorted(DOCS.rglob("*.md"), reverse=True):
        before = file.read_text("utf-8")
        if (after := regenerated(before)) != before:
            file.write_text(after, "utf-8")
            print(f"Rewrote {file.relative_to(DOCS.parent)}")
