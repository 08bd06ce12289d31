"""Run folders to report on, written by the engine's own journal and finish."""

from dataclasses import replace

from orchestrator import Sweep, grid, plot
from orchestrator.analysis.run_data import RunData
from orchestrator.driver.finish import finish
from orchestrator.driver.job import expand
from orchestrator.plan.options import Options
from orchestrator.store import tables
from orchestrator.store.folder import Folder
from orchestrator.store.journal import Journal
from tests.kit import state_with, trial_of

MARKUP = '</script><img src=x onerror="window.ran=1">'
ODD_METRIC = "a.b[0] \"q\" 'r' \\"


def state_of(sweep, outcome, repeats=3, **options):
    """`outcome(config, repeat)` gives the metrics, and may add `status`, `error`, `log` and `series`."""
    plan, trials = expand(sweep, Options.checked(repeats=repeats, **options), "made"), []
    for key, config in plan.configs.items():
        for repeat in range(repeats):
            if (metrics := outcome(config, repeat)) is None:
                continue
            series, log, error = (metrics.pop(name, None) for name in ("series", "log", "error"))
            trial = trial_of(plan, key, repeat, **metrics)
            trials.append(
                replace(
                    trial,
                    error=error or trial.error,
                    samples=[{"name": k, "clock": None, "values": v} for k, v in (series or {}).items()],
                    columns={"gpu__name": "Test GPU", "trial__log": log},
                    versions={"torch": "2.11.0"},
                )
            )
    return state_with(plan, trials)


def run_data_of(sweep, outcome, repeats=3):
    state = state_of(sweep, outcome, repeats)
    return RunData(Folder("nowhere"), state.plan, tables.build(state), None)


def finished(path, sweep, outcome, repeats=3, **options):
    """The folder, and what the run had to say about it."""
    state, folder, notices = state_of(sweep, outcome, repeats, **options), Folder(path), []
    folder.path.mkdir(exist_ok=True)
    folder.write_plan(state.plan, command="sweeps/made.py batch=1,8")
    journal = Journal(folder.journal, 0)
    for trial in state.history.trials.values():
        trial.columns.update(folder.keep(trial.id, (trial.columns["trial__log"] or "").encode(), {}))
        journal.add(trial)
    journal.close()
    finish(sweep, folder, state, notices.append)
    return folder, notices


def study(**more):
    configs = grid(method=["base", "fast", "noisy"], batch=[1, 2, 4, 8, 16], length=[128, 512])
    return Sweep(
        lambda method, batch, length: {}, configs, baseline={"method": "base"}, minimize="ms", **more
    )


def study_outcome(config, repeat):
    """`fast` halves the time, but doubles it at batch 1; `noisy` is unclear; the largest baseline is oom."""
    method, batch, length = config["method"], config["batch"], config["length"]
    if (method, batch, length) == ("base", 16, 512):
        return {"status": "oom", "error": "CUDA out of memory", "log": "loading\nTried to allocate 2 GiB"}
    factor = {"base": 1, "fast": 2 if batch == 1 else 0.5, "noisy": (0.7, 1, 1.4)[repeat]}[method]
    if (method, batch, length) == ("fast", 8, 512):
        factor = 0.25
    ms = batch * length * factor * (1 + len(method + str(batch)) % 3 * repeat / 1e4)
    losses = [1 / (step + 1) + repeat / 100 for step in range(20)]
    return {"ms": ms, "memory_gb": batch / factor if method == "fast" else batch, "series": {"loss": losses}}


def awkward():
    """Text that HTML, XML, Vega or JavaScript could take for something else, wherever a user can put text."""
    methods = [MARKUP, "__proto__", "'] + x + ['\\", "a\x07\u2028\nb", "{{ 7*7 }}"]
    plots = [
        plot.beside(plot.series(MARKUP), plot.bars(ODD_METRIC, title=MARKUP), each="size", title=MARKUP),
        plot.heatmap(ODD_METRIC, x="method", y="size"),
        plot.curves(MARKUP + "?", x="size"),
    ]
    sweep = Sweep(
        lambda method, size: {},
        grid(method=methods, size=[1, 2]),
        baseline={"method": "__proto__"},
        minimize=ODD_METRIC,
        plots=plots,
        summary=lambda run: MARKUP,
    )

    def outcome(config, repeat):
        if config["method"] == methods[-1]:
            return {"status": "error", "error": MARKUP, "log": f"\x1b[31m<!-- {MARKUP}\x1b[0m"}
        value = (methods.index(config["method"]) + 1) * config["size"]
        return {ODD_METRIC: value, f"memory_{MARKUP}": 20 - value, "note": MARKUP, "series": {MARKUP: [1, 2]}}

    return sweep, outcome
