"""One start of a sweep: check everything, run what is missing, write the tables."""

import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.answer import plural
from orchestrator.analysis.evidence import Evidence
from orchestrator.analysis.run import Run
from orchestrator.driver import briefing
from orchestrator.driver.consistency import Consistency
from orchestrator.driver.dispatcher import Dispatcher
from orchestrator.driver.finish import finish
from orchestrator.driver.fleet import Fleet
from orchestrator.driver.growth import Growth
from orchestrator.driver.records import Records
from orchestrator.driver.search import Search
from orchestrator.errors import BadInput, SweepStopped
from orchestrator.plan.expand import Expansion
from orchestrator.plan.model import Plan
from orchestrator.plan.needs import needs
from orchestrator.plan.options import Options
from orchestrator.plan.task import declared
from orchestrator.plan.work import Trial
from orchestrator.slot.masking import Secrets
from orchestrator.steer.planner import Planner
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.store.results import result_rows
from orchestrator.sweep import Sweep
from orchestrator.terminal.progress import Progress
from orchestrator.trial import loading


def run(sweep: Sweep, options: Options) -> Run:
    if loading.importing:
        raise BadInput(
            "importing the sweep file starts the sweep; put that under `if __name__ == '__main__':`"
        )
    folder = Folder(options.out or Path("runs", sweep._name()))
    session = Session(sweep, options, folder)
    if options.dry_run:
        return session.preview()
    with folder.locked():
        try:
            return session.run()
        except OSError as error:
            raise SweepStopped(f"{error}. Finished trials are kept, and the same command resumes") from error


