"""The driver: from a sweep to its run folder."""
