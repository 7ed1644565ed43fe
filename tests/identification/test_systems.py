"""The equations of identified systems, against exact values."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from dynamics.systems import controlled, lag, steps_of
from mbrl.identification import blocks
from mbrl.identification.curves import curvier
from mbrl.identification.dead_times import with_dead_times
from mbrl.identification.least_squares import Fit
from mbrl.identification.records import Records
from mbrl.identification.system import ONE, System, of

HEAD, DRIVE, TAP = of("state", 0, -2, 0), of("drive", 0, 0), of("tap", 0, 0)
CHANGE = HEAD.as_role("change")


def records_of(outputs, inputs, runs=1):
    every = np.ones(len(outputs), bool)
    stops = np.linspace(0, len(outputs), runs + 1).astype(int)[1:]
    return Records(outputs[:, None], inputs[:, None], every, ~every, stops, 1, 20)


def first_order(records, pole, gain):
    weights = {(CHANGE, HEAD): pole - 1, (CHANGE, DRIVE): gain * (1 - pole)}
    return blocks.simulator(blocks.first_order(records, [0])) | System(free=weights)


def test_a_simulator_is_its_difference_equation():
    inputs = np.r_[0, np.random.default_rng(0).normal(size=99)]
    records = records_of(lfilter([0, 0, 0, 0, 0.4], [1, -0.8], inputs), inputs)
    assert Fit(blocks.delayed(first_order(records, 0.8, 2), TAP, 3), records).errors == pytest.approx(0, abs=1e-12)


@settings(max_examples=5, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), simulates=st.booleans(), span=st.sampled_from([0, 3]))
def test_slopes_are_those_of_the_errors(seed, simulates, span):
    random = np.random.default_rng(seed)
    inputs = steps_of(300, 5, seed)
    records = records_of(np.tanh(3 * lag(inputs, 0.7)) + 0.01 * random.normal(size=300), inputs, runs=2)
    records, system = dataclasses.replace(records, span=span), blocks.first_order(records, [0])
    system = blocks.deepened(blocks.simulator(system) if simulates else blocks.with_noise(system, records), HEAD, 0.5)
    fit = Fit(system, records).improved(3)
    fit = Fit(list(curvier(fit, random))[-1], records).improved(2)
    values, direction = fit.program.values, 1e-7 * random.normal(size=len(fit.program.values))
    local = fit._linearised(values, fit.errors)
    moved = local.scaled(fit._errors(values - direction) - fit._errors(values + direction)) / 2
    np.testing.assert_allclose(local.forwards(direction), moved, atol=1e-4 * np.abs(moved).max())


@pytest.mark.parametrize(
    "change",
    [
        lambda system, _: blocks.deepened(system, HEAD, 0.8),
        lambda system, _: blocks.lengthened(system, HEAD, DRIVE),
        lambda system, _: blocks.separated(system, [0]),
        blocks.with_noise,
    ],
)
def test_growth_starts_from_the_same_model(change):
    records = records_of(*np.random.default_rng(0).normal(size=(2, 200)))
    system = first_order(records, 0.9, 1.5) | System(free={(CHANGE, ONE): 0.1})
    assert Fit(change(system, records), records).errors == pytest.approx(Fit(system, records).errors)


def test_least_squares_finds_the_weights_and_the_dead_time():
    inputs = np.r_[0, steps_of(1999, 4, 0)]
    records = records_of(3 * lag(inputs, 0.95, delay=11), inputs)
    system = with_dead_times(Fit(first_order(records, 0.5, 1), records).improved(), anywhere=True).improved().system
    assert system.taps[TAP].key == (0, 11)
    assert [system.free[CHANGE, HEAD], system.free[CHANGE, DRIVE]] == pytest.approx([-0.05, 0.15], rel=1e-5)


def test_a_predictor_that_is_just_unstable_does_not_forget_its_start():
    records = records_of(*np.random.default_rng(0).normal(size=(2, 2000)))
    for correction, forgets in ((0.001, True), (-0.001, False)):
        fit = Fit(blocks.first_order(records, [0]) | System(free={(CHANGE, of("residual", 0)): correction}), records)
        assert fit.forgets(fit.program.values, fit.errors) == forgets


def test_feedback_is_told_from_an_open_loop():
    readings, actions = controlled(3000, 0.1, steps_of(3000, 200, 0))
    assert records_of(readings, actions).has_feedback
    inputs = steps_of(3000, 20, 0)
    assert not records_of(lag(inputs, 0.9) + 0.1 * np.random.default_rng(0).normal(size=3000), inputs).has_feedback
