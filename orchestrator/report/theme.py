"""How every chart looks."""

from orchestrator.report.charts.common import INK, MUTED

LABELS = {"labelColor": "#3d4654", "labelFontSize": 12, "labelLimit": 600}
TITLES = {"titleColor": MUTED, "titleFontSize": 12, "titleFontWeight": "normal", "titleLimit": 600}
CONFIG = {
    # Liberation Sans comes with the exporter and has Arial's widths, so files and the page agree.
    "font": "Arial, Liberation Sans, Helvetica, sans-serif",
    "background": "white",
    "padding": 8,
    # Vega-Lite builds its descriptions as expressions, with axis titles pasted in.
    "aria": False,
    "view": {"stroke": None},
    "concat": {"spacing": 24},
    "axis": LABELS | TITLES | {"gridColor": "#eceef2", "domainColor": "#c5cad3", "tickColor": "#c5cad3"},
    "legend": LABELS | TITLES | {"orient": "bottom", "columnPadding": 18, "symbolOpacity": 1},
    "title": {
        "anchor": "start",
        "frame": "group",
        "color": INK,
        "fontSize": 13,
        "offset": 8,
        "subtitleColor": "#9c1c28",
        "subtitleFontSize": 11,
    },
}
HEADING = {"fontSize": 17, "subtitleColor": MUTED, "subtitleFontSize": 12, "offset": 18, "frame": "bounds"}
