"""Makes an update faster from outside. Choices follow settings and hardware, never timings."""

import contextlib
import functools
import gc
import logging
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from mbrl.config.settings import Compile, Precision
from mbrl.nets.mlp import MLP
from mbrl.optim.adam import unfused_adamw
from mbrl.optim.device import device_of, threads
from mbrl.optim.work import Work, count_work, rehearsal

log = logging.getLogger(__name__)

Update = Callable[[], dict[str, Tensor]]

_ONEDNN_FLOPS = 2e6  # per layer; below this, oneDNN's set-up costs more than its kernels save
_THREAD_FLOPS = 4e6  # per layer and thread
_COMPILE_SECONDS = 120  # compiling takes about 25 s and saves about a third
_COMPILE_CALLS_ON_GPU = 100_000
_GRAPH_CALLS = 20


def accelerate(
    learner: nn.Module, update: Update, calls: int, precision: Precision = "fp32", compile: Compile = "auto"
) -> Update:
    """Wrap an update that will run about `calls` times. It is rehearsed first, which leaves no trace.

    The update must keep fixed shapes, read nothing back from the device, and change only tensors of
    `learner.state_dict()`, in place.
    """
    on_gpu = device_of(learner).type == "cuda"
    work = count_work(learner, update)
    if precision == "bf16" or (precision == "auto" and not on_gpu and _gains_from_bf16(work)):
        for net in learner.modules():
            if isinstance(net, MLP):
                net.hidden_dtype = torch.bfloat16
    repays_compiling = calls >= _COMPILE_CALLS_ON_GPU if on_gpu else calls * work.seconds >= _COMPILE_SECONDS
    compiles = compile == "on" or (compile == "auto" and repays_compiling)
    if not on_gpu:
        with threads(thread_count(work)):
            update = _compiled(learner, update) if compiles else update
        return _with_cpu_kernels(update, work)
    if calls < _GRAPH_CALLS:
        return update
    with _tensor_cores(precision != "fp32"):
        return _captured(learner, _compiled(learner, update) if compiles else update)


def thread_count(work: Work) -> int:
    return max(1, int(work.flops_per_layer / _THREAD_FLOPS))


def _gains_from_bf16(work: Work) -> bool:
    return work.flops > 200 * work.units and work.flops_per_layer > _ONEDNN_FLOPS and _has_bf16()


def _has_bf16() -> bool:
    return torch.cpu._is_avx512_bf16_supported()


@functools.cache
def _onednn_is_exact() -> bool:
    """Whether allowing bf16 math merely swaps MKL for oneDNN's float32 kernels, which are twice as fast on AMD.

    That holds on CPUs without AMX. One product shows it, since bf16 would round these entries to 1.
    """
    if not _has_bf16():
        return False
    matrix = torch.eye(64).expand(2, -1, -1) * (1 + 2**-11)
    return bool(_through_onednn(lambda: {"product": matrix @ matrix})["product"].max() == (1 + 2**-11) ** 2)


def _through_onednn(update: Update) -> dict[str, Tensor]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        return update()
    finally:
        matmul.fp32_precision = before


def _with_cpu_kernels(update: Update, work: Work) -> Update:
    # Freeing one large block raises glibc's thresholds, so it stops returning every activation's pages to the system.
    torch.empty(30 << 20, dtype=torch.uint8)
    if work.flops_per_layer > _ONEDNN_FLOPS and _onednn_is_exact():
        update = functools.partial(_through_onednn, update)
    count = thread_count(work)

    def run() -> dict[str, Tensor]:
        with threads(count):
            return update()

    return run


def _compiled(learner: nn.Module, update: Update) -> Update:
    """Record the whole update, backward passes and optimiser steps included, and compile it as one graph."""
    from torch.fx.experimental.proxy_tensor import make_fx

    log.info("Compiling the update, which takes about half a minute.")
    try:
        with rehearsal(learner):
            graph = make_fx(lambda: update(), {torch.ops.aten._fused_adamw_.tensor_lr: unfused_adamw})()
            compiled = torch.no_grad()(torch.compile(graph, fullgraph=True, dynamic=False))
            compiled()
    except Exception as error:  # most often a missing C++ compiler
        log.info("Running uncompiled instead (%s).", str(error).strip().partition("\n")[0])
        return update
    return compiled


@contextlib.contextmanager
def _tensor_cores(allowed: bool) -> Iterator[None]:
    """TF32 products, which a graph keeps once captured."""
    matmul = torch.backends.cuda.matmul
    # `allow_tf32` cannot be read once the caller has set `fp32_precision`, but setting it brings both into line.
    before, matmul.allow_tf32 = matmul.fp32_precision, allowed
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the compiler's advice to allow them
            yield
    finally:
        matmul.allow_tf32 = before == "tf32"
        matmul.fp32_precision = before


def _waits_for_device(update: Update) -> bool:
    """A solver or a user's equation may. Capturing that would fail, and leave the random generator broken."""
    before = torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        update()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode(before)
    return False


def _captured(learner: nn.Module, update: Update) -> Update:
    """Replay the update as one CUDA graph. The returned losses are overwritten by the next call."""
    gc.collect()  # an earlier call's autograd graph, if a cycle keeps it, ties the parameters to another stream
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with rehearsal(learner):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            update()  # libraries allocate their workspaces on first use, which a capture forbids
            if _waits_for_device(update):
                torch.cuda.current_stream().synchronize()
                return update
        with torch.cuda.graph(graph, stream=stream):
            losses = update()

    def replay(_owner_of_its_inputs: Update = update) -> dict[str, Tensor]:
        graph.replay()
        return losses

    return replay
