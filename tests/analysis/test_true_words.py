"""Over generated runs, every name, direction and number in the answer agrees with the rows."""

import random
import re
from collections import Counter

import pytest

from orchestrator import Sweep, grid
from orchestrator.analysis.conclude import conclude
from orchestrator.analysis.describe import describe
from tests.report.kit import run_data_of

GOALS = [("ms", "minimize"), ("tokens_per_s", "maximize"), ("dollars", "minimize"), ("batch", "maximize")]
CHANGE = r"(?:is|takes|has) ([\d.,]+)([%×])(?: to ([\d.,]+)[%×])? (faster|slower|more|less|higher|lower)"


def generated(seed):
    rng = random.Random(seed)
    (metric, direction), noise = GOALS[seed % 4], rng.choice([1e-3, 1e-3, 0.03, 1.0])
    methods, sizes = "abcd"[: rng.randint(2, 4)], range(rng.choice([1, 2, 3, 6]))
    truth = {
        (m, n): rng.choice([1, 1, 1, rng.uniform(0.7, 1.4), rng.lognormvariate(0, 1.5)])
        for m in methods
        for n in sizes
    }
    fates = {key: rng.choice(["ok"] * 8 + ["oom", "unfit"]) for key in truth}

    def outcome(config, repeat):
        key = config["m"], config["n"]
        value = 50 * truth[key] * rng.lognormvariate(0, noise)
        return {"status": "oom"} if fates[key] == "oom" else {metric: value, "fit": int(fates[key] == "ok")}

    question = {direction: metric, "baseline": {"m": "a"}, "require": "fit>0"}
    run_data = run_data_of(
        Sweep(lambda m, n: {}, grid(m=list(methods), n=sizes), **question), outcome, rng.choice([1, 4, 4])
    )
    rows = {(one.config["m"], one.config["n"]): one for one in run_data.results}
    return metric, direction == "maximize", sizes, rows, describe(conclude(run_data), run_data)


def assert_shares(text, metric, shares):
    """The words' range is that of these multiples of the baseline's figure, to the digits that they have."""
    least, sign, most, word = re.search(CHANGE, text).groups()
    is_up = word in ("more", "higher") or word == ("slower" if metric == "ms" else "faster")
    assert all((share > 1) == is_up for share in shares)
    sizes = [100 * abs(share - 1) if sign == "%" else max(share, 1 / share) for share in shares]
    for said, size in ((least, min(sizes)), (most or least, max(sizes))):
        assert abs(float(said.replace(",", "")) - size) <= 0.501 * 10 ** -len(said.partition(".")[2])


@pytest.mark.parametrize("seed", range(120))
def test_the_words_agree_with_the_rows(seed):
    metric, maximize, sizes, rows, answer = generated(seed)
    text = str(answer)
    assert not re.search(r"up to|e\+|\binf\b|\bnan\b|None", text)
    assert metric in ("ms", "tokens_per_s") or not re.search("faster|slower", text)

    def share(row):
        return row.speedup.ratio if maximize else 1 / row.speedup.ratio

    fit = {key: row for key, row in rows.items() if row.status == "ok" and not row.unmet}
    gains = {
        n: [row for (_, size), row in fit.items() if size == n and row.verdict == "faster"]
        for n in sizes
        if ("a", n) in fit
    }
    leaders = {n: max(own, key=lambda row: row.speedup.ratio) for n, own in gains.items() if own}
    kept = {n for n, own in gains.items() if not own}
    variants = [row for (m, n), row in fit.items() if m != "a" and n in kept and row.speedup.ratio >= 1.2]
    ahead = {row.config["n"]: row for row in sorted(variants, key=lambda row: row.speedup.ratio)}
    if len(sizes) == 1:
        assert ("Keep m=a" in text) == bool(kept)
        for row in leaders.values():
            assert answer.headline.startswith(f"m={row.config['m']} ")
            assert_shares(answer.headline, metric, [share(row)])
    elif fit:
        header, lines = answer.tables[0]
        table = {int(line[0][2:]): dict(zip(header, line, strict=True)) for line in lines}
        assert {n for n in table if table[n].get("against the baseline") == "it is the baseline"} == kept
        for n, line in table.items():
            if n in leaders:
                assert line["use"] == f"m={leaders[n].config['m']}"
                assert_shares(
                    f"is {line['against the baseline']}".replace("is takes", "takes").replace(
                        "is has", "has"
                    ),
                    metric,
                    [share(leaders[n])],
                )
            if n in kept and (tied := re.search(r"tied with ([^;]*)", line.get("rivals", ""))):
                assert all(rows[m, n].verdict == "same" for m in re.findall(r"m=(\w)", tied[1]))
        covered = 0
        for sentence in answer.headline.split(". "):
            where, _, claim = sentence.partition(", ")
            named = [int(n) for n in re.findall(r"n=(\d)", where)]
            count = len(named) or (2 if "both" in where else int(re.search(r"\d+", where)[0]))
            covered += count
            if claim.startswith("keep m=a for now"):
                assert count == len(ahead) and set(named) <= ahead.keys()
                assert set(re.findall(r"trials m=(\w)", claim)) <= {row.config["m"] for row in ahead.values()}
                assert_shares(claim, metric, list(map(share, ahead.values())))
            elif claim.startswith("keep"):
                assert count == len(kept - ahead.keys()) and set(named) <= kept - ahead.keys()
            elif re.search(CHANGE, claim):
                name = claim[2] if claim.startswith("m=") else None
                own = {n: row for n, row in leaders.items() if name in (None, row.config["m"])}
                assert count == len(own) and set(named) <= own.keys()
                assert_shares(claim, metric, list(map(share, own.values())))
        assert covered == len(sizes)

    if tally := re.search(r"against the baseline: (.*), with", text):
        plain = tally[1].replace("better", "faster").replace("worse", "slower")
        counts = {word: int(count) for count, word in re.findall(r"(\d+) (\w+)", plain)}
        assert counts == Counter(row.verdict for row in rows.values() if row.verdict)
