"""One start of a sweep: check everything, run what is missing, write the tables."""

import shlex
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, plural
from orchestrator.driver.cluster_state import ClusterState
from orchestrator.driver.config_source import ConfigSource
from orchestrator.driver.consistency import REMEDY, Consistency
from orchestrator.driver.derive import Deriver
from orchestrator.driver.dispatcher import Dispatcher
from orchestrator.driver.finish import finish, judged
from orchestrator.driver.head_start import head_start
from orchestrator.driver.interruption import Interruption
from orchestrator.driver.job import compile_sweep, name_of, secrets_of
from orchestrator.driver.metric_check import MetricCheck
from orchestrator.driver.neighbours import Neighbours
from orchestrator.driver.resume import Resumption, continued, resumption
from orchestrator.driver.run_writer import RunWriter
from orchestrator.driver.shortened import ShortenedTrials
from orchestrator.errors import NOTHING_LOST, BadInput, SweepStopped
from orchestrator.model.bisection import STEP
from orchestrator.model.plan import Plan
from orchestrator.model.revisions import COMMIT
from orchestrator.model.trial import Trial
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.options import HOW_TRIALS_RUN, Options
from orchestrator.slot.handover import EarlyLaunchers
from orchestrator.steer.forecast import Forecast
from orchestrator.steer.planner import Planner
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.store.running import published
from orchestrator.store.schema import Start
from orchestrator.terminal.progress import Progress, outlook
from orchestrator.trial import loading


def open_session(sweep: SweepDefinition, options: Options) -> "Session":
    """Check the sweep against its options and its folder. Nothing is written or started."""
    if loading.importing:
        raise BadInput(
            "importing the sweep file starts the sweep; put that under `if __name__ == '__main__':`"
        )
    return Session(sweep, options, Folder(options.out or Path("runs", name_of(sweep, options))))


def run(sweep: SweepDefinition, options: Options) -> RunData:
    session = open_session(sweep, options)
    if options.dry_run:
        return session.preview()[0]
    with session.folder.locked(), published(session.folder, session.progress.snapshot):
        try:
            return session.run()
        except OSError as error:
            raise SweepStopped(f"{error}. {NOTHING_LOST}") from error


