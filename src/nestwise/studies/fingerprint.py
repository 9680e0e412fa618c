"""A digest of a function's source and of the values that it uses, so that a study notices an edit between runs."""

import ast
import copyreg
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from nestwise.studies import source
from nestwise.studies.streams import global_generators

_PLAIN = {type(None), bool, int, float, complex, str, bytes, range}
# What Python writes into a class for its own use, some of it only once an instance has been pickled.
_BOOKKEEPING = {"__doc__", "__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
# These differ from process to process. A study seeds the generators, and `replay.py` sees the environment's effects.
_AMBIENT = (*global_generators(), os.environ)


def fingerprint(function: Any) -> str:
    """Covers the function, and the user's values, functions, classes and modules that it can reach.

    Comments, docstrings and layout do not count. The code of installed libraries counts by name.
    """
    return _Walk().digest(function)[:16]


class _Walk:
    """Digests everything that is reachable from a value, each object once."""

    def __init__(self) -> None:
        self.digests: dict[int, tuple[Any, str]] = {}  # holds the objects, so that no id is reused
        self.files: set[str] = set()

    def digest(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) not in self.digests:
            self.digests[id(value)] = (value, f"cycle {getattr(type(value), '__name__', '')}")
            parts = [type(value).__name__, *map(self.digest, self.parts(value))]
            self.digests[id(value)] = (value, hashlib.sha256("\n".join(parts).encode()).hexdigest())
        return self.digests[id(value)][1]

    def parts(self, value: Any) -> Iterable[Any]:
        """The values that decide how this one behaves."""
        if any(value is ambient for ambient in _AMBIENT):
            return []
        if type(value) in (list, tuple):
            return value
        if type(value) in (dict, MappingProxyType):
            return [part for item in value.items() for part in item]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        match value:
            case FunctionType():
                return self.function(value)
            case type():
                return self.kind(value)
            case ModuleType():
                return self.module(value)
            case MethodType():
                return [value.__func__, value.__self__]
            case partial():
                return [value.func, value.args, value.keywords]
            case property():
                return [value.fget, value.fset]
            case CellType():
                return [] if value == CellType() else [value.cell_contents]
            case CodeType():
                return _without_source(value)
        return _data(value) or _state(value)

    def function(self, function: FunctionType) -> Iterator[Any]:
        names = function.__globals__
        if _is_own(names.get("__name__")):
            yield from self.own_function(function)
        else:
            yield from (names.get("__name__"), function.__qualname__)
            if "<" not in function.__qualname__ and not _is_own(function.__module__):
                return  # otherwise a library made it for the user, around the user's values
        yield from (function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function))

    def own_function(self, function: FunctionType) -> Iterator[Any]:
        names = function.__globals__
        tree = source.definition(function)
        words = {word for code in source.nested(function.__code__) for word in code.co_names}
        if tree:
            yield ast.dump(tree)
            variables = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
            yield from self.imports(source.imported(tree, names.get("__package__")))
        else:
            yield function.__code__
            variables = words
        used = {word: names[word] for word in sorted(words & variables) if word in names and word != "__file__"}
        yield used
        yield from _attributes(used.values(), sorted(words))
        yield from self.home(names.get("__name__"))

    def kind(self, kind: type) -> Iterator[Any]:
        yield kind.__qualname__
        if _is_own(kind.__module__):
            yield kind.__bases__
            yield {name: member for name, member in vars(kind).items() if name not in _BOOKKEEPING}
            yield from self.home(kind.__module__)
        else:
            yield kind.__module__

    def module(self, module: ModuleType) -> Iterator[Any]:
        yield module.__name__
        if _is_own(module.__name__) and module.__spec__:
            yield from self.file(module.__spec__)

    def home(self, name: str | None) -> Iterator[Any]:
        """Workers import a module anew, so all of its file counts. A script's functions are sent to them instead."""
        if name != "__main__" and name in sys.modules:
            yield sys.modules[name]

    def imports(self, names: Iterable[str]) -> Iterator[Any]:
        for name in names:
            for spec in _own_specs(name):
                yield from self.file(spec)

    def file(self, spec: ModuleSpec) -> Iterator[Any]:
        if spec.origin and spec.origin.endswith(".py") and spec.origin not in self.files:
            self.files.add(spec.origin)
            tree = source.statements(spec.origin)
            yield ast.dump(tree)
            yield from self.imports(source.imported(tree, spec.parent))


