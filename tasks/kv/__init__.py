"""When does compressing the KV cache pay, and when does it hurt? See docs/kv.md."""

from tasks.kv.answer import derive, summary
from tasks.kv.study import kv

__all__ = ["derive", "kv", "summary"]
