//! `COPY ... TO STDOUT`: its syntax, and its text, CSV and binary formats.

use arrow::array::ArrayRef;
use bytes::{BufMut, Bytes, BytesMut};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::encode::{Columns, format_value};
use super::wire::Failure;
use super::words::Word;
use crate::Error;

/// The signature, then no flags and no extension.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xff\xff";

#[derive(Clone)]
pub enum CopyFormat {
    Binary,
    Delimited(DelimitedFormat),
}

#[derive(Clone)]
pub struct DelimitedFormat {
    delimiter: u8,
    null_text: String,
    has_header: bool,
    /// `None` in the text format, which escapes with backslashes.
    quoting: Option<Quoting>,
}

#[derive(Clone)]
struct Quoting {
    quote: u8,
    escape: u8,
    /// The names of the columns that are always quoted, or `*`.
    forced_columns: Vec<String>,
}

/// Returns the query and the format. `words` follow COPY.
pub fn parse_copy(sql: &str, words: &[Word]) -> Result<(String, CopyFormat), Failure> {
    let mut depth = 0;
    let direction_index = words.iter().position(|word| {
        depth += i32::from(word.token == Token::LParen) - i32::from(word.token == Token::RParen);
        depth == 0
            && matches!(&word.token, Token::Word(name) if name.quote_style.is_none())
            && matches!(&*word.text, "to" | "from")
    });
    let Some((source @ [first, ..], [direction, target, options @ ..])) =
        direction_index.map(|index| words.split_at(index))
    else {
        return Err(Failure::syntax("expected COPY table TO STDOUT or COPY (query) TO STDOUT"));
    };
    if direction.text == "from" {
        return Err(Error::Sql(shardmill_sql::Error::NotAQuery).into());
    }
    if target.text != "stdout" || !matches!(target.token, Token::Word(_)) {
        return Err(Failure::unsupported("COPY to anything but STDOUT"));
    }
    let query = match source.iter().position(|word| word.token == Token::LParen).map(|index| &source[index..]) {
        None => format!("select * from {}", &sql[first.offset..direction.offset]),
        Some([open, .., close]) if close.token == Token::RParen => match &sql[open.offset + 1..close.offset] {
            query if open.offset == first.offset => query.to_owned(),
            columns => format!("select {columns} from {}", &sql[first.offset..open.offset]),
        },
        Some(_) => return Err(Failure::syntax("expected TO after the closing bracket of COPY")),
    };
    Ok((query, CopyFormat::new(&parse_options(options)?)?))
}

/// Each option's name and arguments, from the list in brackets or from the older syntax without them.
fn parse_options(words: &[Word]) -> Result<Vec<(&str, Vec<&str>)>, Failure> {
    let words = if words.first().is_some_and(|word| word.text == "with") { &words[1..] } else { words };
    let is_punctuation = |word: &Word| matches!(word.token, Token::LParen | Token::RParen | Token::Comma);
    let mut options: Vec<(&str, Vec<&str>)> = Vec::new();
    if let [Word { token: Token::LParen, .. }, listed @ .., Word { token: Token::RParen, .. }] = words {
        let mut depth = 0;
        let items = listed.split(|word| {
            depth += i32::from(word.token == Token::LParen) - i32::from(word.token == Token::RParen);
            depth == 0 && word.token == Token::Comma
        });
        for item in items {
            let mut texts = item.iter().filter(|word| !is_punctuation(word)).map(|word| word.text.as_str());
            options.push((texts.next().unwrap_or_default(), texts.collect()));
        }
        return Ok(options);
    }
    let mut words = words.iter().peekable();
    while let Some(word) = words.next() {
        options.push(match word.text.as_str() {
            format @ ("csv" | "binary") => ("format", vec![format]),
            "header" => ("header", Vec::new()),
            "force" if words.next_if(|word| word.text == "quote").is_some() => {
                let mut names = Vec::from_iter(words.next().map(|word| word.text.as_str()));
                while words.next_if(|word| word.token == Token::Comma).is_some() {
                    names.extend(words.next().map(|word| word.text.as_str()));
                }
                ("force_quote", names)
            }
            name => {
                words.next_if(|word| word.text == "as" && matches!(word.token, Token::Word(_)));
                (name, vec![&words.next().ok_or_else(|| report_invalid_option(name, "needs a value"))?.text])
            }
        });
    }
    Ok(options)
}

fn report_invalid_option(name: &str, problem: &str) -> Failure {
    Failure::Statement("22023", format!("the COPY option {name} {problem}"))
}

