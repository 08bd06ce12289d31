"""One module for each kind of plot. Each turns panels into a Vega-Lite specification."""
