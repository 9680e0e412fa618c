"""The expressions in a formula, such as ``log(x + 1)``.

They are interpreted here, node by node, and never handed to Python. Only arithmetic, comparisons and
the listed functions exist, so a formula from someone else cannot run code.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from nestwise.arrays import Floats, Ints
from nestwise.data.formula.means import ClusterMeans
from nestwise.data.frame import Columns
from nestwise.data.learnt import is_other_sample
from nestwise.errors import InputError

NAME = r"`[^`]+`|[^\W\d][\w.]*"
TEXT = r"\"[^\"]*\"|'[^']*'"
MOST_COLUMNS = 50  # of one polynomial or spline
MOST_NODES = 200  # of one expression's tree, which is evaluated by recursion
CONSTANTS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
SHORT_CONSTANTS = {"T": True, "F": False}  # only as a function's option; anywhere else they are columns
ELEMENTWISE = {name: getattr(np, name) for name in ("abs", "exp", "log", "log10", "log1p", "log2", "sqrt")}
LEARNING = ("bs", "center", "poly", "scale")  # they remember the fitted data, for predictions
FUNCTIONS = ("C", "I", "mean", *LEARNING, *ELEMENTWISE)
INSTEAD = {
    "cbind": "Give the successes as the outcome, and the column with the totals as trials=.",
    "offset": "Give its column as offset=.",
    "factor": "Write C(x) for categories.",
    "as.factor": "Write C(x) for categories.",
}
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
SYNTAX = (
    ast.Call,
    ast.keyword,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.Name,
    ast.Constant,
    ast.List,
    ast.Load,
)


@dataclass(frozen=True)
class Categories:
    codes: Ints
    kinds: Any  # sorted
    reference: Any = None


@dataclass(frozen=True)
class ByCluster:
    """``mean(x, by=school)`` or ``center(x, by=school)``: a variable that a formula derives from several rows."""

    function: str
    subject: "Expression"
    group: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.function}({self.subject.text}, by={':'.join(self.group)})"

    @property
    def variables(self) -> tuple[str, ...]:
        return *self.subject.variables, *self.group

    def numbers(self, columns: Columns, memory: dict[Any, Any]) -> Floats:
        """A cluster that ``memory`` knows keeps its mean. A column under this name holds the values already."""
        if self.name in columns.frame:
            return columns.numbers(self.name)
        rows = columns.subset(columns.averaging.rows) if columns.averaging else columns
        if not (present := rows.present(self.variables)).all():
            rows = rows.subset(rows.rows[present])
        values = self.subject.evaluate(rows, memory)
        if isinstance(values, Categories) or values.ndim > 1:
            raise InputError(
                f"{self.name} needs one column of numbers, or a logical. For a category's share, compare with it, "
                'as in mean(sex == "F", by=school).'
            )
        found, cluster = ClusterMeans.of(values, rows, self.group)
        fitted = found if is_other_sample(columns.frame) else memory.setdefault(self, found)
        means = fitted.overriding(found, rows, cluster)
        return rows.scatter(means if self.function == "mean" else values - means)[columns.rows]


Input = str | ByCluster  # a column, or what stands for one


def name_of(source: Input) -> str:
    return source if isinstance(source, str) else source.name


@dataclass(frozen=True)
class Expression:
    text: str
    tree: ast.expr
    inputs: tuple[Input, ...]  # the tree names them by position

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """All the columns that it needs."""
        return tuple(name for own in self.inputs for name in ([own] if isinstance(own, str) else own.variables))

    @cached_property
    def measured(self) -> tuple[str, ...]:
        """Those whose values enter, which the ids after ``by=`` do not."""
        return tuple(name for own in self.inputs for name in ([own] if isinstance(own, str) else own.subject.measured))

    @cached_property
    def _meaning(self) -> tuple[Input, ...]:
        return ast.dump(self.tree), *self.inputs

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._meaning == other._meaning

    def __hash__(self) -> int:
        return hash(self._meaning)

    @classmethod
    def column(cls, source: Input) -> "Expression":
        return cls(name_of(source), ast.Name("v0", ast.Load()), (source,))

    @property
    def is_column(self) -> bool:
        return isinstance(self.tree, ast.Name) and isinstance(self.inputs[0], str)

    @cached_property
    def short_text(self) -> str:
        """In a coefficient's name, ``C(x, reference="b")`` is ``C(x)``."""
        return re.sub(rf"^C\(\s*({NAME})\s*,.*\)$", r"C(\1)", self.text)

    @property
    def subject(self) -> str:
        """The column that ``C()`` makes categories of. Any other expression is its own subject."""
        match self.tree:
            case ast.Call(ast.Name("C"), [ast.Name(), *_]):
                return name_of(self.inputs[0])
        return self.text

    @property
    def is_sum(self) -> bool:
        """Whether columns are joined by + outside any function."""
        return _adds_columns(self.tree)

    def is_logical(self, columns: Columns) -> bool:
        """Whether it is a comparison, or a column of True and False."""
        node = self.tree
        while isinstance(node, ast.Call) and getattr(node.func, "id", None) == "I":
            node = node.args[0]
        if not (isinstance(node, ast.Name) and isinstance(self.inputs[0], str)):
            return isinstance(node, ast.Compare)
        array = columns.array(self.variables[0])
        if array.dtype == object:
            return pd.api.types.infer_dtype(array[columns.rows]) == "boolean"
        return bool(array.dtype.kind == "b")

    def evaluate(self, columns: Columns, memory: dict[Any, Any]) -> Any:
        """Numbers (n,) or (n, k), or ``Categories``."""
        if self.is_column:
            name = self.variables[0]
            if not columns.holds_categories(name):
                return columns.numbers(name)
            columns.refuse_stray_text(name, columns.array(name), f", or write C({self.text}) for categories")
            return Categories(*columns.categories(name))
        try:
            with np.errstate(all="ignore"):
                result = self._value(self.tree, columns, memory)
            if isinstance(result, Categories):
                return result
            result = np.asarray(result, dtype=float)
            faulty = ~np.isfinite(result.reshape(len(columns), -1)).all(axis=1)
        except InputError:
            raise
        except (TypeError, ValueError, IndexError, OverflowError) as error:
            raise InputError(f"{self.text} cannot be computed: {error}") from error
        if faulty.any():
            raise InputError(f"{self.text} is undefined or infinite in {columns.where(faulty)}. Correct or drop them.")
        return result

    def numbers(self, columns: Columns) -> Floats:
        """One column of numbers."""
        values = columns.numbers(self.variables[0]) if self.is_column else self.evaluate(columns, {})
        if isinstance(values, Categories) or values.ndim > 1:
            raise InputError(f"{self.text} must be one column of numbers.")
        return values

    def _value(self, node: ast.expr, columns: Columns, memory: dict[Any, Any], raw: bool = False) -> Any:
        def value(child: ast.expr, raw: bool = False) -> Any:
            return self._value(child, columns, memory, raw)

        match node:
            case ast.Constant():
                return node.value
            case ast.List():
                return [value(item) for item in node.elts]
            case ast.Name():
                source = self.inputs[int(node.id[1:])]
                if isinstance(source, ByCluster):
                    return source.numbers(columns, memory)
                return columns.series(source) if raw else columns.numbers(source)
            case ast.UnaryOp():
                return OPERATORS[type(node.op)](np.asarray(value(node.operand), float))
            case ast.BinOp():
                return OPERATORS[type(node.op)](*(np.asarray(value(x), float) for x in (node.left, node.right)))
            case ast.Compare(left, [comparison], [right]):
                text = any(isinstance(x, ast.Constant) and isinstance(x.value, str) for x in (left, right))
                return np.asarray(OPERATORS[type(comparison)](value(left, text), value(right, text)))
            case ast.Call(ast.Name(function), [first, *others], keywords):
                arguments = [value(first, function == "C"), *map(value, others)]
                options = {str(keyword.arg): value(keyword.value) for keyword in keywords}
                state = memory.setdefault(f"{self.text} {node.col_offset}", {})
                return _call(function, arguments, options, state, len(columns))
        raise ValueError("it is not a valid expression")


