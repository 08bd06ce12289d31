"""What does offloading really save, and cost? See docs/studies/offload.md."""

from tasks.offload.study.answer import summary
from tasks.offload.study.config import applies
from tasks.offload.study.task import offload

__all__ = ["applies", "offload", "summary"]
