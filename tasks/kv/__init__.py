"""When does compressing the KV cache pay, and when does it hurt? See docs/studies/kv.md."""

from tasks.kv.answer import derive, summary
from tasks.kv.study import kv

__all__ = ["derive", "kv", "summary"]
