"""Calls of aggregate and window functions whose results do not depend on the order of input rows."""

from generator.expressions import ExpressionGenerator, Scope
from generator.sql import NUMERIC_TYPES, ORDERED_TYPES, SCALAR_TYPES, Expression, Type, cast_in_reference


def generate_aggregate(generator: ExpressionGenerator, scope: Scope, result_type: Type, window: str = "") -> Expression:
    """An aggregate of `result_type`; with `window`, which is an OVER clause, a window function."""
    rng, scope = generator.rng, scope.to_local()

    def generate_argument(types: list[Type]) -> str:
        return generator.generate_expression(scope, rng.choice(types), int(generator.is_chosen(0.3)))

    distinct = "distinct " if not window and generator.is_chosen(0.12) else ""
    allows_ordering = not window and not generator.is_portable
    if result_type is Type.APPROXIMATE:
        call = f"avg({distinct}{generate_argument(NUMERIC_TYPES)})"
        if allows_ordering and generator.is_chosen(0.3):
            argument = generate_argument([Type.INTEGER])
            call = rng.choice([f"variance({argument})", f"percentile_cont(0.3) within group (order by {argument})"])
    elif result_type is Type.INTEGER and generator.is_chosen(0.4):
        distinct = "distinct " if not window and generator.is_chosen(0.5) else ""
        call = rng.choice(["count(*)", f"count({distinct}{generate_argument(SCALAR_TYPES)})"])
    elif result_type is Type.BOOLEAN:
        call = f"{rng.choice(['bool_and', 'bool_or'])}({generate_argument([Type.BOOLEAN])})"
    elif result_type not in ORDERED_TYPES:
        # PostgreSQL has no minimum of binary strings.
        minimum = generate_aggregate(generator, scope, Type.DATE, window)
        return Expression(f"cast(cast({minimum.sql} as text) as bytea)", result_type)
    elif allows_ordering and generator.is_chosen(0.1) and (column := generator.choose_column(scope, [result_type])):
        calls = [f"{name} within group (order by {column.sql})" for name in ("mode()", "percentile_disc(0.5)")]
        if result_type is Type.TEXT:
            calls.append(f"string_agg({column.sql}, ',' order by {column.sql})")
        call = rng.choice(calls)
    else:
        function = rng.choice(["min", "max", *["sum"] * 2 * (result_type in NUMERIC_TYPES)])
        call = f"{function}({distinct}{generate_argument([result_type])})"
    if generator.is_chosen(0.15):
        call += f" filter (where {generator.generate_predicate(scope, 0)})"
    call += window
    is_integer_sum = result_type is Type.INTEGER and call.startswith("sum")
    return Expression(cast_in_reference(call, Type.INTEGER) if is_integer_sum else call, result_type)


def generate_frame(generator: ExpressionGenerator, unit: str) -> str:
    start = generator.rng.choice(["unbounded preceding", "2 preceding", "1 preceding", "current row"])
    end = generator.rng.choice(["unbounded following", "3 following", "1 following", "current row"])
    if generator.is_chosen(0.15):
        start, end = generator.rng.choice([("3 preceding", "1 preceding"), ("1 following", "2 following")])
    return f" {unit} between {start} and {end}"


def generate_window_call(generator: ExpressionGenerator, scope: Scope, unique_key: str, result_type: Type) -> str:
    """Functions that tell peers apart get `unique_key` as their last sort key."""
    rng, scope = generator.rng, scope.to_local()
    partition = f"partition by {generator.generate_key(scope).sql} " if generator.is_chosen(0.6) else ""
    key = generator.generate_key(scope)
    by_peers = f"{partition}order by {key.sql}{generator.generate_direction()}"
    by_rows = f"{by_peers}, {unique_key}"
    if result_type is Type.INTEGER and generator.is_chosen(0.4):
        ranks = [f"{name}() over ({by_peers})" for name in ("rank", "dense_rank")]
        return rng.choice([*ranks, f"row_number() over ({by_rows})", f"ntile(3) over ({by_rows})"])
    if result_type is Type.APPROXIMATE and generator.is_chosen(0.4):
        return f"{rng.choice(['percent_rank', 'cume_dist'])}() over ({by_peers})"
    if generator.is_chosen(0.35) and (column := generator.choose_column(scope, [result_type])):
        if generator.is_chosen(0.5):
            rest = rng.choice(["", ", 2", f", 1, {column.sql}"])
            return f"{rng.choice(['lag', 'lead'])}({column.sql}{rest}) over ({by_rows})"
        call = rng.choice(["first_value({})", "last_value({})", "nth_value({}, 2)"]).format(column.sql)
        return f"{call} over ({by_rows}{generate_frame(generator, 'rows')})"
    windows = [partition.strip(), by_peers]
    # A moving frame with an unbounded end takes quadratic time in PostgreSQL.
    if not generator.is_portable:
        windows += [by_rows + generate_frame(generator, "rows"), by_peers + generate_frame(generator, "groups")]
        if key.type in NUMERIC_TYPES:
            windows += [by_peers + generate_frame(generator, "range")] * 2
    return generate_aggregate(generator, scope, result_type, f" over ({rng.choice(windows)})").sql
