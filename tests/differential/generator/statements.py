"""The kinds of statement, which `--features` selects from."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from generator.aggregates import generate_aggregate
from generator.expressions import Scope
from generator.queries import JOIN_KINDS, QueryBuilder, QueryGenerator, Relation, format_select_list
from generator.sql import (
    NUMERIC_TYPES,
    SCALAR_TYPES,
    Expression,
    Query,
    Statement,
    Type,
    mark_reference_only,
)
from generator.tables import Database

LIMITS = [1, 3, 10, 10, 40, 150]
#: For each type, a small integer that depends on the value.
DIGESTS = {
    Type.INTEGER: "{0} % 97",
    Type.FLOAT: "case when abs({0}) < 1e15 then cast({0} * 16 as bigint) % 97 when {0} > 0 then 98 when {0} < 0 then 99 end",
    Type.DECIMAL: "cast(floor({0} * 100) as bigint) % 97",
    Type.TEXT: "length({0}) + ascii({0}) % 97",
    Type.BOOLEAN: "case when {0} then 1 when not {0} then 2 end",
    Type.DATE: "({0} - date '2020-01-01') % 97",
    Type.TIMESTAMP: "cast(extract(doy from {0}) + extract(hour from {0}) as bigint)",
    Type.BINARY: "case when {0} < cast('x2' as bytea) then 1 when {0} is not null then 2 end",
    Type.APPROXIMATE: "case when {0} is not null then 1 end",
}


class StatementGenerator(QueryGenerator):
    def __init__(self, rng: Random, database: Database, is_large: bool, is_portable: bool) -> None:
        datasets, file = ([database.large], database.large_file) if is_large else (database.small, database.small_file)
        tables = datasets if rng.random() < 0.92 else [*datasets, file, file]
        super().__init__(rng, tables, is_portable or is_large)
        self.is_large = is_large
        self.database = database

    def choose_result_types(self) -> list[Type]:
        extra_type = self.rng.choice([Type.APPROXIMATE, Type.APPROXIMATE, Type.INTEGER_LIST, Type.TEXT_LIST])
        return self.choose_types() + [extra_type] * self.is_chosen(0.25)

    def choose_aggregate_types(self) -> list[Type]:
        types = [*NUMERIC_TYPES * 3, *SCALAR_TYPES, Type.APPROXIMATE, Type.APPROXIMATE]
        return self.rng.choices(types, k=self.rng.randint(1, 3))

    def add_checksum(self, query: Query) -> Query:
        """Reduces a long result to one row, which also depends on which values share a row."""
        relation = self.alias_query(f"({query.sql})", query.types)
        digests = [f"coalesce({DIGESTS[column.type].format(column.sql)}, 101)" for column in relation.columns]
        terms = digests + [f"{left} * {right}" for left, right in pairwise(digests)]
        outputs = ["count(*)", *(f"sum({term})" for term in terms)]
        return Query(f"select {format_select_list(outputs)} from {relation.sql}", [Type.INTEGER] * len(outputs))

    def shorten_result(self, query: Query) -> Query:
        if Type.APPROXIMATE in query.types or self.is_chosen(0.5):
            return self.add_checksum(query)
        return self.add_order_by(query, LIMITS)

    def generate_filter(self) -> Query:
        table = self.generate_table()
        key, predicate = table.columns[0].sql, self.generate_predicate(Scope(table.columns, []), self.rng.randrange(4))
        return Query(f"select count(*), sum({key}) from {table.sql} where {predicate}", [Type.INTEGER] * 2)

    def generate_top_n(self) -> Query:
        table = self.generate_table()
        scope = Scope(table.columns, [])
        keys = [self.generate_key(scope) for _ in range(self.rng.choice([1, 1, 2, 3]))]
        outputs = keys
        if self.is_chosen(0.6):
            keys = [*keys, table.columns[0]]
            outputs = keys + self.rng.sample(table.columns, 2)
        source = f"{table.sql}{self.generate_where(scope)}"
        order = ", ".join(key.sql + self.generate_direction() for key in keys) + self.generate_limit(LIMITS)
        sql = f"select {format_select_list([output.sql for output in outputs])} from {source} order by {order}"
        return Query(sql, [output.type for output in outputs], is_ordered=True)

    def group_relation(self, relation: Relation) -> Query:
        scope = Scope(relation.columns, [])
        keys, group_by = self.generate_group_keys(scope) if self.is_chosen(0.85) else ([], "")
        outputs = keys + [generate_aggregate(self, scope, kind) for kind in self.choose_aggregate_types()]
        clauses = self.generate_where(scope) + group_by + self.generate_having(scope)
        sql = f"select {format_select_list([output.sql for output in outputs])} from {relation.sql}{clauses}"
        query = Query(sql, [output.type for output in outputs])
        has_few_groups = all(key.sql.endswith((".k", ".u", ".b")) for key in keys)
        return query if has_few_groups or not self.is_large else self.shorten_result(query)

    def generate_table_grouping(self) -> Query:
        return self.group_relation(self.generate_table())

    def generate_many_groups(self) -> Query:
        """Enough groups to be hashed, over enough rows that several threads must merge them."""
        table = self.generate_table()
        keys = [
            self.generate_key(Scope(table.columns[1:], [])),
            self.rng.choice([table.columns[0], self.generate_key(Scope(table.columns, []))]),
        ]
        arguments = self.rng.sample([column for column in table.columns[1:] if column.type in NUMERIC_TYPES], 3)
        aggregates = [
            Expression(f"{self.rng.choice(['sum', 'min', 'max'])}({column.sql})", column.type) for column in arguments
        ]
        outputs = keys + aggregates
        sql = f"select {format_select_list([output.sql for output in outputs])} from {table.sql} group by 1, 2"
        return self.add_checksum(Query(sql, [output.type for output in outputs]))

    def generate_large_join(self) -> Query:
        large, small = self.generate_table(), self.generate_table(self.rng.choice(self.database.small))
        condition = self.generate_link(large.columns, small.columns[:1], ["=", "is not distinct from"])
        sql = f"{large.sql} {self.rng.choice(JOIN_KINDS[:3])} {small.sql} on {condition}"
        return self.group_relation(Relation(sql, large.columns + small.columns))

    def generate_large_window(self) -> Query:
        return self.add_checksum(self.generate_window([], [Type.INTEGER, self.choose_type()], 0))

    def generate_subquery_pair(self) -> Query:
        """Subqueries that differ only in their filter, which plan deduplication must tell apart."""
        table, result_type = self.generate_table(), self.rng.choice(NUMERIC_TYPES)
        scope = Scope(table.columns, [])
        output, suffix = generate_aggregate(self, scope, result_type).sql, ""
        if self.is_chosen(0.3) and (column := self.choose_column(scope, [result_type])):
            output, suffix = column.sql, f" order by 1{self.generate_direction()} limit 1"
        left, right = (
            f"(select {output} from {table.sql} where {self.generate_predicate(scope, 0)}{suffix})" for _ in range(2)
        )
        if self.is_chosen(0.3):
            return Query(f"{left} union all {right}", [result_type])
        return Query(f"select {format_select_list([left, right])}", [result_type] * 2)

    def generate_scalars(self) -> Query:
        table, types = self.generate_table(), self.choose_result_types()
        outputs = [self.generate_expression(Scope(table.columns, []), kind, 3) for kind in types]
        return Query(f"select {format_select_list(outputs)} from {table.sql}", types)

    def generate_time_zone(self) -> Query:
        table = self.generate_table(self.rng.choice(self.database.small))
        column = self.choose_column(Scope(table.columns, []), [Type.TIMESTAMP])
        assert column
        zone = self.rng.choice(["Europe/Berlin", "America/New_York", "Asia/Kolkata", "UTC"])
        instant = column.sql + mark_reference_only(" at time zone 'UTC'")
        local_time = Expression(f"({instant} at time zone '{zone}')", Type.TIMESTAMP)
        return self.select_from(Relation(table.sql, [local_time]), [], [Type.TIMESTAMP, self.choose_type()], 0)

    def generate_joins(self) -> Query:
        relation = self.generate_table()
        for _ in range(self.rng.choice([1, 1, 2])):
            right = self.generate_derived_table([], 0) if self.is_chosen(0.25) else self.generate_table()
            relation = self.generate_join(relation, right, [])
        return (
            self.group_relation(relation)
            if self.is_chosen(0.25)
            else self.select_from(relation, [], self.choose_result_types(), 0)
        )

    def generate_using_joins(self) -> Query:
        """Each side has the shared columns and one of its own, so `*` shows how the shared ones are merged."""
        shared_types = [Type.INTEGER, *self.choose_types(1) * self.is_chosen(0.4)]
        shared_names = [f"c{index}" for index in range(len(shared_types))]
        sql, types = "", list(shared_types)
        for index in range(self.rng.choice([2, 2, 3])):
            types.append(self.choose_type())
            query = self.generate_select([], [*shared_types, types[-1]], 0)
            side = f"({query.sql}) {self.create_alias()} ({', '.join(shared_names)}, own{index})"
            kind = self.rng.choice(JOIN_KINDS)
            joins = [f" natural {kind} {side}", f" {kind} {side} using ({', '.join(shared_names)})"]
            sql += self.rng.choice(joins) if sql else side
        scope = Scope([Expression(name, kind) for name, kind in zip(shared_names, shared_types, strict=True)], [])
        return Query(f"select * from {sql}{self.generate_where(scope)}", types)

    def generate_lateral(self) -> Query:
        left = self.generate_table()
        if self.is_chosen(0.2) and (
            column := self.choose_column(Scope(left.columns, []), [Type.INTEGER_LIST, Type.TEXT_LIST])
        ):
            element_type = Type.TEXT if column.type is Type.TEXT_LIST else Type.INTEGER
            right = self.alias_query(f"unnest({column.sql})", [element_type])
            right = Relation(f"{right.sql} (c0)", right.columns)
        else:
            right = self.generate_derived_table(left.columns, 1)
        condition = self.rng.choice(["true", self.generate_link(left.columns, right.columns, ["=", "<"])])
        join = self.rng.choice([f", lateral {right.sql}", f" left join lateral {right.sql} on {condition}"])
        outputs = [left.columns[0], *right.columns]
        where = self.generate_where(Scope(outputs, []))
        sql = f"select {format_select_list([output.sql for output in outputs])} from {left.sql}{join}{where}"
        return Query(sql, [output.type for output in outputs])

    def generate_correlated(self) -> Query:
        table, depth = self.generate_table(), self.rng.choice([0, 0, 1, 2])
        key = table.columns[0].sql
        if self.is_chosen(0.5):
            predicate = self.generate_subquery(table.columns, Type.BOOLEAN, depth)
            return Query(f"select {key} from {table.sql} where {predicate}", [Type.INTEGER])
        result_type = self.rng.choice([self.choose_type(), Type.BOOLEAN])
        subquery = self.generate_subquery(table.columns, result_type, depth)
        return Query(f"select {format_select_list([key, subquery])} from {table.sql}", [Type.INTEGER, result_type])

    def generate_block(self, builder: QueryBuilder, depth: int) -> Query:
        query = builder([], self.choose_types(), depth)
        is_sorted = not query.is_ordered and self.is_chosen(0.3)
        return self.add_order_by(query, self.rng.choice([[], [2, 5]])) if is_sorted else query


@dataclass(frozen=True)
class Feature:
    weight: int
    is_large: bool
    generate: Callable[[StatementGenerator], Query]


FEATURES = {
    "filter": Feature(8, True, StatementGenerator.generate_filter),
    "top_n": Feature(6, True, StatementGenerator.generate_top_n),
    "grouping": Feature(6, True, StatementGenerator.generate_table_grouping),
    "many_groups": Feature(1, True, StatementGenerator.generate_many_groups),
    "subquery_pair": Feature(2, True, StatementGenerator.generate_subquery_pair),
    "large_join": Feature(1, True, StatementGenerator.generate_large_join),
    "large_window": Feature(1, True, StatementGenerator.generate_large_window),
    "scalar": Feature(14, False, StatementGenerator.generate_scalars),
    "time_zone": Feature(1, False, StatementGenerator.generate_time_zone),
    "small_grouping": Feature(8, False, StatementGenerator.generate_table_grouping),
    "join": Feature(10, False, StatementGenerator.generate_joins),
    "using": Feature(4, False, StatementGenerator.generate_using_joins),
    "lateral": Feature(6, False, StatementGenerator.generate_lateral),
    "subquery": Feature(18, False, StatementGenerator.generate_correlated),
    "window": Feature(8, False, lambda self: self.generate_window([], self.choose_aggregate_types(), 0)),
    "set_operation": Feature(6, False, lambda self: self.generate_block(self.generate_set_operation, 1)),
    "cte": Feature(4, False, lambda self: self.generate_block(self.generate_cte, 1)),
    "nested": Feature(6, False, lambda self: self.generate_block(self.generate_query, 2)),
}


def generate_statement(rng: Random, database: Database, feature_names: list[str], is_portable: bool) -> Statement:
    """With `is_portable`, statements on small tables also leave out the functions that DuckDB lacks."""
    [name] = rng.choices(feature_names, [FEATURES[name].weight for name in feature_names])
    generator = StatementGenerator(rng, database, FEATURES[name].is_large, is_portable)
    query = FEATURES[name].generate(generator)
    return Statement(name, query, generator.bindings, FEATURES[name].is_large)
