"""`--search`: a model of the results so far chooses the next config."""
