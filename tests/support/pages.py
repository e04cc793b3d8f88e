"""The files and commands of a page of the docs."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def save_files_of(page):
    found = re.findall(r"(?s) as `([\w/.]+)`:\n\n```\w+\n(.*?)```", (DOCS / page).read_text())
    for name, text in found:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def commands_of(page):
    return re.findall(r"(?m)^rlplat (.*)$", (DOCS / page).read_text().replace("\\\n", ""))
