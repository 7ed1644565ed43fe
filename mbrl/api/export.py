"""`export`: a policy as one ONNX file, or as an MLflow model."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mbrl.config.export import EXPORT, ExportConfig
from mbrl.nets.team_controller import TeamController
from mbrl.policies.loading import load_policy
from mbrl.policies.mlflow_model import log_model, write_model
from mbrl.policies.onnx_graph import describe, is_our_onnx, largest_error, to_onnx
from mbrl.policies.policy import Policy
from mbrl.runs.isolation import isolated
from mbrl.runs.job import Destination, save_output
from mbrl.runs.recorder import tracking_uri
from mbrl_datasets.errors import MbrlError
from mbrl_datasets.text import brief

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    path: Path | None
    metrics: dict[str, Any]

    def __repr__(self) -> str:
        return brief(self, format=self.metrics["format"], path=self.path, model_uri=self.metrics["model_uri"])

    def summary(self) -> str:
        found = self.metrics
        lines = [f"Wrote {self.path}."] * bool(self.path) + [f"Logged {found['model_uri']}."] * bool(found["model_uri"])
        for label, ports in (("Inputs", found["inputs"]), ("Outputs", found["outputs"])):
            shapes = (f"{name} [{', '.join(map(str, shape))}]" for name, shape in ports.items())
            lines.append(f"{label:<9}{', '.join(shapes)}")
        if "state" in found["inputs"]:
            lines.append("Start with a state of zeros, then pass back next_state and the action really applied.")
        if "agents" in found:
            lines.append(f"The second axis holds {', '.join(found['agents'])}. Use --agent for one agent's own graph.")
        if found["step_seconds"]:
            lines.append(f"Call it every {found['step_seconds']:g} s.")
        unit = "of the action's half range" if found["action_low"] else "of the choices"
        return "\n".join([*lines, f"In onnxruntime it differs from the policy by {found['max_error']:.1g} {unit}."])


@isolated
def export(
    policy: Policy | str | Path,
    out: str | Path | None = None,
    *,
    force: bool = False,
    config: ExportConfig | str | Path | None = None,
    metrics: str | Path | None = None,
    **settings: Any,
) -> Export:
    """Write an ONNX file, or with `format="mlflow"` log an MLflow model and, given `out`, write it as a folder."""
    resolved = EXPORT.resolve(config, **settings)
    file_format = resolved.format
    store = tracking_uri() if file_format == "mlflow" else None
    if out is None and store is None:
        why = "Say where to write the file" if file_format == "onnx" else "Tracking is off, so name a folder"
        raise MbrlError(f"{why} with --out.")
    if not isinstance(policy, Policy | str | Path) or (":" in str(policy) and not Path(str(policy)).exists()):
        raise MbrlError(
            f"{policy} is not a saved policy, and Python code cannot be exported. To get a network that imitates it, "
            "record it with `mbrl collect` and run `mbrl train-offline --algo bc`."
        )
    policy, is_file = load_policy(policy), file_format == "onnx"
    destination = Destination(out, force, metrics, is_file=is_file, recognise=is_our_onnx if is_file else None)
    destination.check([policy.path] if policy.path else [])
    if resolved.agent is not None:
        policy = _one_agent(policy, str(resolved.agent))

    graph, described = to_onnx(policy), describe(policy)
    content = graph.SerializeToString()
    found = {
        "format": file_format,
        "inputs": _shapes(graph.graph.input),
        "outputs": _shapes(graph.graph.output),
        "max_error": largest_error(graph, policy),
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
        **described,
    }
    save_output(
        destination, lambda path: path.write_bytes(content) if is_file else write_model(graph, path, described), found
    )
    model_uri = None
    if store:
        try:
            model_uri = log_model(graph, described, store, found["sha256"])
        except MbrlError as error:
            if out is None:
                raise MbrlError(f"{error} Check MLFLOW_TRACKING_URI, or write a folder with --out.") from error
            logger.warning("%s The folder is complete.", error)
    return Export(None if out is None else Path(out), found | {"model_uri": model_uri})


def _one_agent(team: Policy, agent: str) -> Policy:
    agents = team.spaces.agents
    if agent not in agents or not isinstance(team.controller, TeamController):
        remedy = f"Choose from: {', '.join(agents)}." if agents else "It is no team, so leave out --agent."
        raise MbrlError(f"{team.path or 'The policy'} has no agent '{agent}'. {remedy}")
    return Policy(team.controller.agent(agents.index(agent)), team.info)


def _shapes(ports: Any) -> dict[str, list[int | str]]:
    return {port.name: [axis.dim_value or axis.dim_param for axis in port.type.tensor_type.shape.dim] for port in ports}
