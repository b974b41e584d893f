//! Casts, and the implicit conversions that operators and functions apply.

mod implicit;
mod kernel;
mod target;
pub(crate) mod text;

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;

pub(crate) use self::implicit::combine_numeric_classes;
use self::kernel::Conversion;
use crate::kernel::Kernel;
use crate::temporal::{CivilTime, TimeEncoding, Zone};
use crate::types::get_canonical_type;
use crate::{Context, Error, Operation, Result, Scalar, ScalarKind, SqlType, TypeClass, invalid};

impl Context {
    pub(crate) fn get_timestamptz_type(&self, unit: TimeUnit) -> SqlType {
        SqlType::new(DataType::Timestamp(unit, Some(self.time_zone().clone())))
    }

    pub(crate) fn get_zone(&self) -> Result<Zone> {
        Ok(Zone::from_arrow(self.time_zone())?)
    }

    /// The value in the canonical type of its family. A timestamptz gets the session's zone.
    pub(crate) fn normalize(&self, value: Scalar) -> Scalar {
        let arrow = match get_canonical_type(value.arrow_type()) {
            DataType::Null => return Scalar::unknown(None),
            DataType::Union(..) => return crate::function::convert_union_to_json(value),
            DataType::Timestamp(unit, Some(_)) => self.get_timestamptz_type(unit).arrow,
            arrow => arrow,
        };
        let class = value.sql_type().class;
        value.cast_with_arrow(SqlType { arrow, class })
    }

    /// An explicit conversion, which PostgreSQL may not allow implicitly.
    pub(crate) fn convert(&self, value: Scalar, target: &SqlType) -> Result<Scalar> {
        self.convert_or_try(value, target, false)
    }

    fn convert_or_try(&self, value: Scalar, target: &SqlType, is_try: bool) -> Result<Scalar> {
        use DataType::{Date32, Float64, Int64, Timestamp, Utf8View};
        let source = value.sql_type().clone();
        match value.kind() {
            _ if source == *target => return Ok(value),
            ScalarKind::Parameter(index) if source.is_unknown() => {
                return Ok(Scalar::parameter(*index, target.clone()));
            }
            _ if value.is_null_literal() || source.arrow.is_null() => return Ok(Scalar::null(target)),
            _ => {}
        }
        let parses_json = target.class == TypeClass::Json && source.class != TypeClass::Json;
        if source.arrow == target.arrow && !parses_json {
            return Ok(value.with_class(target.class));
        }
        if !is_castable(&source.arrow, &target.arrow) {
            let hint = match (source.arrow.is_numeric(), source.arrow.is_temporal()) {
                (true, _) if target.arrow.is_temporal() => "; use to_timestamp(seconds), or multiply an interval",
                (_, true) if target.arrow.is_numeric() => "; use extract(epoch from ...)",
                _ => "",
            };
            return invalid!("cannot cast {source} to {target}{hint}");
        }
        if source.class == TypeClass::Json && source.arrow == Utf8View && !target.arrow.is_string() {
            return self.convert_or_try(crate::function::unquote_json(self, value)?, target, is_try);
        }
        if let Some(relative) = self.resolve_relative_time(&value, target)? {
            return self.convert(relative, target);
        }
        // The shards recognise these casts.
        if matches!((&source.arrow, &target.arrow), (Int64, Float64) | (Timestamp(_, None), Date32)) {
            return Ok(value.cast_with_arrow(target.clone()));
        }
        let conversion = Conversion {
            source_class: source.class,
            target_class: target.class,
            is_try,
            column_name: find_column_name(&value),
        };
        // As in PostgreSQL, a malformed string literal is an error even if no row evaluates it.
        if let (Some(literal), true) = (value.as_literal(), source.is_unknown()) {
            let converted = conversion.convert(&literal.to_array()?, &target.arrow);
            let converted = converted.map_err(|error| Error::Invalid(error.message().into_owned()))?;
            return Ok(Scalar::literal_of_class(ScalarValue::try_from_array(&converted, 0)?, target.class));
        }
        let is_partial =
            !is_try && (source.arrow.is_string() || (source.arrow.is_floating() && !target.arrow.is_string()));
        let kernel = Kernel::with_parameter("cast", conversion, |conversion, arguments| {
            conversion.convert(arguments.get_array(0), &arguments.return_type)
        });
        Ok(kernel.set_partial(is_partial).call([value], target.clone()))
    }

    /// The value of the literals `'now'`, `'today'`, `'tomorrow'` and `'yesterday'`.
    fn resolve_relative_time(&self, value: &Scalar, target: &SqlType) -> Result<Option<Scalar>> {
        let is_time = matches!(target.arrow, DataType::Date32 | DataType::Timestamp(..));
        let Some(word) = value.as_text().filter(|_| is_time) else { return Ok(None) };
        let day_offset = match word.trim().to_ascii_lowercase().as_str() {
            "now" => return Ok(Some(self.read_current_timestamp())),
            "yesterday" => -1,
            "today" => 0,
            "tomorrow" => 1,
            _ => return Ok(None),
        };
        let today = self.get_zone()?.to_local(CivilTime::from_instant(self.read_clock()));
        let day = TimeEncoding::new(&DataType::Date32)?.encode(CivilTime::new(today.days + day_offset, 0));
        Ok(Some(Scalar::literal(ScalarValue::Date32(day.map(|day| day as i32)))))
    }

    pub(crate) fn read_current_timestamp(&self) -> Scalar {
        self.create_timestamp(self.read_clock())
    }

    pub(crate) fn create_timestamp(&self, instant: chrono::DateTime<chrono::Utc>) -> Scalar {
        let micros = instant.timestamp_micros();
        Scalar::literal(ScalarValue::TimestampMicrosecond(Some(micros), Some(self.time_zone().clone())))
    }
}

impl Scalar {
    /// Arrow's cast, for conversions on which it agrees with PostgreSQL.
    pub(crate) fn cast_with_arrow(self, target: SqlType) -> Self {
        match *self.arrow_type() == target.arrow {
            true => self.with_class(target.class),
            false => Self::call(Operation::Cast, vec![self], target),
        }
    }
}

/// The column that an operand reads, directly or through the first arguments of a few functions such as `trim`.
fn find_column_name(value: &Scalar) -> Option<std::sync::Arc<str>> {
    let operands = std::iter::successors(Some(value), |value| value.operands().first());
    operands.take(4).find_map(Scalar::as_column).map(|column| column.name.clone()).filter(|name| !name.is_empty())
}

fn is_castable(source: &DataType, target: &DataType) -> bool {
    use DataType::{Boolean, Date32, Int64, Interval, List, Null, Struct, Time64, Timestamp, Utf8View};
    match (get_canonical_type(source), get_canonical_type(target)) {
        (source, target) if source == target => true,
        (Null, _) | (_, Utf8View) => true,
        (List(source), List(target)) => is_castable(source.data_type(), target.data_type()),
        (Struct(source), Struct(target)) => {
            source.len() == target.len()
                && source
                    .iter()
                    .zip(&target)
                    .all(|(source, target)| is_castable(source.data_type(), target.data_type()))
        }
        (Utf8View, target) => !target.is_nested() || matches!(target, List(_)),
        (Boolean, Int64) | (Int64, Boolean) | (Time64(_), Interval(_)) | (Interval(_) | Timestamp(..), Time64(_)) => {
            true
        }
        (Date32 | Timestamp(..), Date32 | Timestamp(..)) => true,
        (source @ DataType::Map(..), target) => can_cast_types(&source, &target),
        (source, target) => source.is_numeric() && target.is_numeric(),
    }
}
