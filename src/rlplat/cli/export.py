"""Write a policy as one ONNX file, which runs without rlplat."""

import argparse
from pathlib import Path

from rlplat.console import out, quiet_libraries


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("rlplat export", description=__doc__)
    parser.add_argument("run", metavar="RUN", help="a run folder, a checkpoint or an MLflow run id")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", required=True, help="such as policy.onnx"
    )
    options = parser.parse_args(arguments)
    with quiet_libraries():
        from rlplat.results.export import export
        from rlplat.results.policy import open_saved

        interface = export(open_saved(options.run), options.out)
    out.print(f"Wrote {options.out}. Its metadata, under the key `rlplat`, repeats this:")
    for side in ("inputs", "outputs"):
        for name, port in interface[side].items():
            out.print(f"  {side[:-1]:<7}{name}  {port['dtype']} {port['shape']}: {port['meaning']}")