class Session:
    def __init__(
        self, sweep: SweepDefinition, options: Options, folder: Folder, plan: Plan | None = None
    ) -> None:
        """`plan` takes the place of the sweep's own grid."""
        self.sweep, self.options, self.folder = sweep, options, folder
        self._earlier = earlier = folder.earlier()
        self.job = job = compile_sweep(sweep, options, earlier, plan)
        self.needs, self.settings = job.needs, job.settings
        self.plan = continued(job.plan, earlier.plan if earlier else None, options)
        self.guesses = {} if job.plan.bisection else job.guessed_seconds(job.plan.configs)
        self.progress = Progress(self.plan)
        self._interruption = Interruption()

    def preview(self) -> tuple[RunData, str | None]:
        """Return the run as it stands, and what can be said of the time that the rest will take."""
        writer, _, resumed = self.open()
        state = writer.state
        for reason, trials in resumed.reruns.items():
            for trial in trials:
                state.exclude(trial, reason)
        planner = Planner(state, {key: self.needs[key].resources for key in self.plan.configs})
        keys = [spec.key for spec in planner.remaining()]
        forecast = Forecast(state, self.guesses)
        seconds, is_guess = forecast.seconds(keys), not state.history.trials
        time_left = outlook(self.plan, len(keys), seconds, forecast.is_lower_bound(keys), is_guess)
        return RunData(self.folder, *tables.judge(state)), time_left if keys else None

    def run(self) -> RunData:
        if not self.sweep.callbacks:
            return self._run()
        from orchestrator.cluster import callbacks
        from orchestrator.driver import trackers

        callbacks.check(self.sweep.callbacks)
        finished = self._run()
        trackers.notify(self.sweep.callbacks, finished, self.options, self.progress.notice)
        return finished

    def _run(self) -> RunData:
        writer, consistency, resumed = self.open()
        if self._missing_from_journal:
            kept = tables.set_aside(self.folder)
            lost = plural(self._missing_from_journal, "trial")
            self.progress.notice(
                f"The journal lacks {lost} that the tables hold. Those tables are kept in {kept}."
            )
        collected: list[Trial] = []
        with self._interruption, closing(writer):
            for reason, trials in resumed.reruns.items():
                writer.exclude(trials, reason)
            planner = Planner(writer.state, {key: self.needs[key].resources for key in self.plan.configs})
            config_source = ConfigSource(self.job, writer.state, planner, self._adopt)
            try:
                if planner.has_work or config_source.left():
                    collected = self._execute(writer, planner, consistency, config_source)
                else:
                    self.progress.notice(
                        "Nothing ran: this folder already has every trial. A new --out measures afresh."
                    )
            except BaseException:
                with self._interruption.deferred():
                    self._finish_early(writer)
                raise
            with self._interruption.deferred():
                config_source.conclude()
                if not writer.changed:
                    self._write_plan()
                ending = judged if self.options.profiled else finish  # a profile needs no report
                return ending(self.sweep, self.folder, writer.merged(collected), self.progress.notice)

    def _finish_early(self, writer: RunWriter) -> None:
        if writer.changed:
            with suppress(OSError):
                finish(self.sweep, self.folder, writer.state, self.progress.notice)

    def open(self) -> tuple[RunWriter, Consistency, Resumption]:
        """Read the folder's trials, and refuse what must not be mixed with them. Nothing is written."""
        notice, launchables = self.progress.notice, self.settings.launchables
        writer = RunWriter(self.folder, self.plan, self._write_plan, self.job.recipe)
        if self.sweep.derive:
            writer.after_trial = Deriver(self.sweep, self.folder, writer.state, notice).catch_up
        earlier = writer.state.history
        self._missing_from_journal = tables.check_journal(self.folder, earlier)
        consistency = Consistency(earlier.counted(), self.options.allow_changes)
        resumed = resumption(writer.state, self.job.recipe, self._earlier, self.options)
        is_own_interpreter = not any(
            one.python or one.env or one.needs_building
            for one in (n.environment for n in self.needs.values())
        )
        changes = resumed.changes + [consistency.changed_libraries()] * is_own_interpreter
        if changes := list(filter(None, changes)):
            message = f"changed since this folder's trials ran: {and_more(changes, 10)}"
            if not self.options.allow_changes:
                raise BadInput(f"{message}. {REMEDY}")
            notice(f"Mixing old and new trials, though this has {message}.")
        first_repeats = self.plan.first_repeats | resumed.first_repeats
        mixed = list(dict.fromkeys([*self.plan.mixed, *changes]))
        self.plan = writer.state.plan = plan = replace(self.plan, first_repeats=first_repeats, mixed=mixed)
        for warning in (text for one in launchables for text in one.source.warnings if self.options.dry_run):
            notice(f"Trials would warn: {warning}.")
        for text in resumed.notices:
            notice(text)
        if dropped := len({trial.key for trial in earlier.trials.values()} - plan.configs.keys()):
            notice(f"{dropped} earlier configs are not in this grid. Their trials stay in trials.parquet.")
        if orphans := sum(base not in plan.configs for base in plan.baselines.values()):
            notice(f"{orphans} configs will have no speedup: their baseline is not in the grid.")
        return writer, consistency, resumed

    def _adopt(self, plan: Plan) -> None:
        new = [config for key, config in plan.configs.items() if key not in self.plan.configs]
        if plan.bisection and new:
            self.progress.notice(f"Step {new[0][STEP]}: {new[-1][COMMIT]} against {new[0][COMMIT]}.")
        self.plan = self.progress.plan = plan
        self._write_plan()

    def _write_plan(self) -> None:
        file, earlier = self.sweep.origin.file, self._earlier
        options = {name: getattr(self.options, name) for name in sorted(HOW_TRIALS_RUN & self.options.given)}
        start = {"folder": self.settings.cwd, "file": file and str(file), "options": options}
        mask = secrets_of(self.settings).mask
        self.folder.write_plan(
            self.plan,
            command=mask(shlex.join(sys.argv)),
            start=Start(**mask(start)),
            recipes=(earlier.recipes if earlier else {}) | self.job.recipe.by_digest(),
            ids=earlier.ids if earlier else {},
        )

    def _execute(
        self, writer: RunWriter, planner: Planner, consistency: Consistency, config_source: ConfigSource
    ) -> list[Trial]:
        from orchestrator.cluster.connect import connected

        notice = self.progress.notice
        with ExitStack() as stack:

            def start_imports() -> None:
                launchers = stack.enter_context(closing(EarlyLaunchers()))
                self.settings = replace(self.settings, early_launchers=launchers.address)
                wanted = planner.remaining()
                blocks = len({(self.plan.workload_of(spec.key), spec.repeat) for spec in wanted})
                head_start(launchers, self.settings, self.needs, wanted, blocks)

            def save() -> None:
                shortened.withdraw()
                self._finish_early(writer)

            shortened = ShortenedTrials(writer, self._interruption)
            stack.enter_context(self.progress)
            stack.enter_context(self._interruption.watched(save))
            stack.callback(shortened.withdraw)  # for a signal that comes while Ray shuts down
            joined = stack.enter_context(
                connected(self.options.address, self.options.verbose, notice, start_imports)
            )
            from orchestrator.cluster import autoscaler, claims, inventory, tuner

            stock = inventory.Inventory(joined)
            demands = {need.resources for need in self.needs.values()}
            autoscaler.grow_for(demands, stock, notice)
            exchange = stack.enter_context(closing(claims.SharedClaims())).exchange
            cluster = ClusterState(stock, notice, self._max_parallel(), not joined, exchange)
            cluster.reserve(demands, consistency.hardware.get("gpu"))
            self._announce(cluster)
            if not self.folder.manifest.exists():  # so that `show` works before the first trial ends
                self._write_plan()
            dispatcher = Dispatcher(
                writer,
                planner,
                self.job,
                cluster,
                consistency,
                self.progress,
                config_source,
                Forecast(writer.state, self.guesses),
                MetricCheck(writer.state, lambda: judged(self.sweep, self.folder, writer.state, notice)),
                Neighbours(cluster, notice),
                self._interruption,
                shortened,
            )
            with self._interruption.deferred():  # so that Tune stops between two steps
                return tuner.fit(dispatcher, self.settings, joined, self.options.verbose)

    def _max_parallel(self) -> int | None:
        if shared := self.job.subject.shared_file:  # a trial could read another's
            self.progress.notice(f"Trials run one at a time: {shared} is not under {{trial__dir}}.")
            return 1
        return self.options.max_parallel

    def _announce(self, cluster: ClusterState) -> None:
        notice = self.progress.notice
        on_cpu = any(resources.gpus and not held.gpus for resources, held in cluster.reserved.items())
        if on_cpu and self.sweep.needs_gpu and not self.options.quick:
            hint = " Run its small preset with --quick." if self.sweep.quick else ""
            hint += " `needs_gpu: false` lets it run on the CPU." if self.sweep.origin.yaml_file else ""
            raise BadInput(
                f"this sweep needs a GPU, and there is none: the cluster has {cluster.capacity}.{hint}"
            )
        count = plural(self.options.search or len(self.plan.configs), "config")
        doing = f"{'Searching up to' if self.options.search else 'Running'} {count}"
        if bisection := self.plan.bisection:
            doing = f"Bisecting {bisection.good}..{bisection.bad}"
        notice(f"{doing} on {cluster.capacity}.")
        tested = self.settings.launchables[-1]
        if fixed := tested.shipment and list(
            dict.fromkeys([*tested.shipment.fixed_paths, *tested.source.beside])
        ):
            notice(f"Every revision runs with the working tree's {and_more(fixed)}.")
        if on_cpu:
            notice("There is no GPU, so trials run on the CPU.")
        for model in {
            held.accelerator for s, held in cluster.reserved.items() if held.accelerator != s.accelerator
        }:
            notice(f"Using only the {model} GPUs, so that models are not mixed; accelerator= picks others.")
