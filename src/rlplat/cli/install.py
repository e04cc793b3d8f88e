"""Build Neural MMO or pysc2 into rlplat's cache, for a machine that will be offline."""

import argparse
import importlib

from rlplat.system.console import out


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("rlplat install", description=__doc__)
    parser.add_argument("what", choices=["nmmo", "sc2"])
    simulator = importlib.import_module(
        f"rlplat.envs.adapters.{parser.parse_args(arguments).what}.install"
    )
    packages = simulator.PACKAGES
    out.print(f"{packages.title} {packages.version} is ready, in {simulator.install()}")
