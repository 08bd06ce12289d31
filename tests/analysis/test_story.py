import pytest

from orchestrator import Sweep, grid
from orchestrator.analysis.answer import ratio
from orchestrator.analysis.story import tell
from tests.report.kit import run_data_of, study, study_outcome


def told(times, noise=1e-4, repeats=3, **question):
    """`times` has each method's time at n=1, 2, …, or the status that it ends with."""

    def outcome(config, repeat):
        value = times[config["method"]][config["n"] - 1]
        wobble = noise * ((repeat + list(times).index(config["method"])) % 3 - 1)
        return {"status": value} if isinstance(value, str) else {"ms": value * (1 + wobble)}

    configs = grid(method=list(times), n=range(1, len(times["a"]) + 1))
    story = tell(run_data_of(Sweep(lambda method, n: {}, configs, **question), outcome, repeats))
    return story.headline, {name: " ".join(lines) for name, lines in story.parts.items()}


def test_it_says_what_won_by_how_much_how_sure_and_where_it_loses():
    story = tell(run_data_of(study(), study_outcome))
    won, margin, sure, loses = (" ".join(lines) for lines in story.parts.values())
    assert (
        story.headline == "method=fast beats method=base by up to 4.00× in ms, but loses in 2 of 9 workloads"
    )
    assert "gain is method=fast at batch=8 length=512." in won
    assert "baseline does not: method=fast at batch=16 length=512" in won
    assert "ms is 1,024 against 4,097" in margin
    assert f"averages {ratio((4 * 2**6 / 2**2) ** (1 / 9))} (geometric mean): 7 faster, 2 slower" in margin
    assert "18 comparisons: 7 faster, 9 unclear, 2 slower" in sure
    assert "slower in 2 workloads, worst at batch=1" in loses


@pytest.mark.parametrize(
    ("times", "how", "headline"),
    [
        ({"a": [4], "b": [2], "c": [2]}, {}, "by 2.00× in ms, with no clear lead over method="),
        ({"a": [4], "b": [3]}, {"noise": 0.3}, "No variant is shown to beat method=a in ms"),
        ({"a": [4], "b": [1]}, {"repeats": 1}, "No variant is shown to beat method=a in ms"),
        ({"a": [4], "b": [4]}, {}, "No variant differs from method=a by more than 2% in ms"),
        ({"a": [4], "b": [8]}, {}, "method=a beats every variant that was compared with it in ms"),
        ({"a": ["oom"], "b": [8]}, {}, "method=b gives ms = 8"),
        ({"a": ["error"], "b": ["error"]}, {}, "No config gave a result"),
    ],
)
def test_the_headline_claims_only_what_is_proven(times, how, headline):
    assert headline in told(times, baseline={"method": "a"}, minimize="ms", **how)[0]


def test_a_variant_that_fails_where_the_baseline_runs_has_lost_there():
    _, parts = told({"a": [4, 4], "b": [2, "crashed"]}, baseline={"method": "a"}, minimize="ms")
    assert "No result where the baseline has one: method=b at n=2 (crashed)" in parts["Where it loses"]


def test_without_a_baseline_configs_race_each_other():
    headline, parts = told({"a": [1, 9, "oom"], "b": [2, 3, 4]}, minimize="ms")
    assert headline == "method=a n=1 has the lowest ms, 1"
    assert "method=b n=1 (2), by 2.00×" in parts["By how much"]
    assert (
        parts["Where it loses"]
        == "method=a loses to method=b at n=2 (3 against 9). It has no result at n=3 (oom)."
    )
    assert told({"a": [5], "b": [5], "c": [1]}, maximize="ms")[0].startswith(
        "No clear winner: 2 configs could have the highest"
    )


def test_without_an_objective_nothing_wins():
    headline, parts = told({"a": [1], "b": [2]})
    assert headline == "2 configs measured, none ranked"
    assert parts["What was measured"] == "ms runs from 1 (method=a) to 2 (method=b)."


def test_a_ratio_never_rounds_a_difference_away():
    assert list(map(ratio, [1.004, 1.234, 12.34, 1234, 0.0123])) == [
        "1.004×",
        "1.23×",
        "12.3×",
        "1,234×",
        "0.012×",
    ]
