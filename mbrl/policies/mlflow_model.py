"""A policy's ONNX graph as an MLflow model, which serves without torch, mbrl or pickle."""

import importlib.metadata
import os
import tempfile
from pathlib import Path
from typing import Any

from mbrl.runs.credentials import redact
from mbrl.runs.recorder import MLFLOW_DEFAULTS
from mbrl_datasets.errors import MbrlError


def write_model(graph: Any, folder: Path, metadata: dict[str, Any]) -> None:
    """Fill an empty folder. The same graph gives the same bytes."""
    os.environ.update(MLFLOW_DEFAULTS | dict(os.environ))
    import mlflow.onnx
    import onnx
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    def schema(ports: Any) -> Schema:
        tensors = {port.name: port.type.tensor_type for port in ports}
        specs = [
            (onnx.helper.tensor_dtype_to_np_dtype(one.elem_type), [axis.dim_value or -1 for axis in one.shape.dim])
            for one in tensors.values()
        ]
        return Schema([TensorSpec(*spec, name) for name, spec in zip(tensors, specs, strict=True)])

    description = Model(model_uuid=None)
    description.utc_time_created = None  # type: ignore[assignment]
    mlflow.onnx.save_model(
        graph,
        folder,
        mlflow_model=description,
        signature=ModelSignature(schema(graph.graph.input), schema(graph.graph.output)),
        pip_requirements=[f"{name}=={importlib.metadata.version(name)}" for name in ("mlflow", "onnxruntime")],
        onnx_execution_providers=["CPUExecutionProvider"],
        metadata=metadata,
        save_as_external_data=False,
    )


def log_model(graph: Any, metadata: dict[str, Any], tracking_uri: str, policy_hash: str) -> str:
    """Put the model in the tracking store, and return its `models:/` address."""
    with tempfile.TemporaryDirectory() as folder:
        write_model(graph, Path(folder), metadata)
        from mbrl.runs.store import open_store

        try:
            client, experiment = open_store(tracking_uri, os.environ)
            logged = client.create_logged_model(experiment, "policy", tags={"mbrl.policy_hash": policy_hash})
            client.log_model_artifacts(logged.model_id, folder)
            client.finalize_logged_model(logged.model_id, "READY")
        except Exception as error:
            cause = " ".join(redact(str(error), tracking_uri).split())[:300]
            raise MbrlError(f"Cannot log the model to {redact(tracking_uri)}: {cause}") from error
    return f"models:/{logged.model_id}"
