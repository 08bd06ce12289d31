"""Screening configs side by side on one slot: they get ready at once, and take turns to time."""
