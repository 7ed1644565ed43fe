"""Regularised least squares."""

import torch
from torch import Tensor


class Ridge:
    """Fits [..., rows, size] tensors, with a penalty relative to each feature's variance. Leading axes are members."""

    def __init__(self, features: Tensor, targets: Tensor, penalty: float = 1e-6, weights: Tensor | None = None) -> None:
        features, targets = features.double(), targets.double()
        shares = features.new_ones(1) if weights is None else (weights / weights.mean()).to(features)[:, None]
        mean = (shares * features).mean(-2, keepdim=True)
        centred = features - mean
        weighted = (shares * centred).mT
        gram = weighted @ centred
        ridge = torch.diag_embed(penalty * gram.diagonal(0, -2, -1) + 1e-9)
        self.weight = torch.linalg.solve(gram + ridge, weighted @ targets)
        self.bias = (shares * targets).mean(-2, keepdim=True) - mean @ self.weight

    def __call__(self, features: Tensor) -> Tensor:
        return (features.double() @ self.weight + self.bias).float()
