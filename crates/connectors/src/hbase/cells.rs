//! Rows and cells, in the gateway's JSON.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    /// `family:qualifier`
    #[serde(with = "bytes_as_base64")]
    pub column: Vec<u8>,
    /// Milliseconds since 1970, unless the writer chose another meaning.
    pub timestamp: i64,
    #[serde(rename = "$", default, with = "bytes_as_base64")]
    pub value: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Row {
    #[serde(with = "bytes_as_base64")]
    pub key: Vec<u8>,
    #[serde(rename = "Cell", default)]
    pub cells: Vec<Cell>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct CellSet<Rows> {
    #[serde(rename = "Row")]
    pub rows: Rows,
}

impl Cell {
    pub fn new(column: impl Into<Vec<u8>>, timestamp: i64, value: impl Into<Vec<u8>>) -> Self {
        Self { column: column.into(), timestamp, value: value.into() }
    }
}

impl Row {
    pub fn cell(&self, column: impl AsRef<[u8]>) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.column == column.as_ref())
    }

    pub(super) fn bytes(&self) -> usize {
        self.key.len() + self.cells.iter().map(|cell| cell.column.len() + cell.value.len()).sum::<usize>()
    }
}

pub fn family_of(column: &str) -> &str {
    column.split_once(':').map_or(column, |(family, _)| family)
}

/// Text stays as it is, and other bytes and the backslash become `\xNN`, so that no two names look alike.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    let escape = |bytes: &[u8], text: &mut String| bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02X}"));
    for chunk in bytes.utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter.is_control() || letter == '\\' {
                true => escape(letter.encode_utf8(&mut [0; 4]).as_bytes(), &mut text),
                false => text.push(letter),
            }
        }
        escape(chunk.invalid(), &mut text);
    }
    text
}

pub(super) mod bytes_as_base64 {
    use std::borrow::Cow;

    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;
    use serde::{Deserialize, Deserializer, Serializer};

    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        let text = Option::<Text>::deserialize(deserializer)?;
        text.map_or(Ok(Vec::new()), |text| STANDARD.decode(&*text.0).map_err(serde::de::Error::custom))
    }
}
