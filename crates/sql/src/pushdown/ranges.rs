//! Comparisons of one column with constants, and their AND, OR and NOT, as one set of ranges.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use shardmill_schema::ColumnType;
use shardmill_shard::{TextRange, ValueSet, order_keys};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Point {
    /// Wider than an order key, so that the greatest has a successor.
    Key(i128),
    Text(Vec<u8>),
}

/// A set of values, none of them NULL. Membership flips at each edge, from that value on.
#[derive(Clone)]
pub struct Ranges {
    is_text: bool,
    starts_inside: bool,
    edges: Vec<Point>,
}

impl Ranges {
    /// The values of a column of `data_type` for which `column OPERATOR constant` is true.
    pub fn compared(data_type: &DataType, operator: Operator, constant: &ScalarValue) -> Option<Self> {
        Self::around(equal_points(data_type, constant)?, operator)
    }

    /// The values of a timestamp column for which `cast(column as date) OPERATOR day` is true.
    pub fn on_day(column_type: ColumnType, operator: Operator, day: i32) -> Option<Self> {
        let start = |day: i32| Some(Point::Key(i64::from(day).checked_mul(86_400_000_000)?.into()));
        Self::around((start(day)?, start(day.checked_add(1)?)?), operator)
            .filter(|_| column_type == ColumnType::TIMESTAMP)
    }

    /// `first` is the first value that equals the constant, and `after` the first above it.
    fn around((first, after): (Point, Point), operator: Operator) -> Option<Self> {
        let is_text = matches!(first, Point::Text(_));
        let (starts_inside, edges) = match operator {
            Operator::Eq => (false, vec![first, after]),
            Operator::NotEq => (true, vec![first, after]),
            Operator::Lt => (true, vec![first]),
            Operator::LtEq => (true, vec![after]),
            Operator::Gt => (false, vec![after]),
            Operator::GtEq => (false, vec![first]),
            _ => return None,
        };
        Some(Self { is_text, starts_inside, edges })
    }

    /// The values equal to any of `constants`, of which there is at least one.
    pub fn one_of<'a>(data_type: &DataType, constants: impl Iterator<Item = Option<&'a ScalarValue>>) -> Option<Self> {
        let points = constants.map(|constant| equal_points(data_type, constant?));
        let mut points = points.collect::<Option<Vec<_>>>()?;
        points.sort_unstable();
        points.dedup();
        let mut edges = Vec::new();
        for (first, after) in points {
            if edges.pop_if(|last| *last == first).is_none() {
                edges.push(first);
            }
            edges.push(after);
        }
        Some(Self { is_text: matches!(edges.first()?, Point::Text(_)), starts_inside: false, edges })
    }

    pub fn with_prefix(prefix: &str) -> Self {
        let TextRange { start, end } = TextRange::with_prefix(prefix.as_bytes());
        Self { is_text: true, starts_inside: false, edges: [start].into_iter().chain(end).map(Point::Text).collect() }
    }

    pub fn inverted_if(self, invert: bool) -> Self {
        Self { starts_inside: self.starts_inside != invert, ..self }
    }

    /// The intersection if `both`, else the union.
    pub fn combine(self, other: Self, both: bool) -> Self {
        let join = |inside: [bool; 2]| if both { inside[0] && inside[1] } else { inside[0] || inside[1] };
        let mut inside = [self.starts_inside, other.starts_inside];
        let mut all: Vec<(Point, usize)> = self.edges.into_iter().map(|edge| (edge, 0)).collect();
        all.extend(other.edges.into_iter().map(|edge| (edge, 1)));
        all.sort();
        let (starts_inside, mut edges) = (join(inside), Vec::new());
        for same in all.chunk_by(|a, b| a.0 == b.0) {
            let before = join(inside);
            same.iter().for_each(|(_, side)| inside[*side] ^= true);
            if join(inside) != before {
                edges.push(same[0].0.clone());
            }
        }
        Self { is_text: self.is_text, starts_inside, edges }
    }

    pub fn into_set(self) -> ValueSet {
        let least = if self.is_text { Point::Text(Vec::new()) } else { Point::Key(i64::MIN.into()) };
        let mut edges = self.starts_inside.then_some(least).into_iter().chain(self.edges);
        let (mut keys, mut texts) = (Vec::new(), Vec::new());
        while let Some(start) = edges.next() {
            match (start, edges.next()) {
                (start, Some(end)) if start == end => {}
                (Point::Text(start), Some(Point::Text(end))) => texts.push(TextRange { start, end: Some(end) }),
                (Point::Text(start), _) => texts.push(TextRange { start, end: None }),
                (Point::Key(start), Some(Point::Key(end))) => keys.push((start as i64, (end - 1) as i64)),
                (Point::Key(start), _) => keys.extend(i64::try_from(start).ok().map(|start| (start, i64::MAX))),
            }
        }
        if self.is_text { ValueSet::Texts(texts) } else { ValueSet::Keys(keys) }
    }
}

/// The first value that equals `constant`, and the first above it.
fn equal_points(data_type: &DataType, constant: &ScalarValue) -> Option<(Point, Point)> {
    let text = |bytes: &[u8]| Some((Point::Text(bytes.to_vec()), Point::Text(TextRange::after(bytes))));
    match (data_type, constant) {
        (DataType::Utf8View, _) => text(constant.try_as_str()??.as_bytes()),
        (DataType::BinaryView, ScalarValue::Binary(Some(bytes)) | ScalarValue::BinaryView(Some(bytes))) => text(bytes),
        _ if constant.is_null() || constant.data_type() != *data_type => None,
        _ => {
            let key = i128::from(order_keys(&constant.to_array().ok()?)?[0]);
            Some((Point::Key(key), Point::Key(key + 1)))
        }
    }
}
