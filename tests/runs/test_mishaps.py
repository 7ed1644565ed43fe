"""Nothing is lost, and nothing stale or damaged is served."""

import base64
import functools
import http.server
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pytest
import torch

import mbrl
from helpers import refusal, run
from logs import DriftEnv
from mbrl.optim.accelerate import _tensor_cores
from mbrl.runs import store


def collect(out="data.h5", **options):
    return mbrl.collect(options.pop("env", "Pendulum-v1"), out, **{"steps": 400} | options)


def test_a_linked_output_is_replaced_and_its_target_is_not():
    collect("cache.h5")
    cached = Path("cache.h5").read_bytes()
    Path("data.h5").symlink_to("cache.h5")
    collect(steps=200, force=True)
    assert Path("cache.h5").read_bytes() == cached
    assert len(mbrl.load_dataset("data.h5")) == 200


@pytest.mark.parametrize(
    ("file", "content", "option"),
    [
        ("log.csv", "a,b\n1,2\n", {"metrics": "log.csv"}),
        ("mine.json", '{"mine": 1}', {"metrics": "mine.json"}),
        ("returns.json", "[1, 2]", {"plots": "."}),
        ("returns.png", "a photo", {"plots": "."}),
    ],
)
def test_metrics_and_plots_spare_the_user_s_files(file, content, option):
    Path(file).write_text(content)
    with pytest.raises(mbrl.MbrlError, match="never replaced"):
        collect(force=True, **option)
    assert Path(file).read_text() == content
    Path(file).unlink()
    for _ in range(2):
        collect(force=True, **option)


def test_damage_is_noticed_and_force_repairs_it():
    collect()
    with h5py.File("data.h5", "r+") as file:
        file["observations"][100:200] = 0
    for use in (collect, lambda: mbrl.load_dataset("data.h5")):
        with pytest.raises(mbrl.MbrlError, match="damaged"):
            use()
    Path("data.h5").write_bytes(Path("data.h5").read_bytes()[:9000])
    mbrl.train_offline(collect(force=True), "policy", alpha=1, updates=2)

    for folder in Path("policy"), Path("policy/candidates/td3bc-alpha-1"):
        weights = folder / "weights.safetensors"
        weights.write_bytes(weights.read_bytes()[:-64] + bytes(64))
        with pytest.raises(mbrl.MbrlError, match="damaged"):
            mbrl.load_policy(folder)


def test_force_does_not_resume_what_failed():
    class Repaired(DriftEnv):
        def step(self, action):
            reward, self.total = float(Path("reward").read_text()), getattr(self, "total", 0) + 1
            assert reward > 0 or self.total < 200
            return super().step(action)[0], reward, False, self.steps == 30, {}

    Path("reward").write_text("-1")
    with pytest.raises(mbrl.MbrlError):
        collect(env=Repaired(), force=True)
    assert list(Path("data.h5.partial").rglob("*.npz"))
    Path("reward").write_text("1")
    assert (collect(env=Repaired(), force=True).rewards == 1).all()


@pytest.mark.parametrize(
    "make",
    [lambda g: gymnasium.make("Pendulum-v1", g=g), lambda g: functools.partial(gymnasium.make, "Pendulum-v1", g=g)],
)
def test_other_arguments_make_another_job(make):
    collect(env=make(10.0))
    with pytest.raises(mbrl.MbrlError, match="different result"):
        collect(env=make(2.0))


def test_an_instance_is_run_again_since_it_may_have_been_changed():
    env = gymnasium.make("Pendulum-v1")
    first = collect(env=env)
    env.unwrapped.l = 2.0
    assert collect(env=env).content_hash != first.content_hash


