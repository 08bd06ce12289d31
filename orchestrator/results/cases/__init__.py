"""Cases: the several benchmarks that one process may give. Each is judged as a config of its own.

The plan, the journal and the slots know only processes, since only a whole process can be run, excluded or
run again. `by_case` turns their state into the one that is judged. Its plan is a `CasePlan`, which answers
the same questions as any `Plan`, so the code that judges and shows results need not ask which it has.
"""

from orchestrator.results.cases.plan import CasePlan
from orchestrator.results.cases.view import CaseView, by_case, failed_processes, process_id

__all__ = ["CasePlan", "CaseView", "by_case", "failed_processes", "process_id"]
