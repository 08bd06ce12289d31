"""One start of a sweep: check everything, run what is missing, write the tables."""

import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from secrets import token_hex

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, plural
from orchestrator.cluster.quick_imports import import_tune, uncollected
from orchestrator.driver.cluster_state import ClusterState
from orchestrator.driver.derive import Deriver
from orchestrator.driver.dispatcher import Dispatcher
from orchestrator.driver.finish import finish, judged
from orchestrator.driver.guards import GUARDS
from orchestrator.driver.head_start import head_start
from orchestrator.driver.interruption import Interruption
from orchestrator.driver.job import compile_sweep, name_of
from orchestrator.driver.resume import Resumption, continued, resumption
from orchestrator.driver.run_writer import RunWriter
from orchestrator.errors import INTERRUPTED, NOTHING_LOST, BadInput, SweepStopped
from orchestrator.model.config import grouped
from orchestrator.model.plan import Plan
from orchestrator.model.trial import Trial, TrialSpec
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.options import HOW_TRIALS_RUN, Options
from orchestrator.slot import warm_ups
from orchestrator.slot.handover import EarlyLaunchers
from orchestrator.steer.forecast import Forecast
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.store.running import published
from orchestrator.store.schema import Start
from orchestrator.terminal.progress import Progress, outlook
from orchestrator.trial import loading

AB_PRECISION = 0.1  # its question is which is faster, and repeats go on until that has a verdict


def open_session(sweep: SweepDefinition, options: Options) -> "Session":
    """Check the sweep against its options and its folder. Nothing is written or started."""
    if loading.importing:
        raise BadInput(
            "importing the sweep file starts the sweep; put that under `if __name__ == '__main__':`"
        )
    if sweep.origin.is_one_off:
        folder = Folder(options.out or Path("runs", f"ab-{time.strftime('%Y%m%d-%H%M%S')}-{token_hex(2)}"))
        if folder.manifest.exists():
            raise BadInput(f"{folder.path} holds a run, and ab measures afresh; choose another --out")
        if "precision" not in options.given:
            options = replace(options, precision=AB_PRECISION)
    else:
        folder = Folder(options.out or Path("runs", name_of(sweep, options)))
    if "runtime_resources" in Path.cwd().parts and folder.path.is_relative_to(Path.cwd()):
        folder = Folder(Path.home() / folder.path.relative_to(Path.cwd()))  # Ray deletes a job's own folder
    return Session(sweep, options, folder)


def run(sweep: SweepDefinition, options: Options) -> RunData:
    session = open_session(sweep, options)
    if options.dry_run:
        return session.preview()[0]
    folder = session.folder
    ending = without_resuming(folder) if sweep.origin.is_one_off else nullcontext()
    with ending, folder.locked(), published(folder, session.progress.snapshot):
        try:
            if not sweep.callbacks:
                return session.run()
            from orchestrator.cluster import callbacks
            from orchestrator.driver import trackers

            callbacks.check(sweep.callbacks)
            finished = session.run()
            trackers.notify(sweep.callbacks, finished, options, session.progress.notice)
            return finished
        except OSError as error:
            raise SweepStopped(f"{error}. {NOTHING_LOST}") from error


@contextmanager
def without_resuming(folder: Folder) -> Iterator[None]:
    """Keep an early end from promising that the same command resumes."""
    kept = f"Finished trials are kept in {folder.path}"
    try:
        yield
    except (KeyboardInterrupt, SweepStopped) as error:
        error.args = ((str(error) or INTERRUPTED).replace(NOTHING_LOST, kept),)
        raise


