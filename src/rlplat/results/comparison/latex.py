"""A comparison's scores as a table to `\\input` in a paper."""

from __future__ import annotations

import re
import unicodedata

from rlplat.results.comparison.analysis import Comparison
from rlplat.results.comparison.groups import Group
from rlplat.system.units import format_score

HEAD = r"""% Interquartile means of the runs' final scores, with 95% bootstrap intervals over seeds.
% The rules look best with \usepackage{booktabs}.
\providecommand{\toprule}{\hline}
\providecommand{\midrule}{\hline}
\providecommand{\bottomrule}{\hline}
\begin{tabular}{lrrc}
\toprule
Method & Runs & IQM & 95\% interval \\"""
FOOT = "\\bottomrule\n\\end{tabular}\n"
_SPECIAL = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "ο": "o",  # noqa: RUF001  (omicron, for which LaTeX has no command)
}


def escaped(text: str) -> str:
    plain = "".join(map(_letter, " ".join(text.split())))
    return re.sub(r"-(?=-)", "-{}", plain)


def _letter(letter: str) -> str:
    """pdfLaTeX has Greek only in formulas."""
    greek = re.fullmatch(r"GREEK SMALL LETTER (\w+)", unicodedata.name(letter, ""))
    if greek and letter not in _SPECIAL:
        return f"$\\{greek[1].lower().replace('lamda', 'lambda')}$"
    return _SPECIAL.get(letter, letter)


def _number(value: float) -> str:
    text = format_score(value).replace(",", "{,}")
    return re.sub(r"e-0*(\d+)", r"\\times10^{-\1}", text)


def _row(group: Group, best: bool) -> str:
    score = interval = "--"
    if group.iqm:
        value, low, high = group.iqm
        score = rf"$\mathbf{{{_number(value)}}}$" if best else f"${_number(value)}$"
        interval = interval if low is None else f"$[{_number(low)}, {_number(high)}]$"
    runs = f"{len(group.scored)}" + (f" of {len(group.runs)}" if group.left_out else "")
    return rf"\quad {escaped(group.method)} & {runs} & {score} & {interval} \\"


def scores_table(comparison: Comparison) -> str:
    lines = [HEAD]
    for groups in comparison.tasks().values():
        first = groups[0]
        lines += [r"\midrule", rf"\multicolumn{{4}}{{l}}{{\textit{{{escaped(first.heading)}}}}} \\"]
        top = first.iqm.value if first.iqm and len(groups) > 1 else None
        lines += [_row(group, bool(group.iqm and group.iqm.value == top)) for group in groups]
    return "\n".join([*lines, FOOT])
