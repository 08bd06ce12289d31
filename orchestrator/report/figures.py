"""Which figures a report has, and in what order."""

from orchestrator.analysis.evidence import Evidence
from orchestrator.report import automatic
from orchestrator.report.artist import Artist
from orchestrator.report.picture import Figure


def figures(evidence: Evidence) -> list[Figure]:
    """The heatmap, then the sweep's own plots, then the automatic ones that they do not replace."""
    artist, points = Artist(evidence), evidence.space.points
    # Until something has run, every metric would look like a mistyped one.
    declared = evidence.plan.plots if any(point.row["status"] == "ok" for point in points) else []
    own = [artist.figure(plot, points) for plot in declared]
    replaced = {
        artist.topic(part)
        for plot, figure in zip(declared, own, strict=True)
        for part in plot.parts or [plot]
        if figure.pictures and not plot.only and not part.only
    }
    before: list[Figure] = []
    after: list[Figure] = []
    for plot, chosen in automatic.choose(evidence, artist.samples):
        if artist.topic(plot) not in replaced:
            (before if plot.kind == "heatmap" else after).append(artist.figure(plot, chosen))
    return [*before, *own, *after]