def _adds_columns(node: ast.expr) -> bool:
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)):
        return False
    sides = node.left, node.right
    named = all(any(isinstance(part, ast.Name) for part in ast.walk(side)) for side in sides)
    return (isinstance(node.op, ast.Add) and named) or _adds_columns(node.left)


def _call(function: str, arguments: list[Any], options: dict[str, Any], state: dict[str, Any], n: int) -> Any:
    if np.shape(arguments[0]) != (n,):
        raise ValueError(f"{function}() takes one column first")
    if function == "C":
        if any(np.ndim(value) for value in (*arguments[1:], *options.values())):
            raise ValueError("the reference must be one category, in quotes if it is text")
        if len(arguments) + len(options) > 2 or options.keys() - {"reference"}:
            raise ValueError("C() takes a column, and perhaps reference=")
        codes, kinds = pd.factorize(pd.Series(arguments[0]), sort=True)
        return Categories(codes, kinds, *arguments[1:], **options)
    if function not in LEARNING:
        if len(arguments) > 1 or options:
            raise ValueError(f"{function}() takes one argument")
        return ELEMENTWISE.get(function, np.asarray)(np.asarray(arguments[0], float))
    from formulaic.transforms import TRANSFORMS

    if function in ("bs", "poly"):
        sizes = [x for x in (*arguments[1:], options.get("df"), options.get("degree")) if isinstance(x, int)]
        if max(sizes, default=0) > MOST_COLUMNS:
            raise ValueError(f"{function}() makes at most {MOST_COLUMNS} columns")
    if function == "bs":
        options = {"extrapolation": "extend"} | options
    transform: Any = TRANSFORMS[function]
    result = transform(*arguments, **options, _state=state)
    result = getattr(result, "__wrapped__", result)
    return np.column_stack(list(result.values())) if isinstance(result, dict) else result


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    """Parse one factor of a formula."""
    text = text.strip()
    if re.fullmatch(NAME, text):
        return Expression.column(text.strip("`"))
    simplified, derived = _without_cluster_calls(text)
    variables: list[Input] = []

    def rename(match: re.Match[str]) -> str:
        """Any column name becomes a Python name, even ``class`` or ``read.score``."""
        name = match["name"]
        following = match["following"]
        if name is None:
            return "**" if match[0] == "^" else match[0]
        if following and "(" in following and name not in FUNCTIONS:
            remedy = INSTEAD.get(name, f"They know {', '.join(FUNCTIONS)}.")
            raise InputError(f"Formulas cannot call {name}(). {remedy}")
        if following:  # a function or a keyword
            return match[0]
        if name in CONSTANTS:
            return str(CONSTANTS[name])
        if name in SHORT_CONSTANTS and re.search(r"(,|(?<![=<>!])=)\s*$", simplified[: match.start()]):
            return str(SHORT_CONSTANTS[name])
        variables.append(derived.get(name, name.strip("`")))
        return f"v{len(variables) - 1}"

    tokens = rf"{TEXT}|\^|[\d.]+(?:[eE][-+]?\d+)?|(?P<name>{NAME})(?P<following>\s*(?:\(|=(?!=)))?"
    try:
        tree = ast.parse(re.sub(tokens, rename, simplified), mode="eval").body
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"The formula's {text!r} is not a valid expression.") from error
    names = {*FUNCTIONS, *(f"v{position}" for position in range(len(variables)))}
    nodes = list(ast.walk(tree))
    known = all(isinstance(node, (*SYNTAX, *OPERATORS)) and getattr(node, "id", "C") in names for node in nodes)
    if not (known and variables) or len(nodes) > MOST_NODES:
        raise InputError(f"The formula's {text!r} must be simple arithmetic on at least one column.")
    return Expression(text, tree, tuple(variables))