@pytest.mark.parametrize(
    ("source", "command"),
    [
        (
            'gymnasium.register("Mine-v0", "gymnasium.envs.classic_control:PendulumEnv", kwargs={"g": 1})',
            "mine:Mine-v0",
        ),
        (
            "def rule(state, action, *, k=0.1):\n    return [state[..., i] + 1 * k * action[..., 0] for i in range(3)]",
            None,
        ),
    ],
)
def test_an_edited_module_makes_another_job(source, command):
    online = ["train-online", "--env", "Pendulum-v1", "--model", "priorgbm", "--set", "updates_per_step=0.1"]
    arguments = (
        ["collect", "--env", command] if command else [*online, "--set", "model_settings={equation: 'mine:rule'}"]
    )
    arguments += ["--steps", 50, "--out", "out"]
    Path("mine.py").write_text(f"import gymnasium\n{source}")
    assert run(*arguments).returncode == 0
    Path("mine.py").write_text(f"import gymnasium\n{source.replace('1', '22')}")
    assert "different result" in refusal(*arguments)


def test_calls_from_threads_and_under_other_torch_modes_follow_their_seed(dataset):
    def train(seed):
        return mbrl.train_offline(dataset, alpha=1, updates=50, seed=seed).act(np.ones(3, np.float32))

    alone = train(0)
    with ThreadPoolExecutor(2) as pool:
        assert next(pool.map(train, [0, 1])) == alone
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode():
            assert train(0) == alone
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_caller_s_tf32_setting_is_restored():
    matmul = torch.backends.cuda.matmul
    matmul.fp32_precision = "tf32"
    try:
        with _tensor_cores(allowed=False):
            assert not matmul.allow_tf32
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.allow_tf32 = False


def test_a_distrusted_model_s_verdict_goes_with_its_policies(caplog):
    model = mbrl.fit_dynamics(collect(None, steps=100), updates=20)
    mbrl.plan(model, "planner")
    mbrl.train_offline(collect(None, steps=100), "clone", dynamics=model, updates=2)
    for folder in ("planner", "clone"):
        caplog.clear()
        assert "too little data" in mbrl.load_policy(folder).summary()
        assert "too little data" in caplog.text
    mbrl.export("clone", "clone.onnx")
    assert b"too little data" in Path("clone.onnx").read_bytes()


@pytest.fixture
def serve():
    servers = []

    def start(answer):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = answer(self)
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        servers.append(server := http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def test_a_mirror_s_password_is_sent_and_never_shown(serve, dataset, monkeypatch, caplog):
    expected = f"Basic {base64.b64encode(b'ann:s3cret@').decode()}"
    place = serve(
        lambda asked: (200, dataset.read_bytes()) if asked.headers["Authorization"] == expected else (401, b"")
    )
    monkeypatch.setenv("D4RL_DATASET_DIR", str(Path.cwd()))
    monkeypatch.setenv("MBRL_D4RL_URL", f"http://ann:s3cret@{place}")
    with caplog.at_level("INFO"), pytest.raises(mbrl.MbrlError, match="401") as refused:
        mbrl.load_dataset("d4rl:hopper-medium-v2")
    assert "s3cret" not in caplog.text + str(refused.value)
    monkeypatch.setenv("MBRL_D4RL_URL", f"http://ann:s3cret%40@{place}")
    assert len(mbrl.load_dataset("d4rl:hopper-medium-v2")) == 2000


def test_a_rate_limit_is_waited_out(serve, monkeypatch):
    answers = iter([(429, b"")] * 4 + [(200, b'{"experiment": {"experiment_id": "7", "name": "mbrl"}}')])
    monkeypatch.setattr(store, "_RATE_LIMIT_WAITS", (0,) * 7)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    assert store.open_store(f"http://{serve(lambda _: next(answers))}", {})[1] == "7"


def test_a_minari_export_checks_for_room_first(dataset, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path, usage=shutil.disk_usage: usage(path)._replace(free=9999))
    with pytest.raises(mbrl.MbrlError, match="No space left"):
        mbrl.export_dataset(dataset, "set", format="minari")
    assert not list(Path().iterdir())
