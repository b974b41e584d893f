//! Queries, and look-ups by key.

use arrow::array::RecordBatch;
use axum::extract::{Path, Request, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use datafusion::common::ScalarValue;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use shardmill_shard::run_on_cached_blocks;
use shardmill_sql::served::{self, Visible};
use shardmill_sql::{At, quote_name};

use super::answer::{Answer, Format, versions_header};
use super::{Options, read_json};
use crate::execution::Execution;
use crate::run_blocking;
use crate::state::{DatasetScope, Versions};
use crate::{App, Caller, Error, Result};

const MAX_KEYS: usize = 10_000;
/// So few keys take less time to find than to hand to another thread.
const FEW_KEYS: usize = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    sql: String,
    #[serde(default)]
    params: Vec<Box<RawValue>>,
    format: Option<Format>,
    at: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LookUp {
    keys: Vec<Box<RawValue>>,
    columns: Option<Vec<String>>,
    format: Option<Format>,
    at: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowOptions {
    columns: Option<String>,
    format: Option<Format>,
    at: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RejectOptions {
    format: Option<Format>,
}

pub async fn query(State(app): State<App>, caller: Caller, request: Request) -> Result<Response> {
    let (request, body) = request.into_parts();
    let Query { sql, params, format, at } = read_json(body).await?;
    let values = params.iter().map(|written| parameter(written)).collect::<Result<_>>()?;
    run(app, caller, sql, values, parse_at(at)?, Format::choose(format, &request.headers)).await
}

pub async fn rejects(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Options(options): Options<RejectOptions>,
    headers: HeaderMap,
) -> Result<Response> {
    let sql = format!("select * from {}.rejects", quote_name(&name));
    run(app, caller, sql, Vec::new(), At::Newest, Format::choose(options.format, &headers)).await
}

async fn run(
    app: App,
    caller: Caller,
    sql: String,
    values: Vec<ScalarValue>,
    at: At,
    format: Format,
) -> Result<Response> {
    let (execution, mut request) = (Execution::start(&app).await?, served::Request::new(&sql, &values));
    let scope = DatasetScope { app, caller, versions: Versions::At(at) };
    let prepared = match scope.find_prepared(&mut request, &values) {
        Some(prepared) => prepared,
        None => execution.prepare(request, values.clone(), scope).await?,
    };
    let answer = Answer::new(format, &prepared.schema(), &prepared.versions(), prepared.unfinished())?;
    answer.of_rows(execution.execute(prepared, values)).await
}

pub async fn row(
    State(app): State<App>,
    caller: Caller,
    Options(options): Options<RowOptions>,
    request: Request,
) -> Result<Response> {
    // The path is split before it is decoded, so that %2F is a slash within a key.
    let decode = |part| percent_decode_str(part).decode_utf8().map(String::from);
    let parts: Result<Vec<_>, _> = request.uri().path().split('/').skip(3).map(decode).collect();
    let mut parts = parts.map_err(|_| Error::Invalid("the path is not UTF-8".into()))?;
    let (keys, format) = ([parts.split_off(2)], Format::choose(options.format, request.headers()));
    let columns: Option<Vec<_>> =
        options.columns.map(|names| names.split(',').map(|name| name.trim().to_owned()).collect());
    let visible = open(app, caller, parts.swap_remove(0), parse_at(options.at)?).await?;
    let found = find_few_rows(&visible, keys.into(), columns).await?;
    if found.num_rows() == 0 {
        let missing = Error::NotFound("there is no row with this key".into());
        return Ok(([versions_header(&version_of(&visible))], missing).into_response());
    }
    answer(&visible, &found, format)
}

pub async fn look_up(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    request: Request,
) -> Result<Response> {
    let (request, body) = request.into_parts();
    let LookUp { keys, columns, format, at } = read_json(body).await?;
    if keys.len() > MAX_KEYS {
        return Err(Error::Invalid(format!("a look-up takes up to {MAX_KEYS} keys; send several")));
    }
    let keys: Vec<_> = keys.iter().map(|key| key_parts(key)).collect::<Result<_>>()?;
    let turn = if keys.len() > FEW_KEYS { Some(app.queries.enter().await?) } else { None };
    let (visible, format) = (open(app, caller, name, parse_at(at)?).await?, Format::choose(format, &request.headers));
    if turn.is_none() {
        return answer(&visible, &find_few_rows(&visible, keys, columns).await?, format);
    }
    run_blocking(move || {
        let _turn = turn;
        answer(&visible, &visible.look_up(&keys, columns.as_deref())?, format)
    })
    .await
}

/// It changes threads only if it must read the store.
async fn find_few_rows(visible: &Visible, keys: Vec<Vec<String>>, columns: Option<Vec<String>>) -> Result<RecordBatch> {
    if let Some(found) = run_on_cached_blocks(|| visible.look_up(&keys, columns.as_deref())) {
        return Ok(found?);
    }
    let visible = visible.clone();
    run_blocking(move || Ok(visible.look_up(&keys, columns.as_deref())?)).await
}

async fn open(app: App, caller: Caller, name: String, at: At) -> Result<Visible> {
    if let At::Newest = at {
        return Ok(app.open(&caller, &name, &Versions::NEWEST)?);
    }
    let permit = app.queries.enter().await?;
    run_blocking(move || {
        let _permit = permit;
        Ok(app.open(&caller, &name, &Versions::At(at))?)
    })
    .await
}

fn answer(visible: &Visible, found: &RecordBatch, format: Format) -> Result<Response> {
    Answer::new(format, found.schema_ref(), &version_of(visible), visible.unfinished())?.of_batch(found)
}

fn version_of(visible: &Visible) -> [(String, u64); 1] {
    [(visible.snapshot().dataset().name().to_owned(), visible.snapshot().version())]
}

fn parse_at(written: Option<Value>) -> Result<At> {
    let Some(written) = written else { return Ok(At::Newest) };
    let text = written.as_str().map_or_else(|| written.to_string(), str::to_owned);
    text.parse().map_err(|problem| Error::Invalid(format!("at: {problem}")))
}

fn parse<'a, T: Deserialize<'a>>(written: &'a RawValue) -> Result<T> {
    serde_json::from_str(written.get()).map_err(|error| Error::Invalid(format!("cannot read {written}: {error}")))
}

/// A number keeps its spelling, so that no digit of a long one is lost.
fn key_parts(key: &RawValue) -> Result<Vec<String>> {
    let part = |part: &RawValue| match part.get().as_bytes() {
        [b'"', ..] => parse(part),
        [b'[' | b'{' | b'n', ..] => {
            Err(Error::Invalid(format!("{key} is no key; give text, a number, or a list of them")))
        }
        _ => Ok(part.get().to_owned()),
    };
    let parts: Vec<&RawValue> = if key.get().starts_with('[') { parse(key)? } else { vec![key] };
    parts.into_iter().map(part).collect()
}

fn parameter(written: &RawValue) -> Result<ScalarValue> {
    Ok(match parse(written)? {
        Value::Null => ScalarValue::Null,
        Value::Bool(value) => value.into(),
        Value::String(text) => text.into(),
        Value::Number(number) if written.get().contains(['.', 'e', 'E']) => number.as_f64().into(),
        // As a float, an integer beyond 64 bits would lose digits.
        Value::Number(number) => number.as_i64().map_or_else(|| written.get().into(), ScalarValue::from),
        Value::Array(_) => {
            let mut items: Vec<_> =
                parse::<Vec<&RawValue>>(written)?.into_iter().map(parameter).collect::<Result<_>>()?;
            let types: Vec<_> = items.iter().map(ScalarValue::data_type).collect();
            let mixed = || Error::Invalid(format!("the items of {written} must have one type"));
            let item_type = if types.is_empty() {
                arrow::datatypes::DataType::Null
            } else {
                datafusion::logical_expr::type_coercion::binary::type_union_resolution(&types).ok_or_else(mixed)?
            };
            for item in &mut items {
                *item = item.cast_to(&item_type)?;
            }
            ScalarValue::List(ScalarValue::new_list_nullable(&items, &item_type))
        }
        Value::Object(_) => {
            return Err(Error::Invalid("a parameter cannot be an object; send its JSON as text".into()));
        }
    })
}
