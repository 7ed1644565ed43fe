"""A policy as one ONNX graph: raw observations in, actions in the plant's units out."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from mbrl.nets.controller import ActorController, Controller
from mbrl.policies.policy import Policy, call
from mbrl.runs.files import to_json
from mbrl.version import __version__
from mbrl_datasets.errors import MbrlError, import_extra
from mbrl_datasets.metadata import Spaces
from mbrl_datasets.spaces import as_images

_PRODUCER = "mbrl"
_OPSET = 18
_CHECKED_ROWS, _CHECKED_STEPS = 64, 8
_LARGEST_ERROR = 1e-3  # of an action's half range; rounding alone gives about 1e-6


def observation_ports(rows: NDArray[Any], spaces: Spaces) -> dict[str, NDArray[Any]]:
    """Flat rows as the graph takes them: images as uint8 in their own shapes, and a team's on an agent axis."""
    if spaces.is_pixels:
        return {key or "observation": image for key, image in as_images(rows.astype(np.uint8), spaces).items()}
    return {"observation": rows.reshape(len(rows), len(spaces.agents), -1) if spaces.agents else rows}


class _Graph(nn.Module):
    """The controller with the inputs that it really has, and the outputs that `act` gives."""

    def __init__(self, controller: Controller) -> None:
        super().__init__()
        self.controller, spaces = controller, controller.spaces
        self.examples = observation_ports(np.zeros((2, spaces.observation_size), np.float32), spaces)
        self._observed, self.outputs = len(self.examples), ["action"]
        if controller.state_size:
            widths = {"previous_action": spaces.action_size, "state": controller.state_size}
            self.examples |= {name: np.zeros((2, width), np.float32) for name, width in widths.items()}
            self.outputs.append("next_state")

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        spaces, observed, memory = self.controller.spaces, inputs[: self._observed], inputs[self._observed :]
        row = torch.cat([part.flatten(1).float() for part in observed], 1)
        action, state = self.controller(row, *(memory or (row, row)))
        if spaces.agents:
            action = action.unflatten(1, (len(spaces.agents), -1))
        if spaces.discrete_actions:
            action = action[:, 0] + spaces.discrete_start
        elif not spaces.is_pixels:
            # A runtime's ReLU and clipping can turn a failed sensor into a plausible action.
            action = torch.where(observed[0].abs().sum(-1, keepdim=True) < torch.inf, action, torch.nan)
        return (action, state) if memory else (action,)


def to_onnx(policy: Policy) -> Any:
    """An `onnx.ModelProto` whose bytes depend on the policy alone."""
    if policy.controller.kind == "planner":
        raise MbrlError(
            f"{policy.path or 'This policy'} is a {policy.controller.kind}: it optimises at every step, which an "
            "exported graph cannot do. Run it with mbrl.load_policy, or export a policy from `mbrl train-offline`."
        )
    onnx, _ = import_extra("onnx", "onnx"), import_extra("onnxscript", "onnx")
    graph, batch = _Graph(policy.deployed).eval(), {0: torch.export.Dim("batch")}
    example = tuple(torch.from_numpy(part.copy()) for part in graph.examples.values())
    with _quiet():
        program = torch.onnx.export(
            graph,
            example,
            input_names=list(graph.examples),
            output_names=graph.outputs,
            dynamic_shapes=((batch,) * len(example),),
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes source files and stack traces all over the graph.
    parts = model.graph
    for part in (parts, *parts.node, *parts.input, *parts.output, *parts.value_info, *parts.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    model.producer_name, model.producer_version = _PRODUCER, __version__
    onnx.helper.set_model_props(model, {name: to_json(value).decode() for name, value in describe(policy).items()})
    return model


def describe(policy: Policy) -> dict[str, Any]:
    """What whoever deploys the graph must know."""
    names = ("observation_names", "action_names", "action_low", "action_high")
    described: dict[str, Any] = {name: list(getattr(policy.spaces, name)) for name in names}
    if policy.spaces.agents:
        described["agents"] = list(policy.spaces.agents)
    if policy.info.caution:
        described["caution"] = policy.info.caution
    return described | {"algo": policy.info.algo, "step_seconds": policy.info.step_seconds}


def is_our_onnx(path: Path) -> bool:
    """The producer's name is the second field of the file."""
    with path.open("rb") as file:
        return file.read(64)[2:].startswith(b"\x12%c%s" % (len(_PRODUCER), _PRODUCER.encode()))


def largest_error(model: Any, policy: Policy) -> float:
    """Run the graph in onnxruntime beside the policy, and refuse it if they differ.

    The result is in half action ranges, or for discrete actions the share that differ.
    """
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime, spaces = import_extra("onnxruntime", "onnx"), policy.spaces
    session = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    radius = np.subtract(spaces.action_high, spaces.action_low) / 2
    action, state = np.zeros((_CHECKED_ROWS, spaces.action_size), np.float32), policy.initial_state(_CHECKED_ROWS)
    errors = []
    for observation in _typical_observations(policy):
        given = observation_ports(observation, spaces) | {"previous_action": action.astype(np.float32), "state": state}
        exported = session.run(["action"], {port.name: given[port.name] for port in session.get_inputs()})[0]
        action, state = call(policy.deployed, observation, action, state)
        if spaces.discrete_actions:
            errors.append(np.mean(exported != action[:, 0] + spaces.discrete_start))
        else:
            # A narrow range far from zero holds few float32 values, so one step between them does not count.
            difference = np.maximum(np.abs(exported.reshape(action.shape) - action) - np.spacing(np.abs(action)), 0)
            errors.append(np.max(difference / np.where(radius > 0, radius, 1)))
    error = float(np.mean(errors) if spaces.discrete_actions else np.max(errors))
    if not error <= (0.01 if spaces.discrete_actions else _LARGEST_ERROR):
        raise MbrlError(
            f"The exported graph differs from {policy.path or 'the policy'} by {error:.3g}, so nothing was written. "
            "Upgrade onnx, onnxscript and onnxruntime, or train the policy again."
        )
    return error


def _typical_observations(policy: Policy) -> NDArray[Any]:
    shape = (_CHECKED_STEPS, _CHECKED_ROWS, policy.spaces.observation_size)
    if policy.spaces.is_pixels:
        return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    standard, controller = torch.randn(shape, generator=torch.Generator().manual_seed(0)), policy.controller
    if isinstance(controller, ActorController):
        standard = controller.features.observation_scale.restore(standard)
    return standard.numpy()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about packages and features that policies do not use."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
