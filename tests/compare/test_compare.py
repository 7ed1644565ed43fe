from dataclasses import replace
from html.parser import HTMLParser

import gymnasium
import numpy as np
import pytest

import mbrl
from helpers import refusal, run_json

ENV = "Pendulum-v1"
HOSTILE = "<img src=x onerror=alert(1)> $a_1$ {{7*7}}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def idle(observation):
    return [0.0]


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A log, its model, a barely trained clone and a good policy with its report."""
    folder = tmp_path_factory.mktemp("compare")
    dataset = folder / "log.h5"
    mbrl.collect(ENV, dataset, steps=20_000)
    mbrl.fit_dynamics(dataset, folder / "model", device="cpu")
    mbrl.train_offline(dataset, folder / "clone", algo="bc", updates=1)
    mbrl.train_offline(dataset, folder / "good", dynamics=folder / "model", alpha=10, report=folder / "good.html")
    return folder


def test_the_command_ranks_in_the_model_with_a_second_opinion_and_a_page(work):
    options = ["--dataset", "log.h5", "--dynamics", "model", "--set", "fqe_updates=600", "--report", "compare.html"]
    found = run_json("compare", "clone", "good", *options, cwd=work)

    good, clone = found["candidates"]
    assert (found["chosen"], found["baseline"], found["fqe_choice"]) == ("good", "clone", "good")
    assert (good["name"], good["chosen"], clone["chosen"]) == ("good", True, False)
    assert good["estimated_return"] > -400 > -900 > clone["estimated_return"]
    assert found["gain"]["ci95"][0] > 300
    page = Page(work / "compare.html")
    assert found["verdict"] in page.text
    assert "Simulated obs_0" in page.text
    assert "Fitted Q evaluation" in page.text


def test_the_baseline_stays_when_its_rival_is_no_better(work):
    good = mbrl.load_policy(work / "good")
    result = mbrl.compare({"rival": good, "incumbent": good}, dynamics=work / "model", baseline="incumbent")
    assert result.chosen == "incumbent"
    assert "Kept incumbent" in result.summary()


def test_real_episodes_go_to_the_shortlist_on_the_seeds_that_evaluate_uses(work):
    seeds = []

    class Counting(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed, options=options)

    policies = {"idle": idle, "clone": work / "clone", "good": work / "good"}
    env = Counting(gymnasium.make(ENV))
    result = mbrl.compare(policies, dynamics=work / "model", env=env, episodes=7, shortlist=2, seed=50)

    rows = result.metrics["candidates"]
    assert [(row["name"], row["real_episodes"]) for row in rows] == [("good", 3), ("clone", 3), ("idle", 0)]
    assert seeds == [50, 51, 52] * 2
    assert rows[0]["returns"] == pytest.approx(mbrl.evaluate(result.policy, ENV, episodes=3, seed=50).returns, abs=0.1)


def test_real_episodes_overrule_the_model(work):
    upside_down = gymnasium.wrappers.TransformReward(gymnasium.make(ENV), np.negative)
    result = mbrl.compare([work / "good", work / "clone"], dynamics=work / "model", env=upside_down, episodes=6)
    assert result.chosen == str(work / "clone")
    assert f"Before the real episodes: Chose {work / 'good'}" in result.summary()


def test_a_model_without_grounds_ranks_nothing(work):
    result = mbrl.compare([work / "good", work / "clone"], dataset=mbrl.collect(ENV, steps=60), fqe=False)
    assert result.chosen == str(work / "clone")
    assert "cannot be trusted" in result.metrics["verdict"]
    assert "score" not in result.metrics["candidates"][0]


def test_the_page_is_self_contained_repeats_and_keeps_names_as_text(work, tmp_path):
    for name in ("a.html", "b.html"):
        mbrl.compare({HOSTILE: work / "good", "idle": idle}, env=ENV, episodes=4, report=tmp_path / name)
    page = Page(tmp_path / "a.html")
    assert page.text.count(HOSTILE) >= 3  # verdict, table and legend
    assert not {"img", "script", "link"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_train_offline_reports_a_finished_run_as_it_did_at_first(work):
    again = work / "again.html"
    policy = mbrl.train_offline(work / "log.h5", work / "good", dynamics=work / "model", alpha=10, report=again)
    page = Page(again)
    assert again.read_bytes() == (work / "good.html").read_bytes()
    assert all(text in page.text for text in (policy.metrics["verdict"], "critic loss", "Simulated obs_0"))


def test_mistakes_are_refused_before_any_work(work, tmp_path):
    both, notes = [work / "clone", work / "good"], tmp_path / "notes.html"
    notes.write_text("mine")
    unrewarded = replace(mbrl.collect(ENV, steps=50), rewards=None)
    for message, policies, options in [
        ("Say what to compare", both, {}),
        ("list of 2 to", both[:1], {"env": ENV}),
        ("list of 2 to", str(both[0]), {"env": ENV}),
        ("not among the policies", both, {"env": ENV, "baseline": "other"}),
        ("does not match", both, {"env": "CartPole-v1"}),
        ("does not match", both, {"dataset": mbrl.collect("CartPole-v1", steps=50)}),
        ("has no reward", both, {"dataset": unrewarded}),
        ("Raise --episodes", [*both, idle], {"env": ENV, "episodes": 2}),
        ("never replaced", both, {"env": ENV, "report": notes}),
        ("overlaps", both, {"env": ENV, "report": work / "good/page.html"}),
    ]:
        with pytest.raises(mbrl.MbrlError, match=message):
            mbrl.compare(policies, **options)
    assert notes.read_text() == "mine"
    assert "missing" in refusal("compare", "clone", "missing", "--dynamics", "model", cwd=work)


@pytest.mark.parametrize("plant", [False, True])
def test_compare_gives_the_table_that_train_offline_did(drift, drift_model, plant):
    small = {"updates": 100, "gradient_updates": 20} if plant else {}
    trained = mbrl.train_offline(drift, dynamics=drift_model, plant=plant, **small)
    compared = mbrl.compare(trained.candidates, dataset=drift, dynamics=drift_model, plant=plant, fqe=False)

    rows = {row["name"]: row for row in compared.metrics["candidates"]}
    for row in trained.metrics["candidates"]:
        for column in ("estimated_return", "score", "outside_data", "actuator_travel", "chosen"):
            assert rows[row["name"]][column] == pytest.approx(row[column], rel=1e-4, abs=1e-6), (row["name"], column)
    assert compared.metrics["verdict"] == trained.metrics["verdict"]
