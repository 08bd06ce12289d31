"""What a shell would expand. Variables in leading assignments are expanded, and the rest is named."""

import re
from collections.abc import Iterator, Mapping

PIECE = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^ \t\r\n'"\\]+"""
WORD = re.compile(rf"(?:{PIECE})+", re.DOTALL)
# In a stored value, `$$` is a dollar sign.
VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::-([^{}$]*))?\})")
EXPANSION = re.compile(r"\$[\w{(@*#?$!]")
PATTERN = re.compile(r"[*?]|\[.+\]|\{[^{}]*(,|\.\.)[^{}]*\}")


def pieces(word: str) -> Iterator[tuple[str, str]]:
    """Yield the parts of a word as it was typed, each with its quoting: a quote, a backslash or nothing."""
    for piece in re.findall(PIECE, word, re.DOTALL):
        if piece[0] == '"':
            for index, part in enumerate(re.split(r'\\([$"\\])', piece[1:-1])):
                yield part, "\\" if index % 2 else '"'
        elif piece[0] == "'":
            yield piece[1:-1], "'"
        else:
            yield (piece[1:], "\\") if piece[0] == "\\" else (piece, "")


def literal(text: str) -> str:
    return text.replace("$", "$$")


def stored(assignment: str) -> str:
    """Return the value of NAME=value unquoted, with variables in braces and other dollars doubled."""

    def braced(match: re.Match[str]) -> str:
        if match[1]:
            return f"${{{match[1]}}}"
        return match[0] if match[2] else literal(match[0])

    dollar = re.compile(rf"{VARIABLE.pattern}|\$")
    parts = [
        dollar.sub(braced, text) if quote in ("", '"') else literal(text)
        for text, quote in pieces(assignment)
    ]
    return "".join(parts).partition("=")[2]


def names(value: str) -> list[str]:
    """Return the variables that a stored value needs: those without a default."""
    return [match[2] for match in VARIABLE.finditer(value) if match[2] and match[3] is None]


def expand(assignments: Mapping[str, str], environment: Mapping[str, str]) -> dict[str, str]:
    """Return stored values with their variables filled in. Each assignment sees those before it."""
    done: dict[str, str] = {}

    def lookup(match: re.Match[str]) -> str:
        if not match[2]:
            return "$"
        return done.get(match[2], environment.get(match[2])) or match[3] or ""

    for name, value in assignments.items():
        done[name] = VARIABLE.sub(lookup, value)
    return done


def shell_would_expand(word: str, is_assignment: bool) -> bool:
    """Return whether a word, as it was typed, holds something that a shell expands and raysweep does not."""
    for text, quote in pieces(word):
        if is_assignment:
            text = VARIABLE.sub(lambda match: "" if match[1] or match[2] else match[0], text)
        if quote in ("", '"') and EXPANSION.search(text):
            return True
    unquoted = "".join("_" if quote else text for text, quote in pieces(word))
    return not is_assignment and bool(PATTERN.search(unquoted))
