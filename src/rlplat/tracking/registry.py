"""Puts an ONNX policy into MLflow's model registry, where `mlflow.pyfunc` finds it."""

from __future__ import annotations

import logging
import re
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from rlplat.errors import Refusal
from rlplat.tracking import store
from rlplat.tracking.uri import database_of

# isort: split
import mlflow.onnx
from mlflow.entities import LoggedModelOutput
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import Schema, TensorSpec

log = logging.getLogger(__name__)

REQUIREMENTS = ("mlflow", "numpy", "onnx", "onnxruntime")
"""Stated, since MLflow would otherwise load the model in another process to find them."""
Ports = dict[str, dict[str, Any]]


class Registry:
    """The model `name` in the store `uri`. Making one checks both, and writes nothing."""

    def __init__(self, uri: str, name: str) -> None:
        if not re.fullmatch(r"\w[\w .+-]*", name):
            raise Refusal(
                f"{name!r} cannot name a model, since it must stand in models:/NAME/1.\n"
                "Start with a letter or a digit, and go on with those, spaces and _ . + -"
            )
        if (database := database_of(uri)) and not database.is_file():
            raise Refusal(
                f"There is no MLflow store at {database}.\nSay where the registry is with --uri."
            )
        self.uri, self.name = uri, name

    def add(
        self, onnx: Any, interface: dict[str, Any], run_id: str | None, experiment: str, step: int
    ) -> int:
        """Returns the new version. If the store lacks the run, it goes into `experiment`."""
        with store.reading(self.uri) as client:
            run = store.find_run(client, run_id) if run_id else None
            if run is None or run.info.lifecycle_stage == "deleted":
                log.warning("%s does not hold this run, so the model is linked to none.", self.uri)
                run_id, place = None, store.experiment_id(client, self.uri, experiment)
            else:
                place = run.info.experiment_id
            try:
                logged = client.create_logged_model(place, "policy", run_id)
                model = Model(run_id=run_id, model_id=logged.model_id)
                with tempfile.TemporaryDirectory(prefix="rlplat-") as folder:
                    _save(onnx, interface, model, Path(folder, "model"))
                    client.log_model_artifacts(logged.model_id, str(Path(folder, "model")))
                client.finalize_logged_model(logged.model_id, "READY")
                if run_id:
                    client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step)])
                self._create(client)
                made = client.create_model_version(
                    self.name,
                    logged.artifact_location,
                    run_id,
                    tags={"agent": interface["agent"], "env": interface["env"], "step": str(step)},
                    # Given a model with no run, a database would look in the default store.
                    model_id=run_id and logged.model_id,
                )
            except (MlflowException, OSError) as error:
                cause = store.cause_of(error, self.uri)
                raise Refusal(f"Cannot register {self.name} in {self.uri}: {cause}") from None
        return int(made.version)

    def _create(self, client: Any) -> None:
        try:
            client.create_registered_model(self.name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise


def example(inputs: Ports) -> dict[str, np.ndarray]:
    """A batch of one: zeros, with every option legal."""
    return {
        name: np.full((1, *port["shape"][1:]), name.startswith("mask/"), port["dtype"])
        for name, port in inputs.items()
    }


def _save(onnx: Any, interface: dict[str, Any], model: Model, folder: Path) -> None:
    mlflow.onnx.save_model(
        onnx,
        str(folder),
        mlflow_model=model,
        signature=ModelSignature(_schema(interface["inputs"]), _schema(interface["outputs"])),
        input_example=example(interface["inputs"]),
        pip_requirements=[f"{package}=={version(package)}" for package in REQUIREMENTS],
        onnx_execution_providers=["CPUExecutionProvider"],
        metadata={"rlplat": interface | {"agents": list(interface["agents"])}},
        save_as_external_data=False,
    )


def _schema(ports: Ports) -> Schema:
    return Schema(
        [
            TensorSpec(np.dtype(port["dtype"]), (-1, *port["shape"][1:]), name)
            for name, port in ports.items()
        ]
    )
