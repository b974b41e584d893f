"""Scalar expressions by result type. `{integer}` is any integer expression, and likewise for the other types.

`{T}` is the result type, and the names in `CONSTANTS` choose a constant. No template can fail or overflow, and none
turns a float into text, which would tell -0.0 from 0.0.
"""

from generator.sql import Type, cast_in_reference

CONSTANTS = {
    "factor": ["2", "3", "(-2)", "5"],
    "count": ["0", "1", "2", "3"],
    "position": ["1", "2", "3"],
    "comparison": ["=", "<>", "<", "<=", ">", ">="],
    "not": ["", "not "],
    "pattern": ["'a%'", "'%b%'", "'_b%'", "'%1'", "'%a%1%'", "'%'", "'A%'", "'%本%'", "'ab'", "'%ng lo%'"],
    "interval": [f"interval '{text}'" for text in ("1 day", "17 hours", "90 minutes", "1 month", "1 year", "-3 days")],
    "fractional_interval": [
        f"interval '{text}'" for text in ("1.5 days", "0.25 seconds", "1 day 02:03:04", "1.5 months")
    ],
    "date_field": ["year", "month", "day", "dow", "doy", "quarter", "week"],
    "time_field": ["year", "day", "hour", "minute"],
    "unit": ["'year'", "'quarter'", "'month'", "'week'", "'day'", "'hour'", "'minute'"],
}

GENERIC = [
    "coalesce({T}, {T})",
    "nullif({T}, {T})",
    "case when {boolean} then {T} else {T} end",
    "case when {boolean} then {T} when {boolean} then {T} end",
    "case {integer} when {count} then {T} when {integer} then {T} else {T} end",
]
ORDERED = ["greatest({T}, {T})", "least({T}, {T})"]
ARITHMETIC = ["({T} + {T})", "({T} - {T})", "({T} * {factor})", "(- {T})", "abs({T})"]

#: These mean the same in PostgreSQL and DuckDB.
PORTABLE = {
    Type.INTEGER: [
        *ORDERED,
        *ARITHMETIC,
        "({integer} / {factor})",
        "({integer} % {factor})",
        "({integer} % 100 * ({integer} % 100))",
        "length({text})",
        "strpos({text}, 'b')",
        "({date} - {date})",
        "cast({decimal} as bigint)",
        "cast(extract({date_field} from {date}) as bigint)",
        "cast(extract({time_field} from {timestamp}) as bigint)",
        "({integer_list})[{position}]",
    ],
    Type.FLOAT: [
        *ORDERED,
        *ARITHMETIC,
        "({float} / 2)",
        "({float} + {integer})",
        "floor({float})",
        "ceil({float})",
        "cast({integer} as double precision)",
    ],
    Type.DECIMAL: [
        *ORDERED,
        *ARITHMETIC,
        "({decimal} * 1.5)",
        "({decimal} + {integer})",
        "round({decimal}, 1)",
        "floor({decimal})",
        "cast({decimal} as decimal(18,1))",
        "cast({integer} as decimal(18,2))",
    ],
    Type.TEXT: [
        *ORDERED,
        "({text} || {text})",
        "concat({text}, '-', {text})",
        "upper({text})",
        "lower({text})",
        "trim({text})",
        "reverse({text})",
        "substr({text}, {position}, {count})",
        "left({text}, {count})",
        "right({text}, {position})",
        "replace({text}, 'a', 'bb')",
        "lpad({text}, {position}, '*')",
        "cast({integer} as text)",
        "cast({date} as text)",
        "({text_list})[{position}]",
    ],
    Type.BOOLEAN: [
        "({text} {not}like {pattern})",
        "({text} {not}ilike {pattern})",
        "starts_with({text}, 'a')",
        "({boolean} is {not}true)",
        "({boolean} is {not}false)",
        "({integer} {comparison} {float})",
        "({integer} {comparison} {decimal})",
        "({date} {comparison} {timestamp})",
        "({integer_list} is {not}null)",
    ],
    Type.DATE: [*ORDERED, "({date} + {factor})", "({date} - {count})", "cast({timestamp} as date)"],
    Type.TIMESTAMP: [
        *ORDERED,
        "({timestamp} + {interval})",
        "({timestamp} - {interval})",
        "({date} + {interval})",
        "cast({date} as timestamp)",
        cast_in_reference("date_trunc({unit}, {timestamp})", Type.TIMESTAMP),
    ],
    Type.APPROXIMATE: ["({decimal} / 7)", "({decimal} / nullif({decimal}, 0))", "({float} / 3)", "({integer} / 3.0)"],
}

POSTGRES_ONLY = {
    Type.INTEGER: [
        "({integer} / nullif({integer}, 0))",
        "(cast({integer} as bigint) << {count})",
        "({integer} & 6)",
        "cast(sign({integer}) as bigint)",
        "cast(least(greatest({float}, -1000), 1000) as bigint)",
        "cast(cast({integer} as text) as bigint)",
        "cardinality({text_list})",
        "octet_length({binary})",
        "cast(extract({time_field} from {timestamp} - {timestamp}) as bigint)",
        "cast(extract(month from age({timestamp}, {timestamp})) as bigint)",
    ],
    Type.FLOAT: ["round({float})", "trunc({float})", "(cast({integer} % 10 as double precision) ^ {count})"],
    Type.DECIMAL: [
        "trunc({decimal}, 1)",
        "({decimal} % 2)",
        "cast(extract(epoch from {timestamp} - {timestamp}) as decimal(18,2))",
    ],
    Type.TEXT: [
        "split_part({text}, ' ', {position})",
        "translate({text}, 'ab', 'x')",
        "regexp_replace({text}, '[ab]', '$1')",
        "regexp_replace({text}, '(a)(.)', '\\2\\1', 'g')",
        "substring({text} from {factor} for {count})",
        "concat_ws(',', {text}, {integer})",
        "format('%s=%s', {text}, {integer})",
        "to_char({timestamp}, 'YYYY-MM-DD HH24:MI:SS')",
        "array_to_string({text_list}, '|')",
        "cast({boolean} as text)",
    ],
    Type.BOOLEAN: [
        "({text} {not}similar to '(a|b)%')",
        "({text} ~ '^a.*[0-9]$')",
        "({text} like '%!%%' escape '!')",
        "({integer} = any({integer_list}))",
        "({text} <> all({text_list}))",
        "({timestamp} - {timestamp} {comparison} {interval})",
    ],
    Type.TIMESTAMP: [
        "({timestamp} + {fractional_interval})",
        "({timestamp} + {integer} % 50 * {interval})",
        "date_bin(interval '7 hours', {timestamp}, timestamp '2001-01-01')",
    ],
    Type.APPROXIMATE: ["sqrt(abs({float}))", "ln(cast(abs({integer}) + 1 as double precision))"],
}
