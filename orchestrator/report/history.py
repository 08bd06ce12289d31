"""history.html: a chart for each config. It has no script, so it reads the same in a mail's preview.

A chart's places are percentages of its width, so that it fits a phone while its text keeps its size.
"""

from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.history import Moment, Timeline, Timelines
from orchestrator.report import page
from orchestrator.store.folder import replacing

TOP, BOTTOM = 26, 146  # pixels, between which the values lie
MOST_CHARTS, MOST_DATES = 200, 3
LEAST_SPAN = 0.1  # of a scale, as a share of its values, so that noise does not look like a step


@dataclass(frozen=True)
class Dot:
    moment: Moment
    x: float
    text: str  # its value, or why it has none
    heights: tuple[float, ...] = ()  # of its value and its interval's ends, if it has a value


@dataclass(frozen=True)
class Chart:
    timeline: Timeline
    dots: list[Dot]
    lines: list[tuple[Dot, Dot]]
    rules: list[tuple[float, str]]  # each change's place, and its class
    levels: list[tuple[float, str]]  # each grid line's height, and its label
    dated: list[Dot]


def write(history: Timelines, path: Path) -> None:
    charts = [chart(history, timeline) for timeline in history.timelines[:MOST_CHARTS]]
    html = page.template("history.html").render(
        history=history, charts=charts, left_out=len(history.timelines) - len(charts), bottom=BOTTOM
    )
    with replacing(path, locked=False) as part:
        part.write_text(html, "utf-8")


def chart(history: Timelines, timeline: Timeline) -> Chart:
    metric, moments = history.objective.metric, timeline.moments
    means = {n: mean for n, one in enumerate(moments) if one.values and (mean := one.result.number(metric))}
    low, high = min(means.values(), default=1), max(means.values(), default=1)
    margin = max(0, LEAST_SPAN * high - (high - low)) / 2
    low, high = low - margin, high + margin

    def height(value: float) -> float:
        """An interval may reach a little beyond the scale, and is cut there."""
        return round(BOTTOM - (BOTTOM - TOP) * min(1.1, max(-0.1, (value - low) / (high - low))), 1)

    def place(index: float) -> float:
        return round(100 * (index + 0.5) / len(moments), 2)

    dots = []
    for index, moment in enumerate(moments):
        if mean := means.get(index):
            heights = tuple(map(height, (mean, *(moment.result.interval(metric) or (mean, mean)))))
            dots.append(Dot(moment, place(index), history.say.value(mean), heights))
        else:
            dots.append(Dot(moment, place(index), str(moment.result.status) if moment.fault else "no value"))
    joined = [n for n in means if n - 1 in means and n not in timeline.new_hardware]
    rules = [(place(index - 0.5), str(step.speedup.verdict)) for index, step in timeline.steps.items()]
    rules += [(place(index - 0.5), "hardware") for index in timeline.new_hardware]
    ends = {min(means.values()), max(means.values())} if means else set()
    if margin and means:  # the two would be too close to label
        ends = {low, high}
    dated = dict.fromkeys(round(n * (len(dots) - 1) / (MOST_DATES - 1)) for n in range(MOST_DATES))
    levels = [(height(value), history.say.value(value)) for value in sorted(ends)]
    return Chart(
        timeline, dots, [(dots[n - 1], dots[n]) for n in joined], rules, levels, [dots[n] for n in dated]
    )
