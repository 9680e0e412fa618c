"""Labels come from users' files, and may hold anything. They are shown as text, wherever they go."""

import re
import sys

# Control codes, line separators, overrides of the writing direction, and what UTF-8 or XML cannot hold
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_SPELLINGS = {
    "χ": "chi",
    "η": "eta",
    "²": "^2",
    "×": "x",
    "÷": "/",
    "\N{MINUS SIGN}": "-",
    "\N{EN DASH}": "-",
    "±": "+/-",
    "≤": "<=",
    "≥": ">=",
    "…": "...",
}


def visible(text: str, keep: str = "") -> str:
    r"""Control codes, other than those in ``keep``, as Python writes them: ``\x1b``."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def printable(text: str) -> str:
    """What standard output's encoding lacks, as in a pipe on Windows, is spelled out or escaped."""
    if text.isascii():
        return text
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {ord(sign): spelling for sign, spelling in _SPELLINGS.items() if not sign.encode(encoding, "ignore")}
    return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)
