//! The tokens of a statement, for the commands that the protocol handles itself.

use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, Tokenizer};

const MAX_INLINE_BYTES: usize = 8 << 10;

pub struct Word {
    pub token: Token,
    /// Without quotes, or in lower case if it has none.
    pub text: String,
    /// Where it starts in the statement, in bytes.
    pub offset: usize,
}

/// Without space and comments. `None` if a quote or comment is not closed.
pub fn tokenize(sql: &str) -> Option<Vec<Word>> {
    let collect_words = || {
        let tokens = Tokenizer::new(&PostgreSqlDialect {}, sql).tokenize_with_location().ok()?;
        let (mut characters, mut location) = (sql.char_indices(), Location::new(1, 1));
        let mut find_offset = |start: Location| {
            while location < start {
                location = match characters.next()? {
                    (_, '\n') => Location::new(location.line + 1, 1),
                    _ => Location::new(location.line, location.column + 1),
                };
            }
            Some(characters.offset())
        };
        let words = tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).map(|token| {
            Some(Word { text: get_text(&token.token), offset: find_offset(token.span.start)?, token: token.token })
        });
        words.collect()
    };
    if sql.len() <= MAX_INLINE_BYTES { collect_words() } else { tokio::task::block_in_place(collect_words) }
}

fn get_text(token: &Token) -> String {
    match token {
        Token::Word(word) if word.quote_style.is_none() => word.value.to_lowercase(),
        Token::Word(word) => word.value.clone(),
        Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Text that cannot be split is left whole, for the parser to report.
pub fn split_statements(text: &str) -> Vec<&str> {
    let may_be_several = text.trim_end().trim_end_matches(';').contains(';');
    let Some(words) = may_be_several.then(|| tokenize(text)).flatten() else { return vec![text] };
    let ends = words.iter().filter(|word| word.token == Token::SemiColon).map(|word| word.offset).chain([text.len()]);
    let statements = ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end]));
    statements.filter(|statement| !statement.trim().is_empty()).collect()
}
