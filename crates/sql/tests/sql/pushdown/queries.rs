//! Seeded queries over the sample table.

use fastrand::Rng;

use super::sample::WORDS;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn word(rng: &mut Rng) -> String {
    pick(rng, &WORDS).replace('\0', "")
}

fn constant(rng: &mut Rng, column: &str) -> String {
    let number = [rng.i64(-60..60), rng.i64(-40..40) * 60, 200, 404, 0][rng.usize(..5)];
    match column {
        _ if rng.u8(..40) == 0 => "null".to_owned(),
        "n" if rng.bool() => {
            pick(rng, &["9223372036854775807", "-9223372036854775808", "1099511627776", "0.5"]).to_owned()
        }
        "f" if rng.bool() => format!("'{}'::double", pick(rng, &["NaN", "inf", "-inf", "1.5", "0.1", "-2.25"])),
        "f" | "price" => format!("{:?}", number as f64 / 4.0),
        "s" | "words" if rng.u8(..3) == 0 => format!("'{} {}'", word(rng), rng.u8(..20)),
        "s" | "words" => format!("'{}'", word(rng)),
        "flag" => rng.bool().to_string(),
        "day" => format!("date '1970-0{}-{:02}'", rng.u8(1..9), rng.u8(1..28)),
        "at" => format!("'1970-01-01 00:0{}:{:02}'", rng.u8(0..9), rng.u8(0..60)),
        _ => number.to_string(),
    }
}

fn leaf(rng: &mut Rng) -> String {
    let column = pick(rng, &["n", "small", "f", "price", "s", "s", "words", "flag", "day", "at", "cents", "big"]);
    let (text, not) = (pick(rng, &["s", "words"]), pick(rng, &["", "", "not "]));
    match rng.u8(..16) {
        0..5 => format!("{column} {} {}", pick(rng, &["=", "<>", "<", "<=", ">", ">="]), constant(rng, column)),
        5 => format!("{column} {not}between {} and {}", constant(rng, column), constant(rng, column)),
        // DataFusion's short and long lists disagree with each other about -0.0.
        6 | 7 if column != "f" => {
            let list: Vec<String> = (0..[1, 3, 6, 90][rng.usize(..4)]).map(|_| constant(rng, column)).collect();
            format!("{column} {not}in ({})", list.join(", "))
        }
        8 => format!("{} is {not}null", pick(rng, &[column, "tags", "blob"])),
        9 | 10 => {
            let pattern = pick(rng, &["%W%", "W%", "%W", "W", "%W%1%", "W_%", "%", "_W%2"]).replace('W', &word(rng));
            let text =
                if rng.u8(..4) == 0 { format!("{}({text})", pick(rng, &["lower", "upper"])) } else { text.to_owned() };
            format!("{text} {not}{} '{pattern}'", pick(rng, &["like", "like", "ilike"]))
        }
        11 => format!("{text} {} '{}'", pick(rng, &["~", "!~", "~*"]), pick(rng, &["^[a-f0-9]+$", "o.", "1$", "ë|語"])),
        12 => format!("match({text}, '{}')", pick(rng, &["red", "RED fox", "ZOË", "wine red", "ab 3", "", "absent"])),
        13 => match rng.u8(..3) {
            0 => format!("array_has(tags, '{}')", word(rng)),
            1 => format!("array_has(ns, {})", constant(rng, "small")),
            _ => format!("array_has_any(ns, [200, {}])", rng.i64(-50..50)),
        },
        _ => {
            let others = [
                "flag",
                "small > price",
                "n < small",
                "n <= small",
                "small > n",
                "small >= n",
                "small % 3 = 1",
                "length(s) > 3",
                "coalesce(s, 'a') = 'a'",
                "s = words",
                "cast(at as date) = '1969-12-31'",
                "cast(at as date) > '1969-12-31'",
                "ceil(price) = 2",
            ];
            let more = ["contains(words, 'ed')", "flag is not true", "s is distinct from 'ab'", "blob > 'ab'::bytea"];
            pick(rng, &[&others[..], &more].concat()).to_owned()
        }
    }
}

fn condition(rng: &mut Rng, depth: u8) -> String {
    match rng.u8(..if depth == 0 { 1 } else { 5 }) {
        0 | 1 => leaf(rng),
        2 => format!("not ({})", condition(rng, depth - 1)),
        kind => format!(
            "({}) {} ({})",
            condition(rng, depth - 1),
            if kind == 3 { "and" } else { "or" },
            condition(rng, depth - 1)
        ),
    }
}

fn optional_where(rng: &mut Rng) -> String {
    if rng.bool() { format!("where {}", condition(rng, 1)) } else { String::new() }
}

