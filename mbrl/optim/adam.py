"""Gradient steps and target tracking."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn


class Adam(nn.Module):
    """Torch's fused AdamW kernel, without `torch.optim`, whose first use costs a second of imports.

    The state is buffers, so it follows its learner to a device, into a checkpoint and through a CUDA graph.
    """

    learning_rate: Tensor
    steps: Tensor

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        *,
        decays: bool = False,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        """With `decays`, the update loop takes the rate to zero along a cosine."""
        super().__init__()
        self.trained = list(parameters)
        self.peak_rate, self.decays, self.weight_decay, self.betas = learning_rate, decays, weight_decay, betas
        self.register_buffer("learning_rate", torch.tensor(learning_rate))
        self.register_buffer("steps", torch.zeros(()))
        for index, parameter in enumerate(self.trained):
            self.register_buffer(f"mean{index}", torch.zeros_like(parameter))
            self.register_buffer(f"variance{index}", torch.zeros_like(parameter))

    def minimise(self, loss: Tensor, max_norm: float | None = None) -> None:
        """One step on the sum of the members' losses. Only this optimiser's parameters get gradients."""
        gradients = [gradient.contiguous() for gradient in torch.autograd.grad(loss.sum(), self.trained)]
        if max_norm is not None:
            # Per member, so that one member's spike does not slow the others. Needs one leading member axis.
            norms = torch.stack([gradient.square().flatten(1).sum(1) for gradient in gradients]).sum(0).sqrt()
            shrink = (max_norm / norms).clamp(max=1)
            gradients = [gradient * shrink.view(-1, *[1] * (gradient.ndim - 1)) for gradient in gradients]
        _, steps, *moments = cast(Iterable[Tensor], self._buffers.values())  # buffers() takes as long as the step
        with torch.no_grad():
            steps += 1
            torch._fused_adamw_(
                self.trained,
                gradients,
                moments[::2],
                moments[1::2],
                [],
                [steps] * len(gradients),
                lr=self.learning_rate,
                beta1=self.betas[0],
                beta2=self.betas[1],
                weight_decay=self.weight_decay,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )


def unfused_adamw(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    variances: list[Tensor],
    _maxima: list[Tensor],
    steps: list[Tensor],
    *,
    lr: Tensor,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    **_flags: bool,
) -> None:
    """The fused kernel spelled out for the compiler, which has no rule for it."""
    rate, correction = lr / (1 - beta1 ** steps[0]), (1 - beta2 ** steps[0]).rsqrt()
    for parameter, gradient, mean, variance in zip(parameters, gradients, means, variances, strict=True):
        mean.lerp_(gradient, 1 - beta1)
        variance.lerp_(gradient.square(), 1 - beta2)
        parameter.mul_(1 - lr * weight_decay).sub_(rate * mean / (variance.sqrt() * correction + eps))


def track(target: nn.Module, source: nn.Module, tau: float) -> None:
    """θ⁻ ← τθ + (1 − τ)θ⁻."""
    with torch.no_grad():
        torch._foreach_lerp_(list(target.parameters()), list(source.parameters()), tau)