class Session:
    def __init__(self, sweep: Sweep, options: Options, folder: Folder) -> None:
        self.sweep, self.options, self.folder = sweep, options, folder
        expansion = Expansion(sweep, options, sweep._name())
        earlier = folder.earlier_plan()
        self.search = Search(expansion, earlier) if options.search else None
        plan = self.search.first if self.search else expansion.plan()
        possible = replace(plan, configs=self.search.survey.configs | plan.configs) if self.search else plan
        self.needs = needs(declared(sweep.task), possible)
        self.brief = briefing.brief(sweep, possible, self.needs, options)
        self.plan = continued(plan, earlier)
        self.progress = Progress(self.plan)

    def preview(self) -> Run:
        ledger = self._open()[0].ledger
        return Run(Evidence(self.folder, self.plan, tables.build(ledger, result_rows(ledger)), None))

    def run(self) -> Run:
        if not self.sweep.callbacks:
            return self._run()
        from orchestrator.cluster import callbacks
        from orchestrator.driver import trackers

        callbacks.check(self.sweep.callbacks)
        finished = self._run()
        trackers.notify(self.sweep.callbacks, finished._evidence, self.options, self.progress.notice)
        return finished

    def _run(self) -> Run:
        records, consistency = self._open()
        collected: list[Trial] = []
        with closing(records):
            self._reopen_failures(records)
            planner = Planner(records.ledger, {key: self.needs[key].shape for key in self.plan.configs})
            declaration = declared(self.sweep.task)
            growth = Growth(
                self.search, declaration, self.brief, self.needs, records.ledger, planner, self._adopt
            )
            try:
                if planner.has_work or growth.left():
                    collected = self._execute(records, planner, consistency, growth)
            except BaseException:
                if records.changed:
                    with suppress(OSError):
                        finish(self.sweep, self.folder, records.ledger, self.progress.notice)
                raise
            if not records.changed:
                self._write_plan()
            return finish(self.sweep, self.folder, records.merged(collected), self.progress.notice)

    def _open(self) -> tuple[Records, Consistency]:
        plan, notice = self.plan, self.progress.notice
        records = Records(self.folder, plan, before_first_change=self._write_plan)
        earlier = list(records.ledger.trials.values())
        consistency = Consistency(earlier, self.options.allow_changes)
        own_interpreter = not any(runtime.python or runtime.env for runtime in self.brief.runtimes)
        if changes := consistency.check_resume(self.brief.source.digest, own_interpreter):
            notice(f"Mixing old and new trials, though this has {changes}.")
        if dropped := len({trial.key for trial in earlier} - plan.configs.keys()):
            notice(f"{dropped} earlier configs are not in this grid. Their trials stay in trials.parquet.")
        if orphans := sum(base not in plan.configs for base in plan.baselines.values()):
            notice(f"{orphans} configs will have no speedup: their baseline is not in the grid.")
        return records, consistency

    def _reopen_failures(self, records: Records) -> None:
        failures = records.failures()
        digest = self.brief.source.digest
        if self.options.retry_failed:
            records.exclude(failures, "run again with --retry-failed")
        elif stale := [trial for trial in failures if trial.columns.get("trial__code", digest) != digest]:
            self.progress.notice("The task's code has changed, so the configs that failed before run again.")
            records.exclude(stale, "run again, as the task's code had changed")
        elif failed := {trial.key for trial in failures}:
            self.progress.notice(f"{len(failed)} configs failed before; --retry-failed runs them again.")

    def _adopt(self, plan: Plan) -> None:
        self.plan = self.progress.plan = plan
        self._write_plan()

    def _write_plan(self) -> None:
        variables = [*self.brief.forwarded.items(), *(v for r in self.brief.runtimes for v in r.env)]
        command = Secrets(variables).mask(shlex.join(sys.argv))
        self.folder.write_plan(self.plan, command=command)

    def _execute(
        self, records: Records, planner: Planner, consistency: Consistency, growth: Growth
    ) -> list[Trial]:
        from orchestrator.cluster.connect import connected

        notice = self.progress.notice
        with self.progress, connected(self.options.address, self.options.verbose, notice) as joined:
            from orchestrator.cluster import inventory, tuner

            stock = inventory.Inventory(joined)
            fleet = Fleet(stock, notice)
            fleet.reserve({need.shape for need in self.needs.values()}, consistency.hardware.get("gpu"))
            self._announce(fleet)
            if not self.folder.manifest.exists():  # so that `show` works before the first trial ends
                self._write_plan()
            dispatcher = Dispatcher(
                records, planner, self.needs, self.brief, fleet, consistency, self.progress, growth
            )
            with signals_set(dispatcher.interrupted):
                collected = tuner.fit(dispatcher, self.brief, self.options.verbose)
            if dispatcher.interrupted.is_set():
                raise KeyboardInterrupt
            return collected

    def _announce(self, fleet: Fleet) -> None:
        notice = self.progress.notice
        on_cpu = any(shape.gpus and not held.gpus for shape, held in fleet.reserved.items())
        if on_cpu and self.sweep.needs_gpu and not self.options.quick:
            hint = " Run its small preset with --quick." if self.sweep.quick else ""
            hint += " `needs_gpu: false` lets it run on the CPU." if self.sweep._yaml else ""
            raise BadInput(
                f"this sweep needs a GPU, and there is none: the cluster has {fleet.capacity}.{hint}"
            )
        count = plural(self.options.search or len(self.plan.configs), "config")
        notice(f"{'Searching up to' if self.search else 'Running'} {count} on {fleet.capacity}.")
        if on_cpu:
            notice("There is no GPU, so trials run on the CPU.")
        for model in {
            held.accelerator for s, held in fleet.reserved.items() if held.accelerator != s.accelerator
        }:
            notice(f"Using only the {model} GPUs, so that models are not mixed; accelerator= picks others.")


def continued(plan: Plan, earlier: Plan | None) -> Plan:
    if not earlier:
        return plan
    if earlier.task != plan.task:
        raise BadInput(
            f"that folder holds a sweep of {earlier.task}, not of {plan.task}; choose another --out"
        )
    # Whoever comes back for more repeats has looked at the results.
    looked = earlier.rule.sequential or earlier.rule.repeats != plan.rule.repeats
    shared = not earlier.configs.keys().isdisjoint(plan.configs)
    return replace(plan, rule=replace(plan.rule, sequential=True)) if looked and shared else plan


@contextmanager
def signals_set(flag: threading.Event) -> Iterator[None]:
    """Turn Ctrl-C and SIGTERM into `flag`, so that Tune stops between steps. A second does not wait."""

    def handle(number: int, frame: object) -> None:
        if flag.is_set():
            raise KeyboardInterrupt
        flag.set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