pub fn filter(rng: &mut Rng) -> String {
    format!("select n, {} from t where {}", pick(rng, &["s", "price", "tags", "big"]), condition(rng, 3))
}

fn direction(rng: &mut Rng) -> &'static str {
    pick(rng, &["", "desc", "nulls first", "desc nulls last"])
}

pub fn grouping(rng: &mut Rng) -> String {
    let plain = ["n", "small", "price", "s", "s", "words", "flag", "day", "at", "cents", "big", "blob", "f"];
    let computed = [
        "small % 5",
        "lower(s)",
        "length(words)",
        "date_trunc('minute', at)",
        "small > price",
        "coalesce(s, words)",
        "n / 2",
        "floor(price / 3)",
    ];
    let key = |rng: &mut Rng| if rng.u8(..3) == 0 { pick(rng, &computed) } else { pick(rng, &plain) };
    let mut keys: Vec<&str> = (0..[0, 1, 1, 1, 2, 3][rng.usize(..6)]).map(|_| key(rng)).collect();
    keys.sort_unstable();
    keys.dedup();
    let aggregate = |rng: &mut Rng| match rng.u8(..9) {
        0..3 => "count(*)".to_owned(),
        3 => format!("count({})", pick(rng, &["n", "s", "tags", "small % 2"])),
        4 => format!("count(distinct {})", pick(rng, &["s", "words", "n", "small", "price", "lower(s)"])),
        5 => format!("sum({})", pick(rng, &["small", "price", "cents", "n", "big", "length(s)"])),
        6 => pick(rng, &["avg(small)", "avg(price)", "median(price)", "bool_or(flag)", "round(stddev(small), 3)"])
            .to_owned(),
        7 => format!("{} filter (where {})", pick(rng, &["count(*)", "sum(small)"]), leaf(rng)),
        _ => format!(
            "{}({})",
            pick(rng, &["min", "max"]),
            pick(rng, &["n", "price", "day", "at", "cents", "flag", "s", "words"])
        ),
    };
    let aggregates: Vec<String> = (0..rng.usize(1..4)).map(|index| format!("{} as a{index}", aggregate(rng))).collect();
    let outputs: Vec<String> =
        keys.iter().zip(0..).map(|(key, index)| format!("{key} as k{index}")).chain(aggregates).collect();
    let mut sql = format!("select {} from t {}", outputs.join(", "), optional_where(rng));
    if !keys.is_empty() {
        sql += &format!(" group by {}", keys.join(", "));
        if rng.bool() {
            let ties: Vec<String> = (0..keys.len()).map(|index| format!("k{index}")).collect();
            sql += &format!(
                " order by {} {}, {} limit {}",
                pick(rng, &["a0", "k0"]),
                direction(rng),
                ties.join(", "),
                rng.usize(1..20)
            );
        }
    }
    sql
}

/// The other side is cut short, so that a join on a common value stays small.
pub fn join(rng: &mut Rng) -> String {
    let key = pick(rng, &["n", "small", "f", "s", "day", "at", "cents", "flag"]);
    let few = format!("(select distinct {key} as k from t {} order by k limit {})", optional_where(rng), rng.u8(..40));
    let on = format!("{key} {} k", pick(rng, &["=", "=", "is not distinct from"]));
    let (totals, rows) = ("count(*), sum(small), min(s)", format!("(select * from t {})", optional_where(rng)));
    let (not, kind) = (pick(rng, &["", "not"]), pick(rng, &["inner", "inner", "left", "right", "full"]));
    match rng.u8(..5) {
        0 => format!("select {totals} from {rows} a where {not} exists (select 1 from {few} b where {on})"),
        1 => format!("select {totals} from {rows} a where {key} {not} in {few}"),
        2 => format!("select count(*) from {few} b where {not} exists (select 1 from {rows} a where {on})"),
        _ => format!("select {totals}, count(k) from {rows} a {kind} join {few} b on ({on})"),
    }
}

/// Selects only what it orders by, so that any choice among ties gives the same rows.
pub fn top(rng: &mut Rng) -> String {
    let mut keys = [
        "n",
        "small",
        "f",
        "price",
        "s",
        "words",
        "flag",
        "day",
        "at",
        "big",
        "blob",
        "small % 3",
        "lower(s)",
        "price * 2",
    ];
    rng.shuffle(&mut keys);
    let keys = &keys[..rng.usize(1..4)];
    let order: Vec<String> = keys.iter().map(|key| format!("{key} {}", direction(rng))).collect();
    let (limit, offset) = ([1, 10, 400][rng.usize(..3)], [0, 0, 7][rng.usize(..3)]);
    format!(
        "select {} from t {} order by {} limit {limit} offset {offset}",
        keys.join(", "),
        optional_where(rng),
        order.join(", ")
    )
}
