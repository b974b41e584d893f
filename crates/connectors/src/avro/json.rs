//! Writes an Avro value as JSON that loses nothing of it.

use std::collections::BTreeMap;
use std::io::Write;

use apache_avro::Schema;
use apache_avro::schema::ResolvedSchema;
use apache_avro::types::Value;
use arrow::datatypes::{Decimal256Type, DecimalType, i256};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveDate, NaiveTime, SecondsFormat, Utc};
use serde::Serialize;
use shardmill_schema::ColumnType;

pub(super) struct Writer<'a> {
    pub json: &'a mut Vec<u8>,
    pub names: &'a ResolvedSchema<'a>,
    /// The dotted name of the value in hand. Within an array or a map it has a line break, and names no column.
    pub path: String,
    pub types: &'a mut BTreeMap<String, ColumnType>,
}

type Written = Result<(), String>;

impl Writer<'_> {
    pub fn value(&mut self, value: &Value, schema: &Schema) -> Written {
        match (value, schema) {
            (_, Schema::Ref { name }) => {
                self.value(value, self.names.get_names().get(name).ok_or("a name is unknown")?)
            }
            (Value::Union(index, value), Schema::Union(union)) => {
                self.value(value, union.variants().get(*index as usize).ok_or("a union has no such branch")?)
            }
            (Value::Record(values), Schema::Record(record)) => self.object(
                "",
                values.iter().zip(&record.fields).map(|((name, value), field)| (name, value, &field.schema)),
            ),
            (Value::Map(values), Schema::Map(map)) => {
                let sorted: BTreeMap<_, _> = values.iter().collect();
                self.object("\n", sorted.into_iter().map(|(name, value)| (name, value, &*map.types)))
            }
            (Value::Array(values), Schema::Array(array)) => {
                self.path.push('\n');
                self.json.push(b'[');
                for (index, value) in values.iter().enumerate() {
                    self.json.extend((index > 0).then_some(b','));
                    self.value(value, &array.items)?;
                }
                self.json.push(b']');
                self.path.pop();
                Ok(())
            }
            (Value::Decimal(value), Schema::Decimal(decimal)) => {
                let bytes = Vec::try_from(value).map_err(|error| error.to_string())?;
                let mut wide = [if bytes.first().is_some_and(|&first| first >= 0x80) { 0xff } else { 0 }; 32];
                let start = 32usize.checked_sub(bytes.len()).ok_or("a decimal has over 76 digits")?;
                wide[start..].copy_from_slice(&bytes);
                let scale = i8::try_from(decimal.scale).map_err(|_| "a decimal's scale is too great")?;
                let text = Decimal256Type::format_decimal(i256::from_be_bytes(wide), u8::MAX, scale);
                self.note(format!("decimal({},{scale})", decimal.precision).parse().unwrap_or(ColumnType::TEXT));
                self.json.extend(text.bytes());
                Ok(())
            }
            _ => self.scalar(value),
        }
    }

    fn scalar(&mut self, value: &Value) -> Written {
        match value {
            Value::Null => self.plain(()),
            Value::Boolean(value) => self.plain(value),
            Value::Int(value) => self.plain(value),
            Value::Long(value) => self.plain(value),
            Value::Float(value) if value.is_finite() => self.typed(ColumnType::FLOAT, value),
            Value::Double(value) if value.is_finite() => self.typed(ColumnType::FLOAT, value),
            Value::Float(value) => self.typed(ColumnType::FLOAT, value.to_string()),
            Value::Double(value) => self.typed(ColumnType::FLOAT, value.to_string()),
            Value::String(text) | Value::Enum(_, text) => self.plain(text),
            Value::Uuid(value) => self.plain(value.to_string()),
            Value::BigDecimal(value) => self.plain(value.to_string()),
            Value::Bytes(bytes) | Value::Fixed(_, bytes) => {
                self.typed(ColumnType::BINARY, BASE64_STANDARD.encode(bytes))
            }
            Value::Date(days) => self.plain(NaiveDate::from_epoch_days(*days).ok_or("a date is out of range")?),
            Value::TimeMillis(millis) => self.clock(i64::from(*millis) * 1_000),
            Value::TimeMicros(micros) => self.clock(*micros),
            Value::TimestampMillis(at) | Value::LocalTimestampMillis(at) => {
                self.time(DateTime::from_timestamp_millis(*at))
            }
            Value::TimestampMicros(at) | Value::LocalTimestampMicros(at) => {
                self.time(DateTime::from_timestamp_micros(*at))
            }
            Value::TimestampNanos(at) | Value::LocalTimestampNanos(at) => {
                self.time(Some(DateTime::from_timestamp_nanos(*at)))
            }
            Value::Duration(span) => {
                let (months, days, millis) =
                    (u32::from(span.months()), u32::from(span.days()), u32::from(span.millis()));
                write!(self.json, "\"P{months}M{days}DT{}.{:03}S\"", millis / 1_000, millis % 1_000)
                    .map_err(|error| error.to_string())
            }
            _ => Err("a value is not of its schema's type".into()),
        }
    }

    fn object<'v>(
        &mut self,
        mark: &str,
        members: impl Iterator<Item = (&'v String, &'v Value, &'v Schema)>,
    ) -> Written {
        let outer = self.path.len();
        self.json.push(b'{');
        for (index, (name, value, schema)) in members.enumerate() {
            self.json.extend((index > 0).then_some(b','));
            self.plain(name)?;
            self.json.push(b':');
            self.path.extend([mark, if outer > 0 { "." } else { "" }, name]);
            self.value(value, schema)?;
            self.path.truncate(outer);
        }
        self.json.push(b'}');
        Ok(())
    }

    fn plain(&mut self, value: impl Serialize) -> Written {
        serde_json::to_writer(&mut *self.json, &value).map_err(|error| error.to_string())
    }

    fn typed(&mut self, column_type: ColumnType, value: impl Serialize) -> Written {
        self.note(column_type);
        self.plain(value)
    }

    fn note(&mut self, column_type: ColumnType) {
        if !self.path.is_empty() && !self.path.contains('\n') && !self.types.contains_key(&self.path) {
            self.types.insert(self.path.clone(), column_type);
        }
    }

    fn time(&mut self, time: Option<DateTime<Utc>>) -> Written {
        self.plain(time.ok_or("a time is out of range")?.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }

    fn clock(&mut self, micros: i64) -> Written {
        let (seconds, nanos) =
            (u32::try_from(micros.div_euclid(1_000_000)), micros.rem_euclid(1_000_000) as u32 * 1_000);
        let time = seconds.ok().and_then(|seconds| NaiveTime::from_num_seconds_from_midnight_opt(seconds, nanos));
        self.plain(time.ok_or("a time of day is out of range")?)
    }
}
