"""How much faster does Paddle train with CINN, and does it learn the same? See docs/studies/cinn.md."""

from orchestrator import Sweep, grid, plot
from tasks.cinn import against_eager, summary, train

modes = grid(mode=["eager", "static", "cinn"])

sweep = Sweep(
    train,
    grid(model=["random:ernie-3.0-nano-zh", "random:bert-base-uncased", "random:gpt2-medium-en"]) * modes,
    quick=grid(model=["random:ernie-3.0-nano-zh"], seq_len=[32], steps=[30], log_every=[10]) * modes,
    needs_gpu=True,
    baseline={"mode": "eager"},
    minimize="mean_ms",
    show=["p50_ms", "p95_ms", "steps_per_s", "last_loss", "memory_peak_gb"],
    costs={"compile_s": "lower", "memory_peak_gb": "lower"},
    units={
        "mean_ms": "ms",
        "p50_ms": "ms",
        "p95_ms": "ms",
        "steps_per_s": "steps/s",
        "compile_s": "s",
        "memory_peak_gb": "GiB",
    },
    derive=against_eager,
    summary=summary,
    plots=[
        plot.beside(
            plot.series("loss", by="mode"),
            plot.series("step_time_ms", by="mode"),
            each="model",
            title="Loss and step time",
        ),
    ],
)

if __name__ == "__main__":
    sweep.main()
