"""The user's source code as syntax trees, which hold no comments, docstrings or layout."""

import ast
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType, FunctionType

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
_FUNCTIONS = (ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef)


def definition(function: FunctionType) -> ast.AST | None:
    """None if Python kept no source, as after `exec`, or if the file no longer says what the function does."""
    code = function.__code__
    tree, codes = _parsed(_text(code.co_filename))
    if code not in codes:
        return None
    # Lambdas can share a line. The right one is the innermost whose body holds all that the function does.
    steps = [(line, start) for line, _, start, end in code.co_positions() if line and start is not None and end]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, _FUNCTIONS)
        and getattr(node, "name", "<lambda>") == code.co_name
        and min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) == code.co_firstlineno
        and (not isinstance(node, ast.Lambda) or (steps and all(_holds(node.body, step) for step in steps)))
    ]
    return found[-1] if found else None


def statements(file: str) -> ast.Module:
    """What importing a file runs, but for the making of a study, whose settings are compared one by one."""
    return ast.Module([node for node in _parsed(_text(file))[0].body if not _only_directs(node)], [])


def imported(tree: ast.AST, package: str | None) -> Iterator[str]:
    """The full name of everything that is imported."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of the functions and classes inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _text(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))  # which also knows a notebook's cells


@lru_cache(maxsize=64)
def _parsed(text: str) -> tuple[ast.Module, list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Python gave them when it loaded the file
            tree = ast.parse(text)
            codes = list(nested(compile(tree, "", "exec", dont_inherit=True)))
    except SyntaxError:
        return ast.Module([], []), []
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree, codes


def _holds(node: ast.expr, position: tuple[int, int]) -> bool:
    return (node.lineno, node.col_offset) <= position < (node.end_lineno, node.end_col_offset)


def _only_directs(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return ast.unparse(node.test) == "__name__ == '__main__'" and not node.orelse
    call = node.value if isinstance(node, ast.Assign) else None
    return isinstance(call, ast.Call) and ast.unparse(call.func) in ("nw.Study", "nestwise.Study")