def _attributes(values: Iterable[Any], words: list[str]) -> Iterator[Any]:
    """What ``package.module.name`` can stand for, among the user's modules."""
    reached = [value for value in values if isinstance(value, ModuleType)]
    for module in reached:
        if _is_own(module.__name__):
            found = [vars(module)[word] for word in words if word in vars(module)]
            reached += [value for value in found if isinstance(value, ModuleType) and value not in reached]
            yield found


def _without_source(code: CodeType) -> list[Any]:
    """All that Python keeps of a function that was typed at a prompt, or made by `exec`."""
    return [code.co_code, code.co_consts, code.co_names, code.co_varnames, code.co_exceptiontable]


def _data(value: Any) -> list[Any]:
    """Arrays and frames by their content, however it lies in memory. Empty for anything else."""
    if type(value) is np.ndarray:
        content = value.tolist() if value.dtype.hasobject else hashlib.sha256(value.tobytes()).hexdigest()
        return [str(value.dtype), value.shape, content]
    if isinstance(value, pd.DataFrame):
        return [value.columns, value.index, dict(value.attrs), *(column.array for _, column in value.items())]
    if isinstance(value, pd.Series):
        return [value.name, value.index, value.array]
    if isinstance(value, pd.Index):
        return [list(value.names), value.to_flat_index().array]
    if isinstance(value, pd.Categorical):
        return [value.categories, value.ordered, value.codes]
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return [str(value.dtype), np.asarray(value.isna()), np.asarray(value.dropna())]
    return []


def _state(value: Any) -> list[Any]:
    """Any other object, as pickle would send it to a worker."""
    kind = type(value)
    if not _is_own(kind.__module__) and hasattr(value, "__wrapped__"):  # a cached, compiled or static function
        return [kind, value.__wrapped__]
    try:
        reduced = copyreg.dispatch_table.get(kind, lambda own: own.__reduce_ex__(4))(value)
    except Exception:  # a lock or an open file, which holds no setting
        return [kind]
    if isinstance(reduced, str):
        return [kind, getattr(value, "__module__", None), reduced]
    maker, arguments, state, items, pairs = (*reduced, None, None, None)[:5]
    if isinstance(state, dict):
        cached = {name for name in state if isinstance(getattr(kind, str(name), None), cached_property)}
        state = {name: state[name] for name in sorted(state.keys() - cached, key=str)}
    return [kind, maker, arguments, state, list(items or ()), list(pairs or ())]


def _is_own(module: str | None) -> bool:
    """Whether a module is the user's, and not Python's or an installed library's."""
    if module == "__main__" or module not in sys.modules:
        return True
    spec = getattr(sys.modules[module], "__spec__", None)
    return _is_own_spec(spec) if spec else "." not in module


def _is_own_spec(spec: ModuleSpec) -> bool:
    if spec.name.partition(".")[0] == "nestwise":
        return spec.name.startswith("nestwise.studies.published.")
    if spec.origin in ("built-in", "frozen"):
        return False
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))
    installed = {"site-packages", "dist-packages"}.intersection(place.parts)
    return not (installed or place.is_relative_to(sysconfig.get_path("stdlib")))


def _own_specs(name: str) -> Iterator[ModuleSpec]:
    """The user's packages and module along a dotted name, found without importing them."""
    parts = name.split(".")
    folders = None
    for depth in range(1, len(parts) + 1):
        prefix = ".".join(parts[:depth])
        spec = getattr(sys.modules.get(prefix), "__spec__", None) or PathFinder.find_spec(prefix, folders)
        if spec is None or not _is_own_spec(spec):
            return
        yield spec
        folders = list(spec.submodule_search_locations or ())
