import copy
import logging
import shutil

import pytest
import torch
from torch import nn

from mbrl.nets.mlp import MLP, MLPSpec
from mbrl.nets.weights import get_weights
from mbrl.optim.accelerate import accelerate
from mbrl.optim.adam import Adam, track
from mbrl.optim.device import resolve_device, seeded
from mbrl.optim.loop import Loop
from mbrl.optim.work import count_work
from mbrl.runs.job import silent_job
from mbrl_datasets.errors import MbrlError

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


class Ridge(nn.Module):
    def __init__(self, width=8, rate=0.01, random=True):
        super().__init__()
        self.net = MLP(MLPSpec((2, width, width, 1), (2,)))
        self.optimiser = Adam(self.net.parameters(), rate, decays=True, weight_decay=0.1)
        self.register_buffer("inputs", torch.randn(256, 2))
        self.random = random

    def update(self):
        inputs = torch.randn_like(self.inputs) if self.random else self.inputs
        loss = (self.net(inputs)[..., 0] - inputs.prod(-1)).square().mean(-1)
        self.optimiser.minimise(loss)
        return {"loss": loss.detach()}


def test_adam_matches_torch():
    ours = MLP(MLPSpec((2, 4, 2)))
    theirs, inputs = copy.deepcopy(ours), torch.randn(8, 2)
    adam = Adam(ours.parameters(), 0.01, weight_decay=0.1)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1)
    for _ in range(5):
        adam.minimise(ours(inputs).square().sum())
        reference.zero_grad()
        theirs(inputs).square().sum().backward()
        reference.step()

    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_target_moves_by_tau():
    target, source = nn.Linear(1, 1), nn.Linear(1, 1)
    nn.init.constant_(target.weight, 2.0)
    nn.init.constant_(source.weight, 10.0)
    track(target, source, 0.25)

    assert target.weight.item() == 4.0


def test_work_counts_forward_and_backward_products():
    learner = Ridge()

    assert count_work(learner, learner.update).flops == 3 * 2 * 256 * 2 * (2 * 8 + 8 * 8 + 8)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compile", ["off", "on"])
def test_an_accelerated_update_learns_as_the_plain_one(device, compile, caplog):
    if compile == "on" and not shutil.which("g++"):
        pytest.skip("no C++ compiler")
    caplog.set_level(logging.INFO)
    torch.manual_seed(0)
    plain = Ridge(width=64, rate=1e-3, random=False).to(device)
    fast = copy.deepcopy(plain)
    update = accelerate(fast, fast.update, 100, "fp32", compile)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=0, atol=0)
    for _ in range(10):
        expected, found = plain.update(), update()

    assert "uncompiled" not in caplog.text
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_training_goes_on_without_a_compiler(monkeypatch, caplog):
    from torch._inductor import config

    caplog.set_level(logging.INFO)
    monkeypatch.setattr(config.cpp, "cxx", ("no-such-compiler",))
    learner = Ridge(width=5, random=False)
    update = accelerate(learner, learner.update, 100, "fp32", "on")

    assert "uncompiled" in caplog.text
    assert update()["loss"].sum() > update()["loss"].sum()


@pytest.mark.parametrize("device", DEVICES)
def test_loops_that_take_turns_end_as_unbroken_ones(device):
    def train(stops):
        with seeded(1, torch.device(device)):
            learners = [Ridge().to(device), Ridge().to(device)]
            loops = [Loop(str(index), one, one.update, 60, silent_job()) for index, one in enumerate(learners)]
            for stop in stops:
                for loop in loops:
                    loop.run(stop)
        return [{name: array.tobytes() for name, array in get_weights(one).items()} for one in learners], loops[
            1
        ].curves

    weights, curves = train([None])

    assert train([7, 33, None]) == (weights, curves)
    assert sum(curves["loss"][-1]) < sum(curves["loss"][0])


def test_divergence_names_its_cause():
    learner = Ridge(rate=1e30)
    with pytest.raises(MbrlError, match=r"diverged, with loss nan.*learning_rate"):
        Loop("test", learner, learner.update, 50, silent_job()).run()


def test_seeding_leaves_the_callers_generator_alone():
    before = torch.get_rng_state()
    with seeded(3, CPU):
        torch.rand(5)

    assert torch.equal(torch.get_rng_state(), before)


def test_an_unknown_device_lists_the_known_ones():
    with pytest.raises(MbrlError, match="auto, cpu"):
        resolve_device("cuda:99")
