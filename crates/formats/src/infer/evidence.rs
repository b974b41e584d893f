//! What the values seen so far say about one column.

use serde::{Deserialize, Serialize};
use shardmill_schema::{ColumnType, ScalarType};

use super::reading::{Precision, Reading, Readings};
use crate::DateOrder;
use crate::values::number::Marks;

/// What is settled about a column before any value is read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub constraint: Constraint,
    /// It is the time column, so its values must be times, and a bare number is one.
    pub is_time: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Constraint {
    /// The values decide, and a value that fits nothing else makes the column text.
    #[default]
    None,
    /// Stored values have this type. It may widen; any other misfit is a bad row.
    Stored(ColumnType),
    /// The user named this type. A value that cannot be read as one is a bad row.
    Declared(ColumnType),
}

impl Rule {
    pub(crate) fn column_type(self) -> Option<ColumnType> {
        match self.constraint {
            Constraint::None => None,
            Constraint::Stored(column_type) | Constraint::Declared(column_type) => Some(column_type),
        }
    }

    pub(crate) fn is_declared(self) -> bool {
        matches!(self.constraint, Constraint::Declared(_))
    }

    /// Whether a value can be a misfit.
    pub(crate) fn binds(self) -> bool {
        self != Self::default()
    }

    fn allows(self, reading: Reading) -> bool {
        match (self.column_type().map(ColumnType::scalar), reading.scalar()) {
            (None, _) if self.is_time => reading.is_time(),
            (None, found) => found.is_some_and(|scalar| scalar != ScalarType::Binary),
            (Some(fixed), None) => matches!(fixed, ScalarType::Decimal { .. }),
            (Some(fixed), Some(found)) => found == fixed || (!self.is_declared() && fixed.widen(found) == Some(found)),
        }
    }
}

/// A value that decided something, and the record that holds it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Example {
    pub source: usize,
    /// See [`crate::Source::lines_at`].
    pub position: u64,
    pub value: String,
}

/// Why a column is text although it might have been something else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TextCause {
    /// Most values are of this type, but one is not.
    Misfit(ColumnType),
    /// The values would be of this type, but are JSON strings.
    Quoted(ColumnType),
    /// The values are numbers with a currency or per cent sign.
    Unit,
    /// Nothing shows whether `1,234` has a decimal mark or a thousands mark.
    DecimalMark,
    /// Nothing shows whether `03/04/2024` begins with the day or the month.
    DateOrder,
}

/// How a column's values are laid out and spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Form {
    pub list: bool,
    pub reading: Reading,
}

/// Evidence only ever grows, in whatever order values arrive, so tasks can gather it apart and merge it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Evidence {
    pub rule: Rule,
    /// A key is hashed in the type in which it is read, so a wider type means reading it again.
    pub is_key: bool,
    /// The readings that no value has ruled out. Never empty.
    pub possible: Readings,
    /// A scalar or a list's element has been seen.
    pub has_values: bool,
    pub has_scalars: bool,
    pub has_lists: bool,
    /// Values came from a comma-separated file, where `"1,5"` may as well be a list.
    pub among_commas: bool,
    /// Values came from a semicolon-separated file, where `1.234` may as well be a thousand.
    pub among_semicolons: bool,
    /// The first value that the preferred reading and its rival read differently.
    pub doubtful: Option<Example>,
    /// The first value that made the column text, and whether that is worth telling.
    pub first_text: Option<(Example, Option<TextCause>)>,
}

impl Evidence {
    pub fn new(rule: Rule) -> Self {
        Self {
            rule,
            is_key: false,
            possible: Readings::ALL.filter(|reading| rule.allows(reading)),
            has_values: false,
            has_scalars: false,
            has_lists: false,
            among_commas: false,
            among_semicolons: false,
            doubtful: None,
            first_text: None,
        }
    }

    /// Rules out the other readings, unless that leaves none.
    pub fn narrow(&mut self, to: Readings) {
        if !(self.possible & to).is_empty() {
            self.possible = self.possible & to;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.narrow(other.possible);
        self.has_values |= other.has_values;
        self.has_scalars |= other.has_scalars;
        self.has_lists |= other.has_lists;
        self.among_commas |= other.among_commas;
        self.among_semicolons |= other.among_semicolons;
        self.doubtful = self.doubtful.iter().chain(&other.doubtful).min().cloned();
        self.first_text = self.first_text.iter().chain(&other.first_text).min_by_key(|(example, _)| example).cloned();
    }

    pub fn preferred(&self) -> Reading {
        self.possible.first().unwrap_or(Reading::Text)
    }

    /// A reading that is as likely as the preferred one, but gives some cells another value.
    pub fn rival(&self) -> Option<Reading> {
        let rivals = match self.preferred() {
            Reading::Time(Some(DateOrder::DayFirst), _) => {
                self.possible.filter(|other| matches!(other, Reading::Time(Some(DateOrder::MonthFirst), _)))
            }
            Reading::Integer(Marks::Plain) => return None,
            number => match number.marks()? {
                Marks::Point => self.possible.filter(|other| other.marks() == Some(Marks::Comma)),
                Marks::Plain if self.among_semicolons => {
                    self.possible.filter(|other| other.marks() == Some(Marks::Comma))
                }
                // Here the rival is that the cells are no numbers at all.
                Marks::Comma if self.among_commas => return Some(Reading::Text),
                _ => return None,
            },
        };
        rivals.first()
    }

    /// An ambiguity that all the values together leave open.
    pub fn doubt(&self) -> Option<(&Example, TextCause)> {
        let example = self.doubtful.as_ref().filter(|_| self.rival().is_some())?;
        Some((example, if self.preferred().is_time() { TextCause::DateOrder } else { TextCause::DecimalMark }))
    }

    pub fn form(&self) -> Form {
        let reading = self.preferred();
        if self.rule.binds() {
            Form { list: matches!(self.rule.column_type(), Some(ColumnType::List(_))), reading }
        } else if reading == Reading::Json || (self.has_lists && self.has_scalars) {
            Form { list: false, reading: Reading::Json }
        } else {
            let is_clear = self.has_values && self.doubt().is_none();
            Form { list: self.has_lists, reading: if is_clear { reading } else { Reading::Text } }
        }
    }

    pub fn scalar(&self, reading: Reading) -> ScalarType {
        reading.scalar().or(self.rule.column_type().map(ColumnType::scalar)).unwrap_or(ScalarType::Text)
    }

    /// `None` while neither a rule nor a value gives one.
    pub fn column_type(&self) -> Option<ColumnType> {
        let Form { list, reading } = self.form();
        let shape = if list { ColumnType::List } else { ColumnType::Scalar };
        (self.has_scalars || self.has_lists || self.rule.column_type().is_some()).then(|| shape(self.scalar(reading)))
    }

    /// Whether values converted in an `earlier` form stand, given all that is known now.
    pub fn accepts(&self, earlier: Form, has_zone: bool) -> bool {
        let now = self.form();
        let is_date = |form: Form| matches!(form.reading, Reading::Time(_, Precision::Days));
        // Widening puts a date at midnight in UTC, but in a zone the day begins at another time.
        let shifts = has_zone && is_date(earlier) != is_date(now);
        let rehashes = self.is_key && earlier.reading.scalar() != now.reading.scalar();
        earlier.list == now.list && earlier.reading.widens_to(now.reading) && !shifts && !rehashes
    }

    /// Whether no further value can change the column's type.
    pub fn is_final(&self) -> bool {
        !self.rule.binds() && self.has_scalars && matches!(self.preferred(), Reading::Text | Reading::Json)
    }
}
