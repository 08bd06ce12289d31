"""How much faster does Paddle train with its CINN compiler, and does it learn the same?

See docs/studies/cinn.md.
"""

from tasks.cinn.answer import summary
from tasks.cinn.comparison import against_eager
from tasks.cinn.study import train

__all__ = ["against_eager", "summary", "train"]