class Session:
    def __init__(
        self, sweep: SweepDefinition, options: Options, folder: Folder, plan: Plan | None = None
    ) -> None:
        """`plan` takes the place of the sweep's own grid."""
        self.sweep, self.options, self.folder = sweep, options, folder
        self._began = time.monotonic() - options.spent_s
        self._earlier = earlier = folder.earlier()
        self.job = compile_sweep(sweep, options, earlier, plan)
        self.plan = continued(self.job.plan, earlier.plan if earlier else None, options)
        self.progress = Progress(self.plan)
        self._interruption = Interruption()

    def _notice(self, text: str) -> None:
        self.progress.notice(self.job.secrets.known.mask_output(text))

    def open(self) -> tuple[RunWriter, Resumption]:
        """Read the folder's trials, and refuse what must not be mixed with them. Nothing is written."""
        writer = RunWriter(self.folder, self.plan, self._write_plan, self.job.recipe, self._began)
        if self.sweep.derive:
            writer.after_trial = Deriver(self.sweep, self.folder, writer.state, self._notice).catch_up
        self._missing_from_journal = tables.check_journal(self.folder, writer.state.history)
        resumed = resumption(writer.state, self.job, self._earlier)
        first_repeats = self.plan.first_repeats | resumed.first_repeats
        mixed = list(dict.fromkeys([*self.plan.mixed, *resumed.changes]))
        writer.state.plan = plan = replace(self.plan, first_repeats=first_repeats, mixed=mixed)
        for text in resumed.notices:
            self._notice(text)
        if orphans := sum(base not in plan.configs for base in plan.baselines.values()):
            self._notice(f"No speedup for {plural(orphans, 'config')}, whose baseline is not in the grid.")
        self.job.strategy.start(writer.state, self._notice)
        return writer, resumed

    def preview(self) -> tuple[RunData, list[str]]:
        """Return the run as it stands, and what can be said of the rest."""
        writer, resumed = self.open()
        state = writer.state
        for warning in (text for one in self.job.settings.launchables for text in one.source.warnings):
            self._notice(f"Trials would warn: {warning}.")
        for reason, trials in resumed.reruns.items():
            for trial in trials:
                state.exclude(trial, reason)
        specs = self.job.planner(state).remaining()
        keys = [spec.key for spec in specs]
        forecast = Forecast(state, self.job.guesses)
        seconds, is_guess = forecast.seconds(keys), not state.history.trials
        time_left = outlook(self.plan, len(keys), seconds, forecast.is_lower_bound(keys), is_guess)
        notes = [self._server_starts(specs), time_left if keys else None, self.job.strategy.dry_run_note]
        return RunData(self.folder, *tables.judge(state)), list(filter(None, notes))

    def _server_starts(self, specs: list[TrialSpec]) -> str | None:
        plan, setup = self.plan, self.job.subject.setup
        if not setup or not specs:
            return None
        servers = grouped(specs, lambda spec: (plan.setup_of(spec.key), spec.repeat)).values()
        seeds = ([plan.seed_of(spec.key, spec.repeat) for spec in loads] for loads in servers)
        starts = sum(setup.control.starts(own, self.options.cold) for own in seeds)
        if not starts:
            return None
        text = f"{plural(starts, 'server start')} for {plural(len(specs), 'load')}"
        if starts > len(servers) and not self.options.cold:
            return f"{text}, so that none finds its prompts cached. With a `reset` it is {len(servers)}."
        return f"{text}."

    def run(self) -> RunData:
        writer, resumed = self.open()
        if self._missing_from_journal:
            kept, lost = tables.set_aside(self.folder), plural(self._missing_from_journal, "trial")
            self._notice(f"The journal lacks {lost} that the tables hold. Those tables are kept in {kept}.")
        with self._interruption, closing(writer):
            for reason, trials in resumed.reruns.items():
                writer.exclude(trials, reason)
            try:
                collected = self._run_missing(writer)
            except BaseException:
                with self._interruption.deferred():
                    self._finish_early(writer)
                raise
            with self._interruption.deferred():
                writer.adopt(self.job.strategy.concluded())
                ending = judged if self.options.profiled else finish  # a profile needs no report
                return ending(self.sweep, self.folder, writer.merged(collected), self._notice)

    def _run_missing(self, writer: RunWriter) -> list[Trial]:
        """Connect to Ray, and run blocks until the strategy wants no more. Return Tune's trials."""
        state, options, notice = writer.state, self.options, self._notice
        wanted = self.job.planner(state).remaining()
        if not wanted and not self.job.strategy.configs_left():
            notice("Nothing ran: this folder already has every trial. A new --out measures afresh.")
            return []
        from orchestrator.cluster.connect import connected

        last_poll = ExitStack()
        with ExitStack() as stack:

            def start_imports() -> int:
                launchers = stack.enter_context(closing(EarlyLaunchers()))
                self.job.settings = replace(self.job.settings, early_launchers=launchers.address)
                return head_start(launchers, self.job, wanted, options.max_parallel)

            def save() -> None:
                last_poll.close()
                self._finish_early(writer)

            stack.callback(warm_ups.forget, self.job.settings.start_id)
            stack.enter_context(self.progress)
            stack.enter_context(self._interruption.watched(save))
            stack.enter_context(last_poll)  # for a signal that comes while Ray shuts down
            with uncollected():
                ray = connected(options.address, options.verbose, notice, start_imports)
                joined = stack.enter_context(ray)
                import_tune()
                from orchestrator.cluster import tuner

            cluster = self._cluster(stack, joined, state.history.counted())
            self._announce(cluster)
            if not self.folder.manifest.exists():  # so that `show` works before the first trial ends
                self._write_plan(state.plan)
            results_so_far = partial(judged, self.sweep, self.folder, state, notice)
            guards = [guard(state, cluster, options, self._interruption, results_so_far) for guard in GUARDS]
            dispatcher = Dispatcher(self.job, writer, cluster, self.progress, guards)
            last_poll.callback(dispatcher.must_stop)
            with self._interruption.deferred():  # so that Tune stops between two steps
                return tuner.fit(dispatcher, self.job.settings, joined, options.verbose)

    def _finish_early(self, writer: RunWriter) -> None:
        if writer.changed:
            with suppress(OSError):
                finish(self.sweep, self.folder, writer.state, self._notice)

    def _write_plan(self, plan: Plan) -> None:
        file, earlier = self.sweep.origin.file, self._earlier
        options = {name: getattr(self.options, name) for name in sorted(HOW_TRIALS_RUN & self.options.given)}
        secrets = self.job.secrets
        options = {name: secrets.hide("", value) for name, value in options.items()}
        self.folder.write_plan(
            plan,
            command=shlex.join(secrets.known.mask(sys.argv, shortest=0)),
            start=Start(self.job.settings.cwd, str(file) if file else None, options),
            recipes=(earlier.recipes if earlier else {}) | self.job.recipe.by_digest(),
            ids=earlier.ids if earlier else {},
        )

    def _cluster(self, stack: ExitStack, joined: bool, earlier: list[Trial]) -> ClusterState:
        """Return the cluster, once it is decided what each trial holds of it."""
        from orchestrator.cluster import autoscaler, claims, inventory

        stock, demands = inventory.Inventory(joined), {need.resources for need in self.job.needs.values()}
        autoscaler.grow_for(demands, stock, self._notice)
        if shared := self.job.subject.why_one_at_a_time:
            self._notice(f"Trials run one at a time: {shared}.")
        max_parallel = 1 if shared else self.options.max_parallel
        exchange = stack.enter_context(closing(claims.SharedClaims())).exchange
        cluster = ClusterState(stock, self._notice, max_parallel, not joined, exchange)
        cluster.note_hardware(earlier)
        cluster.reserve(demands)
        return cluster

    def _announce(self, cluster: ClusterState) -> None:
        notice = self._notice
        on_cpu = any(resources.gpus and not held.gpus for resources, held in cluster.reserved.items())
        if on_cpu and self.sweep.needs_gpu and not self.options.quick:
            hint = " Run its small preset with --quick." if self.sweep.quick else ""
            hint += " `needs_gpu: false` lets it run on the CPU." if self.sweep.origin.yaml_file else ""
            raise BadInput(
                f"this sweep needs a GPU, and there is none: the cluster has {cluster.capacity}.{hint}"
            )
        notice(f"{self.job.strategy.announcement(self.plan)} on {cluster.capacity}.")
        tested = self.job.settings.launchables[-1]
        fixed = [*tested.shipment.fixed_paths, *tested.source.beside] if tested.shipment else []
        if fixed:
            notice(f"Every revision runs with the working tree's {and_more(list(dict.fromkeys(fixed)))}.")
        if on_cpu and not self.plan.is_ab:  # its answer is short, and the first line has named the hardware
            notice("There is no GPU, so trials run on the CPU.")
        picked = [held for asked, held in cluster.reserved.items() if held.accelerator != asked.accelerator]
        for model in {held.accelerator for held in picked}:
            notice(f"Using only the {model} GPUs, so that models are not mixed; accelerator= picks others.")
