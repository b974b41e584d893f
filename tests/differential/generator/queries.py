"""Query blocks that nest: relations, joins, groupings, windows, set operations and subqueries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from random import Random

from generator.aggregates import generate_aggregate, generate_window_call
from generator.expressions import ExpressionGenerator, Scope
from generator.sql import SCALAR_TYPES, Expression, Query, Type
from generator.tables import ALL_COLUMNS, Table

JOIN_KINDS = ["join", "left join", "right join", "full join"]

type Columns = list[Expression]
#: Takes the outer columns, the result types and the remaining nesting depth.
type QueryBuilder = Callable[[Columns, list[Type], int], Query]


@dataclass(frozen=True)
class Relation:
    """An item of FROM. The first column of a table is its unique key."""

    sql: str
    columns: Columns


def format_select_list(expressions: list[str]) -> str:
    return ", ".join(f"{sql} as c{index}" for index, sql in enumerate(expressions))


class QueryGenerator(ExpressionGenerator):
    def __init__(self, rng: Random, tables: list[Table], is_portable: bool) -> None:
        super().__init__(rng, is_portable)
        self.tables = tables
        self.alias_numbers = count()
        #: Subqueries multiply, so a statement has a limit on their number as well as their depth.
        self.subquery_budget = 3

    def create_alias(self) -> str:
        return f"t{next(self.alias_numbers)}"

    def choose_types(self, max_count: int = 3) -> list[Type]:
        return [self.choose_type() for _ in range(self.rng.randint(1, max_count))]

    def create_scope(self, columns: Columns, outer: Columns, depth: int) -> Scope:
        allows_subquery = depth > 0 and self.subquery_budget > 0
        return Scope(columns, outer, partial(self.generate_subquery, depth=depth - 1) if allows_subquery else None)

    def generate_table(self, table: Table | None = None) -> Relation:
        table, alias = table or self.rng.choice(self.tables), self.create_alias()
        columns = []
        for column in ALL_COLUMNS:
            sql = f"cast({alias}.j as text)" if column.name == "j" else f"{alias}.{column.name}"
            columns.append(Expression(sql, column.type, table.samples[column.name]))
        return Relation(f"{table.name} {alias}", columns)

    def alias_query(self, source: str, types: list[Type]) -> Relation:
        """`source` is a parenthesized query or the name of a CTE."""
        alias = self.create_alias()
        return Relation(
            f"{source} {alias}", [Expression(f"{alias}.c{index}", kind) for index, kind in enumerate(types)]
        )

    def generate_derived_table(self, outer: Columns, depth: int) -> Relation:
        query = self.generate_query(outer, [Type.INTEGER, *self.choose_types()], depth)
        return self.alias_query(f"({query.sql})", query.types)

    def generate_relation(self, outer: Columns, depth: int) -> Relation:
        if depth > 0 and self.is_chosen(0.2):
            return self.generate_derived_table(outer, depth - 1)
        if depth > 0 and self.is_chosen(0.15):
            return self.generate_join(self.generate_table(), self.generate_table(), outer)
        return self.generate_table()

    def generate_link(self, left: Columns, right: Columns, operators: list[str]) -> str:
        """A comparison between a column of each side."""
        types = [Type.INTEGER] if self.is_chosen(0.5) else SCALAR_TYPES
        by_type = {kind: [column for column in right if column.type is kind] for kind in types}
        candidates = [column for column in left if by_type.get(column.type)]
        if not candidates:
            return "true"
        column = self.rng.choice(candidates)
        return f"{column.sql} {self.rng.choice(operators)} {self.rng.choice(by_type[column.type]).sql}"

    def generate_join(self, left: Relation, right: Relation, outer: Columns) -> Relation:
        kind, columns = self.rng.choice(JOIN_KINDS), left.columns + right.columns
        if self.is_chosen(0.06):
            return Relation(f"{left.sql} cross join {right.sql}", columns)
        operators = ["=", "=", "=", "is not distinct from", "<", "<>"]
        # PostgreSQL needs an equality for a full join.
        conditions = [self.generate_link(left.columns, right.columns, ["="] if kind == "full join" else operators)]
        if self.is_chosen(0.3):
            conditions.append(self.generate_link(left.columns, right.columns, operators))
        if self.is_chosen(0.3):
            conditions.append(self.generate_predicate(Scope(columns, outer), 0))
        return Relation(f"{left.sql} {kind} {right.sql} on {' and '.join(f'({sql})' for sql in conditions)}", columns)

    def generate_where(self, scope: Scope) -> str:
        conditions = []
        if scope.outer_columns and self.is_chosen(0.8):
            operators = ["=", "=", "=", "<", ">=", "<>", "is not distinct from"]
            conditions.append(f"({self.generate_link(scope.columns, scope.outer_columns, operators)})")
        if self.is_chosen(0.35 if conditions else 0.6):
            conditions.append(self.generate_predicate(scope, self.rng.randrange(3)))
        return f" where {self.rng.choice([' and ', ' and ', ' or ']).join(conditions)}" if conditions else ""

    def select_from(self, relation: Relation, outer: Columns, types: list[Type], depth: int) -> Query:
        scope = self.create_scope(relation.columns, outer, depth)
        outputs = [self.generate_expression(scope, kind, self.rng.randrange(3)) for kind in types]
        distinct = "distinct " if Type.APPROXIMATE not in types and self.is_chosen(0.12) else ""
        return Query(
            f"select {distinct}{format_select_list(outputs)} from {relation.sql}{self.generate_where(scope)}", types
        )

    def generate_select(self, outer: Columns, types: list[Type], depth: int) -> Query:
        return self.select_from(self.generate_relation(outer, depth), outer, types, depth)

    def generate_group_keys(self, scope: Scope) -> tuple[Columns, str]:
        """The keys, and their GROUP BY clause."""
        has_grouping_sets = self.is_chosen(0.15)
        keys = [self.generate_key(scope) for _ in range(self.rng.choice([1, 1, 1, 2, 2, 3]))]
        keys = list({key.sql: key for key in keys}.values())
        key_list = ", ".join(key.sql for key in keys)
        if has_grouping_sets:
            key_list = self.rng.choice(["rollup ({})", "rollup ({})", "cube ({})", "grouping sets (({}), ())"]).format(
                key_list
            )
        return keys, f" group by {key_list}"

    def generate_having(self, scope: Scope) -> str:
        if self.is_chosen(0.75):
            return ""
        aggregate = generate_aggregate(
            self, scope, self.rng.choice([Type.INTEGER, Type.INTEGER, Type.FLOAT, Type.TEXT])
        )
        return f" having {self.generate_comparison(aggregate.sql, lambda: self.generate_literal(aggregate))}"

    def generate_grouping(self, outer: Columns, types: list[Type], depth: int, has_keys: bool = True) -> Query:
        relation = self.generate_relation(outer, depth)
        scope = self.create_scope(relation.columns, outer, depth)
        keys, group_by = self.generate_group_keys(scope) if has_keys else ([], "")
        outputs = []
        for kind in types:
            key = self.choose_column(Scope(keys, []), [kind]) if self.is_chosen(0.6) else None
            output = key or generate_aggregate(self, scope, kind)
            is_wrapped = kind in SCALAR_TYPES and self.is_chosen(0.15)
            fallback = self.generate_expression(Scope([], outer), kind, 0)
            outputs.append(f"coalesce({output.sql}, {fallback})" if is_wrapped else output.sql)
        clauses = self.generate_where(scope) + group_by + self.generate_having(scope)
        return Query(f"select {format_select_list(outputs)} from {relation.sql}{clauses}", types)

    def generate_window(self, outer: Columns, types: list[Type], depth: int) -> Query:
        table = self.generate_table()
        scope = self.create_scope(table.columns, outer, depth)
        outputs = [
            generate_window_call(self, scope, table.columns[0].sql, kind)
            if index == len(types) - 1 or self.is_chosen(0.4)
            else self.generate_expression(scope, kind, 0)
            for index, kind in enumerate(types)
        ]
        distinct = "distinct " if Type.APPROXIMATE not in types and self.is_chosen(0.1) else ""
        return Query(
            f"select {distinct}{format_select_list(outputs)} from {table.sql}{self.generate_where(scope)}", types
        )

    def generate_set_operation(self, outer: Columns, types: list[Type], depth: int) -> Query:
        sql = f"({self.generate_query(outer, types, depth - 1).sql})"
        for _ in range(self.rng.choice([1, 1, 1, 2])):
            operator = self.rng.choice(["union", "intersect", "except"]) + self.rng.choice(["", " all"])
            sql += f" {operator} ({self.generate_query(outer, types, depth - 1).sql})"
        return Query(sql, types)

    def generate_cte(self, outer: Columns, types: list[Type], depth: int) -> Query:
        name = f"w{next(self.alias_numbers)}"
        definition = self.generate_query(outer, [Type.INTEGER, *types[:2], self.choose_type()], depth - 1)
        relation = self.alias_query(name, definition.types)
        if self.is_chosen(0.5):
            relation = self.generate_join(relation, self.alias_query(name, definition.types), outer)
        return Query(
            f"with {name} as ({definition.sql}) {self.select_from(relation, outer, types, depth - 1).sql}", types
        )

    def add_order_by(self, query: Query, limits: list[int]) -> Query:
        """Sorts by every column, so that rows which tie are identical and any limit is deterministic."""
        positions = self.rng.sample(range(len(query.types)), len(query.types))
        keys = [self.rng.choice([f"c{index}", str(index + 1)]) + self.generate_direction() for index in positions]
        return Query(
            f"{query.sql} order by {', '.join(keys)}{self.generate_limit(limits)}", query.types, is_ordered=True
        )

    def generate_limit(self, limits: list[int]) -> str:
        if not limits:
            return ""
        limit, offset = self.rng.choice(limits), self.rng.choice(["", "", " offset 1", " offset 4"])
        return f"{offset} fetch first {limit} rows only" if self.is_chosen(0.1) else f" limit {limit}{offset}"

    def generate_query(self, outer: Columns, types: list[Type], depth: int, limits: list[int] | None = None) -> Query:
        """Any query block. With `limits` it has one of them as its LIMIT."""
        builders: list[QueryBuilder] = [partial(self.generate_grouping, has_keys=False), self.generate_window]
        builders += [self.generate_select] * 5 + [self.generate_grouping] * 2
        if depth > 0:
            builders += [self.generate_set_operation, self.generate_cte]
        query = self.rng.choice(builders)(outer, types, max(depth, 0))
        if limits or self.is_chosen(0.2):
            return self.add_order_by(query, limits or [0, 1, 2, 3, 5, 5])
        return query

    def generate_subquery(self, outer: Columns, result_type: Type, depth: int) -> str:
        """A scalar subquery or, for a boolean, an EXISTS, IN, ANY or ALL."""
        self.subquery_budget -= 1
        scope, negation = Scope(outer, []), self.choose_constant("not")
        correlated = outer if self.is_chosen(0.85) else []
        if result_type is not Type.BOOLEAN:
            if self.is_chosen(0.6):
                return f"({self.generate_grouping(correlated, [result_type], depth, has_keys=False).sql})"
            return f"({self.generate_query(correlated, [result_type], depth, limits=[1]).sql})"
        if self.is_chosen(0.35):
            return f"({negation}exists ({self.generate_query(correlated, self.choose_types(2), depth).sql}))"
        operand_type, comparison = self.choose_type(), self.choose_constant("comparison")
        operand = self.generate_expression(scope, operand_type, 0)
        if self.is_chosen(0.2):
            return f"({operand} {comparison} {self.generate_subquery(outer, operand_type, depth)})"
        operator = self.rng.choice([f"{negation}in", f"{negation}in", f"{comparison} any", f"{comparison} all"])
        return f"({operand} {operator} ({self.generate_query(correlated, [operand_type], depth).sql}))"
