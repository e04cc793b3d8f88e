"""Build the Neural MMO simulator into rlplat's cache, for a machine that will be offline."""

import argparse

from rlplat.console import out


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("rlplat install", description=__doc__)
    parser.add_argument("what", choices=["nmmo"])
    parser.parse_args(arguments)

    from rlplat.envs.nmmo.install import VERSION, install

    out.print(f"Neural MMO {VERSION} is ready, in {install()}")
