//! A shard's `metadata.txt`, which is YAML.

use super::{Field, Kind, MOST_DOCUMENTS};
use crate::{Error, Result};

/// YAML 1.1 takes these for booleans or null.
const RESERVED: [&str; 7] = ["yes", "no", "true", "false", "on", "off", "null"];

/// `fields` are sorted by name.
pub(super) fn write(documents: u32, fields: &[&Field]) -> String {
    let list = |kind: Kind| {
        let names =
            fields.iter().filter(|field| field.kind == kind).map(|field| format!("\n- {}", quoted(&field.name)));
        Some(names.collect::<String>()).filter(|list| !list.is_empty()).unwrap_or(" []".into())
    };
    format!(
        "formatVersion: 0\nintFields:{}\nnumDocs: {documents}\nstringFields:{}\n",
        list(Kind::Int),
        list(Kind::String)
    )
}

fn quoted(name: &str) -> String {
    let spells = |word: &str| {
        name.eq_ignore_ascii_case(word) && (name[1..] == word[1..] || !name.contains(|c: char| c.is_ascii_lowercase()))
    };
    if RESERVED.into_iter().any(spells) { format!("'{name}'") } else { name.to_owned() }
}

pub(super) struct Metadata {
    pub documents: u32,
    /// Readers find fields by their files. The lists only show whether any is missing.
    pub fields: Vec<Field>,
}

/// Reads a mapping of numbers and lists of names, in block or flow style.
pub(super) fn parse(text: &str, file: &str) -> Result<Metadata> {
    let (mut documents, mut fields, mut key) = (None, Vec::new(), "");
    let wrong = |line: usize, problem: String| Error::Line { file: file.to_owned(), line, problem };
    for (line, number) in text.lines().zip(1..) {
        let words = line.split(|c: char| c.is_whitespace() || "{}[],".contains(c));
        for word in words.take_while(|word| !word.starts_with('#')) {
            let value = word.trim_end_matches(':').trim_matches(['\'', '"']);
            match key {
                _ if matches!(word, "" | "-" | "---" | "...") || word.starts_with('!') => {}
                _ if word.ends_with(':') => key = value,
                "numDocs" => {
                    let count = value.parse().ok().filter(|&count| count <= MOST_DOCUMENTS);
                    documents = Some(count.ok_or_else(|| wrong(number, format!("numDocs cannot be {value:?}")))?);
                }
                "formatVersion" if value != "0" => {
                    let problem = format!("formatVersion is {value}, and only 0, plain Flamdex, can be read");
                    return Err(wrong(number, problem));
                }
                "intFields" | "stringFields" if word != "null" && word != "~" => {
                    let kind = if key == "intFields" { Kind::Int } else { Kind::String };
                    fields.push(Field { name: value.to_owned(), kind });
                }
                _ => {}
            }
        }
    }
    Ok(Metadata { documents: documents.ok_or_else(|| wrong(1, "numDocs is missing".into()))?, fields })
}
