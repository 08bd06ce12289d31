"""Answering questions about results. Apart from `Run`, these are pure functions on rows."""