impl CopyFormat {
    fn new(options: &[(&str, Vec<&str>)]) -> Result<Self, Failure> {
        let get_option = |name| options.iter().rfind(|(known, _)| *known == name).map(|(_, arguments)| &arguments[..]);
        let get_keyword = |name| get_option(name).map(|arguments| arguments.concat().to_lowercase());
        let get_byte = |name| match get_option(name).map(<[_]>::concat).as_deref().map(str::as_bytes) {
            None => Ok(None),
            Some(&[byte]) if !b"\r\n".contains(&byte) => Ok(Some(byte)),
            Some(_) => Err(report_invalid_option(name, "must be one ASCII character, and no line break")),
        };
        let format = get_keyword("format").unwrap_or_else(|| "text".to_owned());
        let allowed_names: &[&str] = match format.as_str() {
            "binary" => &["format"],
            "text" => &["format", "encoding", "header", "delimiter", "null"],
            "csv" => &["format", "encoding", "header", "delimiter", "null", "quote", "escape", "force_quote"],
            _ => return Err(report_invalid_option("format", "must be text, csv or binary")),
        };
        if let Some((name, _)) = options.iter().find(|(name, _)| !allowed_names.contains(name)) {
            return Err(Failure::unsupported(&format!("the COPY option {name} in the format {format}")));
        }
        if get_keyword("encoding").is_some_and(|encoding| !matches!(&*encoding, "utf8" | "utf-8" | "unicode")) {
            return Err(report_invalid_option("encoding", "must be UTF8"));
        }
        let has_header = match get_keyword("header").as_deref() {
            None | Some("false" | "off" | "0") => false,
            Some("" | "true" | "on" | "1") => true,
            Some(_) => return Err(report_invalid_option("header", "must be true or false")),
        };
        let (delimiter, null_text, quoting) = match format.as_str() {
            "binary" => return Ok(Self::Binary),
            "text" => (b'\t', "\\N", None),
            _ => {
                let quote = get_byte("quote")?.unwrap_or(b'"');
                let forced_columns = get_option("force_quote").into_iter().flatten().map(|name| (*name).to_owned());
                let escape = get_byte("escape")?.unwrap_or(quote);
                (b',', "", Some(Quoting { quote, escape, forced_columns: forced_columns.collect() }))
            }
        };
        let delimiter = get_byte("delimiter")?.unwrap_or(delimiter);
        let null_text = get_option("null").map_or(null_text.to_owned(), <[_]>::concat);
        let is_ambiguous = match &quoting {
            Some(quoting) => delimiter == quoting.quote,
            None => matches!(delimiter, b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9'),
        };
        if is_ambiguous || null_text.bytes().any(|byte| [delimiter, b'\r', b'\n'].contains(&byte)) {
            return Err(report_invalid_option(
                "delimiter",
                "must differ from the quote, from escapes and from the null text",
            ));
        }
        Ok(Self::Delimited(DelimitedFormat { delimiter, null_text, has_header, quoting }))
    }

    /// The code of its values' format in the protocol.
    pub fn get_format_code(&self) -> i16 {
        matches!(self, Self::Binary).into()
    }

    pub fn check_columns(&self, columns: &Columns) -> Result<(), Failure> {
        let Self::Delimited(DelimitedFormat { quoting: Some(quoting), .. }) = self else { return Ok(()) };
        let is_unknown = |forced: &&String| !columns.list_names().any(|name| selects_column(forced, name));
        quoting.forced_columns.iter().find(is_unknown).map_or(Ok(()), |name| {
            Err(Failure::Statement("42703", format!("FORCE_QUOTE names {name}, which is not a column of the result")))
        })
    }

    /// The start of the data. Clients expect the header of the binary format in the message of the first row.
    pub fn encode_header(&self, columns: &Columns) -> BytesMut {
        let mut output = BytesMut::new();
        match self {
            Self::Binary => output.put_slice(BINARY_HEADER),
            Self::Delimited(format) if format.has_header => {
                for (index, name) in columns.list_names().enumerate() {
                    output.extend((index > 0).then_some(format.delimiter));
                    format.write_text(&mut output, name, false);
                }
                output.put_u8(b'\n');
            }
            Self::Delimited(_) => {}
        }
        output
    }

    pub fn get_trailer(&self) -> Bytes {
        Bytes::from_static(if let Self::Binary = self { BINARY_TRAILER } else { b"" })
    }

    /// `buffer` is scratch space.
    pub fn write_row(
        &self,
        output: &mut BytesMut,
        (columns, arrays): (&Columns, &[ArrayRef]),
        row: usize,
        buffer: &mut String,
    ) -> crate::Result<()> {
        let Self::Delimited(format) = self else {
            let encoded = columns.encode_row(arrays, row, buffer)?;
            output.put_i16(encoded.field_count);
            output.put_slice(&encoded.data);
            return Ok(());
        };
        for (index, (name, array)) in columns.list_names().zip(arrays).enumerate() {
            output.extend((index > 0).then_some(format.delimiter));
            let mut forced_columns = format.quoting.iter().flat_map(|quoting| &quoting.forced_columns);
            match format_value(array, row, buffer)? {
                Some(text) => {
                    format.write_text(output, text, forced_columns.any(|forced| selects_column(forced, name)))
                }
                None => output.put_slice(format.null_text.as_bytes()),
            }
        }
        output.put_u8(b'\n');
        Ok(())
    }
}

fn selects_column(selector: &str, name: &str) -> bool {
    selector == "*" || selector.eq_ignore_ascii_case(name)
}

impl DelimitedFormat {
    fn write_text(&self, output: &mut BytesMut, text: &str, is_forced: bool) {
        let Some(Quoting { quote, escape, .. }) = self.quoting else {
            for byte in text.bytes() {
                match byte {
                    0x08..=0x0d => output.put_slice(&[b'\\', b"btnvfr"[usize::from(byte) - 0x08]]),
                    _ if byte == b'\\' || byte == self.delimiter => output.put_slice(&[b'\\', byte]),
                    _ => output.put_u8(byte),
                }
            }
            return;
        };
        // Alone on a line, `\.` would end the data.
        let is_ambiguous = text == self.null_text || text == "\\.";
        if !is_forced
            && !is_ambiguous
            && !text.bytes().any(|byte| [self.delimiter, quote, b'\r', b'\n'].contains(&byte))
        {
            return output.put_slice(text.as_bytes());
        }
        output.put_u8(quote);
        for byte in text.bytes() {
            output.extend((byte == quote || byte == escape).then_some(escape));
            output.put_u8(byte);
        }
        output.put_u8(quote);
    }
}
