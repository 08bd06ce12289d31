"""The run folder: its journal, its plan and its tables."""
