"""Which batch size, precision and compile mode should an encoder be deployed with?

See docs/studies/encoder.md.
"""

from tasks.encoder.answer import summary
from tasks.encoder.study import encoder

__all__ = ["encoder", "summary"]
