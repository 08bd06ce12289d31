"""Users' text, made fit to show. Escaping is not done here: the template and the page's script do that."""

import re

from orchestrator.analysis.changes import MetricWords
from orchestrator.analysis.words import ratio
from orchestrator.model.plan import Plan
from orchestrator.model.values import COLOURS
from orchestrator.stats.verdict import Verdict

# XML has no way to write these, so one of them would spoil an exported SVG.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def short(text: object, limit: int) -> str:
    """One line. It loses its middle, because long names tend to differ at their ends."""
    line = printable(text).replace("\n", "\\n").replace("\t", " ")
    return line if len(line) <= limit else f"{line[: limit // 2]}…{line[-(limit - limit // 2 - 1) :]}"


def verdict_word(verdict: Verdict, plan: Plan) -> str:
    """Return "slower" or "faster" only if the sweep's metric is a time or a rate."""
    objective = plan.question.objective
    return MetricWords(plan, objective).verdict(verdict) if objective else str(verdict)


def worded_below(plan: Plan) -> float:
    """Return the speedup below which a loss is called one. A loss within the tolerance can be `same`."""
    return 1 / (1 + plan.policy.tolerance)


def factor(speedup: float, plan: Plan) -> str:
    """Return a speedup to be read: "1.23×", but "5.57× slower" or "5.57× worse", and not "0.18×"."""
    is_loss = 0 < speedup < worded_below(plan)
    return f"{ratio(1 / speedup)} {verdict_word(Verdict.SLOWER, plan)}" if is_loss else ratio(speedup)


def as_on_a_terminal(output: str) -> str:
    """Without colour codes, and with only the last state of each progress bar."""
    lines = COLOURS.sub("", output).split("\n")
    return printable("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))
