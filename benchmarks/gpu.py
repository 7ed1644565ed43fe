"""The paper's TD3+BC on a CUDA device: a million updates, and eight stacked seeds beside plain eager torch."""

import time

import torch
from algorithms_speed import noise_dataset
from common import WORK, print_header, print_row

import mbrl
from mbrl.config.algorithms import TRAIN_OFFLINE
from mbrl.offline.recipe import learner_spec
from mbrl.offline.trainee import Trainee
from mbrl.optim.accelerate import accelerate


def rate(data, seeds, accelerated, calls):
    config = TRAIN_OFFLINE.resolve(preset="paper", seeds=seeds, device="cuda")
    trainee = Trainee(learner_spec(config, data, {}), data, None)
    update = accelerate(trainee, trainee.update, trainee.calls, "auto") if accelerated else trainee.update
    for count in (20, calls):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(count):
            update()
    torch.cuda.synchronize()
    return calls * config.actor_delay / (time.perf_counter() - started)


if __name__ == "__main__":
    data = mbrl.load_dataset(noise_dataset(WORK / "algorithms" / "noise.h5"))
    print_header(torch.cuda.get_device_name(), "Result")
    started = time.perf_counter()
    mbrl.train_offline(data, WORK / "gpu", preset="paper", device="cuda", force=True)
    print_row("1M updates, compiling and checkpoints included", f"{time.perf_counter() - started:.0f} s")
    eager, stacked = rate(data, 1, False, 500), rate(data, 8, True, 5000)
    print_row("Plain eager torch, one seed", f"{eager:.0f} updates/s")
    print_row("8 stacked seeds", f"{stacked:.0f} updates/s each: {8 * stacked / eager:.0f}× per seed")
