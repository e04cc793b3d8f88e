"""Statistics and figures across runs."""

from rlplat.results.comparison.analysis import Comparison, compare
from rlplat.results.comparison.report import print_comparison, write_beside_earlier, write_report
from rlplat.results.comparison.runs import read_experiment, read_folders

__all__ = [
    "Comparison",
    "compare",
    "print_comparison",
    "read_experiment",
    "read_folders",
    "write_beside_earlier",
    "write_report",
]
