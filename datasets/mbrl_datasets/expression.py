"""Reward formulas over named columns. They are parsed into a small tree and never run as code."""

import ast
import difflib
import functools
import math
import operator
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mbrl_datasets.errors import MbrlError

MAX_CHARACTERS = 2000
MAX_DEPTH = 200

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
# Number of arguments. Each has the same name in NumPy and torch; min and max take two or more.
FUNCTIONS = dict.fromkeys(("abs", "sqrt", "square", "exp", "log", "sin", "cos", "tan", "tanh", "sign"), 1) | {
    "atan2": 2,
    "min": 2,
    "max": 2,
    "clip": 3,
    "where": 3,
}
ALIASES = {"arctan2": "atan2", "minimum": "min", "maximum": "max"}
GRAMMAR = f"Use numbers, column names (in back-quotes if they hold spaces), + - * / ** %, < >, {', '.join(FUNCTIONS)}."


class RewardExpression:
    """For example ``-abs(`T in` - T_set) - 0.01*valve``."""

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > MAX_CHARACTERS:
            raise MbrlError(f"The reward has {len(text):,} characters, over the limit of {MAX_CHARACTERS:,}.")
        self._quoted: dict[str, str] = {}
        self._columns: dict[str, None] = {}
        # Odd pieces are the back-quoted names.
        pieces = re.split(r"`([^`]*)`", text)
        source = "".join(self._placeholder(piece) if odd % 2 else piece for odd, piece in enumerate(pieces))
        source = " ".join(source.replace("^", "**").replace("−", "-").split())
        try:
            with warnings.catch_warnings(action="ignore"):
                self._tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise MbrlError(f"The reward '{text}' is not an arithmetic expression. {GRAMMAR}") from error
        if "#" in source:
            raise MbrlError(f"The reward '{text}' holds a '#' outside back-quotes. {GRAMMAR}")
        self._check(self._tree, 0)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it reads, in order of first use."""
        return tuple(self._columns)

    def evaluate(self, columns: Mapping[str, Any], xp: Any = np) -> Any:
        """Rewards from arrays of one shape. With `xp=torch` they are tensors, and gradients flow."""
        self.require(columns)
        like = columns[self.columns[0]] if self.columns else next(iter(columns.values()))
        one = xp.ones_like(like)
        with np.errstate(all="ignore"):
            rewards = self._value(self._tree, columns, xp, one)
            return (float(rewards) if isinstance(rewards, np.floating) else rewards) * one

    def require(self, available: Iterable[str]) -> None:
        names = list(available)
        for column in self._columns:
            if column not in names:
                close = difflib.get_close_matches(column, names, n=1)
                hint = f"Did you mean `{close[0]}`?" if close else f"Columns: {', '.join(names[:40])}."
                raise MbrlError(f"The reward uses '{column}', which is not a column. {hint}")

    def differences(self) -> list[tuple[str, str]]:
        """Pairs of columns that appear with opposite signs in one sum, as in `a - b` or `b + 2 - a`."""
        pairs: dict[tuple[str, str], None] = {}
        for node in ast.walk(self._tree):
            terms = self._terms(node, 1) if isinstance(node, ast.BinOp) else []
            pairs |= {(plus, minus): None for plus, up in terms for minus, down in terms if up > 0 > down}
        return list(pairs)

    def tracked_pairs(self, states: Iterable[str], setpoints: Iterable[str]) -> list[tuple[str, str]]:
        """The (state, set-point) pairs that it subtracts from one another, in either order."""
        states, setpoints = set(states), set(setpoints)
        both_ways = [pair for first, second in self.differences() for pair in ((first, second), (second, first))]
        return list(dict.fromkeys(pair for pair in both_ways if pair[0] in states and pair[1] in setpoints))

    def substitute(self, replacements: Mapping[str, str | float]) -> "RewardExpression":
        """The same formula with some columns renamed, or replaced by numbers."""
        if all(replacements.get(column, column) == column for column in self._columns):
            return self
        tree = ast.parse(ast.unparse(self._tree), mode="eval")
        called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and id(node) not in called and (name := self._column(node)) is not None:
                new = replacements.get(name, name)
                node.id = f"`{new}`" if isinstance(new, str) else f"({new!r})"
        return RewardExpression(ast.unparse(tree))

    def _placeholder(self, name: str) -> str:
        stem = "column_" + "_" * max(map(len, re.findall("_+", self.text)), default=0)
        self._quoted[placeholder := f"{stem}{len(self._quoted)}"] = name.strip()
        return f" {placeholder} "

    def _column(self, node: ast.Name) -> str | None:
        return None if node.id == "pi" else self._quoted.get(node.id, node.id)

    def _check(self, node: ast.expr, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise MbrlError(f"The reward nests more than {MAX_DEPTH} operations. Simplify it.")
        children: list[ast.expr] = []
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) < 1e300:
                pass
            case ast.Name():
                if (column := self._column(node)) is not None:
                    self._columns[column] = None
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                children = [operand]
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                children = [left, right]
            case ast.Compare(left, ops, others) if all(type(op) in OPERATORS for op in ops):
                children = [left, *others]
            case ast.Call(ast.Name(called), children, []) if (name := ALIASES.get(called, called)) in FUNCTIONS:
                if len(children) != FUNCTIONS[name] and not (name in ("min", "max") and len(children) > 2):
                    raise MbrlError(f"In the reward '{self.text}', give {name} {FUNCTIONS[name]} argument(s).")
            case _:
                raise MbrlError(f"The reward '{self.text}' is not plain arithmetic. {GRAMMAR}")
        for child in children:
            self._check(child, depth + 1)

    def _value(self, node: ast.expr, columns: Mapping[str, Any], xp: Any, one: Any) -> Any:
        """Parts that read no column stay NumPy scalars, which overflow to infinity instead of raising."""

        def value(child: ast.expr) -> Any:
            return self._value(child, columns, xp, one)

        def operand(child: ast.expr) -> Any:
            found = value(child)
            return float(found) if isinstance(found, np.floating) else found

        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name():
                return np.float64(math.pi) if (column := self._column(node)) is None else columns[column]
            case ast.UnaryOp(op, child):
                return OPERATORS[type(op)](value(child))
            case ast.BinOp(left, op, right):
                first, second = operand(left), operand(right)
                constant = isinstance(first, float) and isinstance(second, float)
                return OPERATORS[type(op)](np.float64(first) if constant else first, second)
            case ast.Compare(left, ops, others):
                sides = [operand(side) for side in (left, *others)]
                tests = (OPERATORS[type(op)](*pair) for op, *pair in zip(ops, sides, sides[1:], strict=False))
                return functools.reduce(operator.mul, tests, one)
            case ast.Call(ast.Name(called), arguments):
                return _call(ALIASES.get(called, called), [_spread(operand(child), one) for child in arguments], xp)
        raise AssertionError(node)

    def _terms(self, node: ast.expr, sign: int) -> list[tuple[str, int]]:
        match node:
            case ast.Name() if (column := self._column(node)) is not None:
                return [(column, sign)]
            case ast.UnaryOp(op, operand):
                return self._terms(operand, -sign if isinstance(op, ast.USub) else sign)
            case ast.BinOp(left, ast.Add() | ast.Sub() as op, right):
                return self._terms(left, sign) + self._terms(right, -sign if isinstance(op, ast.Sub) else sign)
        return []


def quoting_pi(text: str, names: Iterable[str]) -> str:
    """Where a column is called pi, that word means the column."""
    return re.sub(r"(`[^`]*`)|\bpi\b", lambda found: found[1] or "`pi`", text) if "pi" in names else text


def _spread(value: Any, one: Any) -> Any:
    return value * one if isinstance(value, float) else value


def _call(name: str, arguments: list[Any], xp: Any) -> Any:
    if name in ("min", "max"):
        return functools.reduce(getattr(xp, f"{name}imum"), arguments)
    if name == "where":
        return xp.where(arguments[0] != 0, *arguments[1:])
    return getattr(xp, name)(*arguments)
