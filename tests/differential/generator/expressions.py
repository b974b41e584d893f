"""Typed scalar expressions and predicates over the columns in scope."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from generator import templates
from generator.columns import COLUMNS
from generator.sql import SCALAR_TYPES, Expression, Type, format_literal, mark_parameter

PLACEHOLDER = re.compile(r"\{(\w+)\}")
COLUMN_BY_TYPE = {column.type: column for column in reversed(COLUMNS)}


@dataclass(frozen=True)
class Scope:
    columns: list[Expression]
    #: The columns of all enclosing queries.
    outer_columns: list[Expression]
    #: Generates a subquery expression of a type, correlated with the given columns; `None` where none is allowed.
    generate_subquery: Callable[[list[Expression], Type], str] | None = None

    @property
    def visible_columns(self) -> list[Expression]:
        return self.columns + self.outer_columns

    def to_local(self) -> Scope:
        """For the argument of an aggregate, which outer columns would move to the outer query."""
        return Scope(self.columns, [])


class ExpressionGenerator:
    def __init__(self, rng: Random, is_portable: bool) -> None:
        self.rng = rng
        self.is_portable = is_portable
        self.bindings: tuple[list[Any], list[Any]] = ([], [])

    def is_chosen(self, probability: float) -> bool:
        return self.rng.random() < probability

    def choose_constant(self, name: str) -> str:
        return self.rng.choice(templates.CONSTANTS[name])

    def choose_type(self) -> Type:
        return self.rng.choice([*SCALAR_TYPES, Type.INTEGER, Type.INTEGER, Type.FLOAT, Type.TEXT])

    def choose_column(self, scope: Scope, types: list[Type]) -> Expression | None:
        columns = scope.outer_columns if scope.outer_columns and self.is_chosen(0.2) else scope.columns
        candidates = [column for column in columns if column.type in types]
        return self.rng.choice(candidates) if candidates else None

    def choose_value(self, operand: Expression) -> Any:
        column = COLUMN_BY_TYPE[operand.type]
        if column.special_values and self.is_chosen(0.25):
            return self.rng.choice(column.special_values)
        if operand.samples and self.is_chosen(0.8):
            return self.rng.choice(operand.samples)
        return column.make_value(self.rng.randint(-2, 6))

    def generate_literal(self, operand: Expression) -> str:
        """A constant of the type of `operand`, often one of its values."""
        if operand.type not in SCALAR_TYPES or self.is_chosen(0.04):
            return f"cast(null as {operand.type.value})"
        return format_literal(self.choose_value(operand))

    def generate_comparand(self, column: Expression) -> str:
        """A literal or a parameter to compare `column` with."""
        if not column.samples or column.type is Type.BINARY or self.is_chosen(0.6):
            return self.generate_literal(column)
        for values in self.bindings:
            values.append(self.choose_value(column))
        return mark_parameter(len(self.bindings[0]) - 1)

    def generate_expression(self, scope: Scope, result_type: Type, depth: int) -> str:
        if result_type is Type.APPROXIMATE:
            return self.expand_template(scope, result_type, 1)
        if result_type in SCALAR_TYPES:
            if scope.generate_subquery and self.is_chosen(0.12):
                return scope.generate_subquery(scope.visible_columns, result_type)
            if depth > 0 and self.is_chosen(0.6):
                if result_type is Type.BOOLEAN:
                    return self.generate_predicate(scope, depth - 1)
                return self.expand_template(scope, result_type, depth)
        column = self.choose_column(scope, [result_type])
        if column and (result_type not in SCALAR_TYPES or self.is_chosen(0.88)):
            return column.sql
        return self.generate_literal(Expression("", result_type))

    def expand_template(self, scope: Scope, result_type: Type, depth: int) -> str:
        choices = templates.PORTABLE.get(result_type, [])
        if not self.is_portable:
            choices = choices + templates.POSTGRES_ONLY.get(result_type, [])
        if result_type is not Type.APPROXIMATE and (not choices or self.is_chosen(0.2)):
            choices = templates.GENERIC

        def expand(placeholder: re.Match[str]) -> str:
            name = placeholder[1]
            if name in templates.CONSTANTS:
                return self.choose_constant(name)
            return self.generate_expression(scope, result_type if name == "T" else Type[name.upper()], depth - 1)

        return PLACEHOLDER.sub(expand, self.rng.choice(choices))

    def generate_predicate(self, scope: Scope, depth: int) -> str:
        if depth > 0 and self.is_chosen(0.45):
            left, right = (self.generate_predicate(scope, depth - 1) for _ in range(2))
            return f"({self.rng.choice(['', '', '', 'not '])}({left} {self.rng.choice(['and', 'or'])} {right}))"
        if scope.generate_subquery and self.is_chosen(0.3):
            return scope.generate_subquery(scope.visible_columns, Type.BOOLEAN)
        if self.is_chosen(0.15):
            return self.expand_template(scope, Type.BOOLEAN, 1)
        # A column against constants is the form that shards answer from their indexes.
        if self.is_chosen(0.65) and (column := self.choose_column(scope, SCALAR_TYPES)):
            return self.generate_comparison(column.sql, lambda: self.generate_comparand(column))
        operand_type = self.choose_type()
        left = self.generate_expression(scope, operand_type, depth)
        return self.generate_comparison(left, lambda: self.generate_expression(scope, operand_type, 0))

    def generate_comparison(self, left: str, generate_right: Callable[[], str]) -> str:
        negation = self.choose_constant("not")
        match self.rng.randrange(10):
            case 0:
                return f"({left} is {negation}null)"
            case 1:
                return f"({left} is {negation}distinct from {generate_right()})"
            case 2:
                return f"({left} {negation}between {generate_right()} and {generate_right()})"
            case 3 | 4:
                items = [generate_right() for _ in range(self.rng.choice([1, 2, 3, 6]))]
                return f"({left} {negation}in ({', '.join(items)}))"
            case _:
                return f"({left} {self.choose_constant('comparison')} {generate_right()})"

    def generate_key(self, scope: Scope) -> Expression:
        """A grouping or sort key. It is never a bare constant, which would be read as a column position."""
        local = scope.to_local()
        column = self.choose_column(local, SCALAR_TYPES)
        assert column, "every relation has a scalar column"
        if self.is_chosen(0.25):
            sql = self.expand_template(local, column.type, 1)
            if any(other.sql in sql for other in local.columns):
                return Expression(sql, column.type)
        return column

    def generate_direction(self) -> str:
        return self.rng.choice(["", " desc"]) + self.rng.choice(["", "", " nulls first", " nulls last"])
