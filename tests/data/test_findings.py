import html.parser

import numpy as np
import pytest

import mbrl


@pytest.fixture
def arrays(simulate):
    arrays = simulate([100] * 10, size=4)
    return {name: arrays[name] for name in ("observations", "actions", "rewards")} | {"timeouts": arrays["terminals"]}


def found(arrays, **settings):
    return {finding.kind: finding for finding in mbrl.inspect_dataset(arrays, **settings).findings}


def test_clean_data_has_no_findings_and_true_statistics(arrays):
    metrics = mbrl.inspect_dataset(arrays).metrics

    column = arrays["observations"][:, 2]
    assert metrics["findings"] == []
    assert list(metrics["columns"][2].values())[2:] == pytest.approx(
        [column.min(), column.max(), column.mean(), column.std()]
    )


def test_findings_name_their_rows_and_columns(arrays):
    observations, actions = arrays["observations"], arrays["actions"]
    observations[17, 0] = np.nan
    observations[:, 3] = 7
    observations[250:300, :2] += 9
    observations[520], actions[520] = observations[519], actions[519]
    actions[33, 0] = 1.5
    actions[:400, 1] = 1
    arrays["rewards"][:] = 0

    findings = found(arrays, action_bounds=(-1, 1), ends="flags")

    assert {kind: (finding.columns, finding.rows[:1]) for kind, finding in findings.items()} == {
        "non_finite": (["obs_0"], [17]),
        "constant_column": (["obs_3"], []),
        "jump": ([], [249]),
        "action_out_of_bounds": (["action_0"], [33]),
        "action_saturated": (["action_1"], [0]),
        "zero_rewards": (["reward"], []),
        "repeated_observation": ([], [520]),
        "repeated_rows": ([], [520]),
    }


@pytest.mark.parametrize("derive", [lambda a, b: 1.8 * a + 32 - b, lambda a, b: a * b])
def test_derived_columns(arrays, derive):
    observations = arrays["observations"]
    observations[:, 3] = derive(observations[:, 0], observations[:, 2])

    assert found(arrays)["derived_column"].columns == ["obs_3", "obs_0", "obs_2"]


@pytest.mark.parametrize(
    "controller", [lambda states: states @ [1, -2, 0, 0], lambda states: np.tanh(states[:, 0] / 2)]
)
def test_actions_that_the_state_determines(controller):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(2000, 4))

    assert "determined_actions" in found({"obs": states, "act": controller(states)})
    assert "determined_actions" not in found({"obs": states, "act": controller(states) + rng.normal(size=2000)})


def test_the_report_is_self_contained_and_names_stay_text(tmp_path):
    name = "<script>alert(1)</script>$\\x$"
    rows = "\n".join(f"{np.sin(row)},{row % 7}" for row in range(60))
    (tmp_path / "<b>.csv").write_text(f"{name},<img src=x>\n{rows}")
    tags, text = [], []

    class Page(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert all(value.startswith("#") for key, value in attributes if key.endswith(("href", "src")))

        def handle_data(self, data):
            text.append(data)

    mbrl.inspect_dataset(tmp_path / "<b>.csv", tmp_path / "report.html", observation=0, action=1)
    Page().feed((tmp_path / "report.html").read_text())

    assert (tags.count("svg"), {"script", "img", "b", "link"} & set(tags)) == (2, set())
    assert name in text