def _without_cluster_calls(text: str) -> tuple[str, dict[str, ByCluster]]:
    """The text with a stand-in for each outermost call that has ``by=``, and what those stand for."""
    derived = {}
    simplified = ""
    position = 0
    for function, first, last, arguments in _calls(text):
        has_by = any(re.match(r"\s*by\s*=(?!=)", argument) for argument in arguments)
        if first >= position and (has_by or function == "mean"):
            stand_in = f"`\0{first}`"
            derived[stand_in] = _by_cluster(function, arguments, text[first:last])
            simplified += text[position:first] + stand_in
            position = last
    return simplified + text[position:], derived


def _calls(text: str) -> list[tuple[str, int, int, list[str]]]:
    """Each call's function, span and arguments, from left to right."""
    found = []
    opened: list[tuple[re.Match[str], list[int]]] = []  # each open bracket, with where its arguments begin
    for token in re.finditer(rf"{TEXT}|(?P<function>{NAME})\s*\(|{NAME}|[][(),]", text):
        if token[0].endswith(("(", "[")):
            opened.append((token, [token.end()]))
        elif token[0] == "," and opened:
            opened[-1][1].append(token.end())
        elif token[0] in (")", "]") and opened:
            opening, starts = opened.pop()
            if opening["function"] in FUNCTIONS:
                arguments = [text[start : end - 1] for start, end in pairwise([*starts, token.end()])]
                found.append((opening["function"], opening.start(), token.end(), arguments))
    return sorted(found, key=lambda call: call[1])


def _by_cluster(function: str, arguments: list[str], text: str) -> ByCluster:
    if function not in ("mean", "center"):
        raise InputError(f"Only mean() and center() take by=. Got {text!r}.")
    by = re.fullmatch(rf"\s*by\s*=\s*((?:{NAME})(?:\s*:\s*(?:{NAME}))*)\s*", arguments[-1])
    if len(arguments) != 2 or not by:
        raise InputError(
            f"{function}() takes a variable and the column of its clusters, without quotes, as in "
            f"{function}(x, by=school) or {function}(x, by=school:class). Got {text!r}."
        )
    group = dict.fromkeys(name.strip("`") for name in re.findall(NAME, by[1]))
    return ByCluster(function, expression(arguments[0]), tuple(group))
