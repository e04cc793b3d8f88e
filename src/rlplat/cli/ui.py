"""Serve MLflow's UI on loopback, and print the link that opens it on the runs."""

import argparse
import contextlib
import os
import sys
import time
import webbrowser

from rlplat.errors import RunFailed
from rlplat.system.console import out, quiet_libraries
from rlplat.system.interrupts import Abandoned, Interrupts
from rlplat.tracking.uri import resolve


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("rlplat ui", description=__doc__)
    parser.add_argument("--uri", help="default: MLFLOW_TRACKING_URI, else sqlite:///mlflow.db")
    parser.add_argument("--port", type=int, help="default: 5000, or any that is free")
    options = parser.parse_args(arguments)
    uri = resolve(options.uri)
    with quiet_libraries():
        from rlplat.tracking import ui

        page = ui.runs_page(uri)
    if address := ui.server_address(uri):
        _show(address + page)
        return
    port = ui.free_port(options.port)
    out.print("Starting MLflow's UI. Ctrl-C stops it.")
    with (
        contextlib.suppress(Abandoned),
        Interrupts() as interrupts,
        ui.serving(uri, port) as server,
    ):
        _show(f"http://{ui.HOST}:{port}{page}")
        while interrupts.received is None:
            if server.poll() is not None:
                raise RunFailed(f"MLflow's server ended with status {server.returncode}.")
            time.sleep(0.2)


def _show(link: str) -> None:
    out.print(link)
    has_screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if has_screen and out.is_terminal:
        webbrowser.open(link)
