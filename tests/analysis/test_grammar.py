"""The grammar of `--where` and `require`."""

import random
from dataclasses import replace

import pytest

from orchestrator import BadInput, Server, Sweep, grid, load
from orchestrator.cli.main import main
from orchestrator.model.constraint import joined, parse
from orchestrator.model.question import Question
from orchestrator.results.requirements import Requirement
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.settings import Load
from tests.analysis.test_constraints import SWEEP, impls, made
from tests.kit import job_of

ROWS = [
    {"m": "none", "n": 1, "status": "ok", "(ms) a or b": 1.0, "p(x≤5)": 0.1, "seed": 2**53, "peak gb": 1},
    {"m": "knorm", "n": 2, "status": "oom", "(ms) a or b": 2.0, "p(x≤5)": 0.9, "seed": 2**53 + 1},
    {"m": "Knorm", "n": 3, "status": "ok"},
    {"m": "f(x)", "n": None, "status": "ok"},
]


@pytest.mark.parametrize(
    ("text", "rows"),
    {
        "m=none,knorm": "01",
        "m = none, 'Knorm' and n>1": "2",
        "m!=none,knorm": "23",
        "m=none,knorm,n=2": "1",
        "m=none,knorm n=2": "1",
        "m=knorm,n≥2": "1",
        "m=knorm, n ≥ 2,": "1",
        "m=none,knorm n > 1": "1",
        "m=none,peak gb<3": "0",
        "status=ok,( n=1 or n=2)": "0",
        "status=ok,oom ( n=1 or n=3) ( m=none )": "0",
        "n=1,3": "02",
        "n=1 or n=2 and m=x": "0",
        "n=1 and m=x OR n=2": "1",
        "(n=1 or n=2) and m=knorm": "1",
        "status=ok and ((n=1) or (m=x,f(x)))": "03",
        "n>1 status=OK": "2",
        "status=OOM": "1",
        "m=Knorm": "2",
        "n≤2 and n≠1": "1",
        "n!=1": "12",
        "m==f(x)": "3",
        "(ms) a or b>1": "1",
        "n=1,(ms) a or b<2": "0",
        "p(x≤5)>0.5": "1",
        f"seed={2**53 + 1}": "1",
    }.items(),
)
def test_a_constraint_keeps_these_rows(text, rows):
    wanted = parse(text, columns=ROWS[0])
    assert "".join(str(i) for i, row in enumerate(ROWS) if not wanted.why_not(row)) == rows


@pytest.mark.parametrize(
    "text",
    ["", "n<1,2", "n=1 or", "(n=1 or n=2", "n<5 ms and m=x", "n=1 || n=2", "n=>1", "(n=)", "(" * 999 + "n=1"],
)
def test_what_cannot_be_read_is_refused(text):
    with pytest.raises(BadInput, match="cannot read the constraint"):
        parse(text)


def test_and_or_and_parentheses_mean_what_they_do_in_python():
    generator = random.Random(0)

    def expression(depth):
        if not depth or generator.random() < 0.3:
            return f"{generator.choice('abc')}{generator.choice(['<', '==', '!='])}{generator.randrange(3)}"
        text = generator.choice([" and ", " or "]).join(expression(depth - 1) for _ in range(2))
        return generator.choice([text, f"({text})", f"( {text} )"])

    for _ in range(300):
        texts, row = [expression(3), expression(2)], {name: generator.randrange(3) for name in "abc"}
        assert (not parse(joined(texts)).why_not(row)) == all(eval(text, {}, row) for text in texts), texts


def test_require_with_or_gives_the_limits_reason_and_repeated_flags_all_hold(tmp_path, capsys):
    path = made(tmp_path, replace(SWEEP, require="impl==silent or cos>=0.99*baseline"))
    assert impls(load(path).best()) == ["silent"]
    assert [row["require__failed"] for row in load(path).rows()] == [
        None,
        None,
        "cos is 0.2, which fails cos>=0.99*baseline (0.99)",
        None,
    ]
    flags = ["--where", "impl=ref or impl=good", "--where", "ms<6"]
    assert main(["show", str(path), "--format", "csv", *flags]) == 0
    assert [line.split(",")[0].strip('"') for line in capsys.readouterr().out.splitlines()] == [
        "impl",
        "good",
    ]


def test_a_partial_metric_fails_only_its_own_side_of_an_or():
    rows = [{"config__id": m, "m": m, "cos": 1.0, "cos__repeats": 2} for m in "ab"]
    requirement = Requirement(Question(require="m==a or cos>0.5"), {"m": str, "cos": float})
    passed, failed = (requirement.why_not(row, {}) for row in rows)
    assert passed is None
    assert failed.endswith("it gave cos in only 2 of its repeats")


def test_a_limit_on_one_side_of_an_or_does_not_bound_a_column():
    assert not parse("m=a and failed<5 or m=b").bounds("failed")
    assert parse("m=a and failed<5 or failed<1").bounds("failed")


def test_a_load_refuses_only_an_or_that_it_would_have_to_aim_at(tmp_path):
    text = "ttft_p95_ms<500 and (m==a or capacity_per_s>2 or tpot_p50_ms<2*baseline)"
    assert list(map(str, Limits(parse(text, may_name_baseline=True)).ceilings)) == ["ttft_p95_ms<500"]
    client = Load(concurrency=1, input_tokens=8, output_tokens=8)
    with pytest.raises(BadInput, match="ttft_p95_ms<500 under an 'or'"):
        job_of(Sweep(client, grid(), server=Server("serve {trial__port}"), require="m==a or ttft_p95_ms<500"))
