from hypothesis import given
from hypothesis import strategies as st

from mbrl.selection.halving import real_verdict, successive_halving


def test_the_budget_moves_to_the_leaders():
    quality = {"a": 1, "b": 4, "c": 2, "d": 3}
    returns = successive_halving(list(quality), 24, lambda name, numbers: [quality[name]] * len(numbers))
    assert [(name, len(own)) for name, own in returns.items()] == [("b", 9), ("d", 9), ("c", 3), ("a", 3)]


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=12, unique=True), st.integers(0, 80))
def test_shared_episodes_find_the_best_within_the_budget_however_lucky_the_starts(qualities, spare):
    budget, played = len(qualities) + spare, []

    def play(name, numbers):
        played.extend((name, number) for number in numbers)
        return [int(name) + 1000 * (-1) ** number * number for number in numbers]

    returns = successive_halving(list(map(str, qualities)), budget, play)
    assert next(iter(returns)) == str(max(qualities))
    assert len(set(played)) == len(played) <= budget
    assert all(returns.values())


def test_a_tie_goes_to_the_earlier_name():
    assert list(successive_halving(["old", "new"], 4, lambda _, numbers: [0] * len(numbers))) == ["old", "new"]


def test_the_verdict_says_how_sure_it_is():
    # Gains of 9, 10 and 11: 4.303 / √3 either way.
    assert real_verdict({"a": [9, 110, 11], "b": [0, 100, 0]}).endswith("by +10 (95% interval +7.516 to +12.48).")
    assert "too close to call" in real_verdict({"a": [5, 0], "b": [0, 4]})
    assert "may be luck" in real_verdict({"a": [5], "b": [0]})
