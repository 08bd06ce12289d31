"""Reading the user's texts from a text, CSV, TSV or JSONL file. Where a file is ambiguous, it says so."""

from tasks.common.texts.reader import read_records
from tasks.common.texts.records import Column, Record

__all__ = ["Column", "Record", "read_records"]
