"""What a sweep's `require` asks of a load, and of each of its requests."""

from collections.abc import Mapping

from orchestrator.errors import BadInput
from orchestrator.model.constraint import OPERATORS, Clause, Constraint, Either
from orchestrator.model.serving import CAPACITY, METRICS, PERCENTILE_METRICS
from orchestrator.subjects.served.load.request import Request
from orchestrator.subjects.served.load.settings import Load


def is_about_load(clause: Clause) -> bool:
    return clause.column in METRICS and clause.column != CAPACITY


def refuse_choices(require: Constraint) -> None:
    """Raise `BadInput` if a limit on a load is under an `or`, where it need not hold."""
    for choice in (term for term in require.terms if isinstance(term, Either)):
        for clause in filter(is_about_load, choice.clauses):
            if clause.factor is None:
                raise BadInput(
                    f"require has {clause} under an 'or', and a load's goodput and search can aim only at "
                    "limits that always hold: join it with 'and', as in "
                    f"'{clause} and (A or B)', or ask for the choice with --where"
                )


def refuse_hopeless_search(load: Load, require: Constraint) -> None:
    """Raise `BadInput` if a filled load would search for a rate at which a TPOT that it lacks is low."""
    if not load.is_search or load.output_tokens != 1 or load.file:
        return
    for clause in Limits(require).ceilings:
        if clause.column.startswith(("tpot_", "itl_")):
            raise BadInput(
                f"answers of one token have no TPOT, so a search would find no rate with {clause}: "
                "ask for longer answers, or take that limit out of require"
            )


class Limits:
    """The clauses about a load's metrics. One that names the baseline can be judged only on the results."""

    def __init__(self, require: Constraint | None) -> None:
        require = require or Constraint(())
        refuse_choices(require)
        about_loads = list(filter(is_about_load, require.clauses))
        self.relative = [clause for clause in about_loads if clause.factor is not None]
        self.absolute = [clause for clause in about_loads if clause.factor is None]
        # A lower rate can help to meet a ceiling, and never to reach a floor such as requests_per_s>5.
        self.ceilings = [clause for clause in self.absolute if clause.sign in ("<", "<=")]
        self.on_requests = [clause for clause in self.ceilings if clause.column in PERCENTILE_METRICS]

    def why_not(self, metrics: Mapping[str, float | None], ceilings_only: bool = False) -> str | None:
        """Return why a load with these metrics fails, or None if it passes."""
        return Constraint(tuple(self.ceilings if ceilings_only else self.absolute)).why_not(metrics)

    def broken_by(self, request: Request) -> list[Clause]:
        """Return the clauses that a request breaks, if each limit on a percentile is one on every request."""
        broken = []
        for clause in self.on_requests:
            value = request.milliseconds(*PERCENTILE_METRICS[clause.column])
            if value is not None and not OPERATORS[clause.sign](value, clause.limit(float, {})):
                broken.append(clause)
        return broken
