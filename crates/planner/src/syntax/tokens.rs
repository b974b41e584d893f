//! Tokens as PostgreSQL reads them, where the tokenizer differs, and what can be learnt from them alone.

use std::collections::HashSet;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};
use shardmill_expr::{Error, Result};

use super::dialect::SqlDialect;
use crate::limits;

/// Returns the tokens without white space and comments.
pub fn tokenize(sql: &str) -> Result<Vec<TokenWithSpan>> {
    let dialect = SqlDialect::new(&[]);
    let raw =
        Tokenizer::new(&dialect, sql).tokenize_with_location().map_err(|error| Error::Syntax(error.to_string()))?;
    let mut raw = raw.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).peekable();
    let (mut tokens, mut nesting): (Vec<TokenWithSpan>, usize) = (Vec::new(), 0);
    while let Some(mut current) = raw.next() {
        let (previous, next) = (tokens.last(), raw.peek().map(|next| &next.token));
        let is_dotted = next == Some(&Token::Period) || previous.is_some_and(|token| token.token == Token::Period);
        match &mut current.token {
            Token::LParen | Token::LBracket | Token::LBrace => nesting += 1,
            Token::RParen | Token::RBracket | Token::RBrace => nesting = nesting.saturating_sub(1),
            // The parser would take the rest of `0b101` or `1x` for an alias.
            Token::Word(word)
                if let Some(number) = previous
                    && matches!(number.token, Token::Number(..))
                    && (number.span.end == current.span.start && word.quote_style.is_none())
                    && word.keyword == Keyword::NoKeyword =>
            {
                return Err(Error::Syntax(format!("{}{word} is not a number{}", number.token, number.span.start)));
            }
            // They are names here: `user`, our `match(...)`, and the parts of a dotted name.
            Token::Word(word) if is_dotted || matches!(word.keyword, Keyword::USER | Keyword::MATCH | Keyword::TOP) => {
                word.keyword = Keyword::NoKeyword;
            }
            Token::Word(word) if is_postfix_isnull(word, previous, next) => {
                tokens.push(TokenWithSpan::new(Token::make_keyword("IS"), current.span));
                current.token = Token::make_keyword("NULL");
            }
            // `0x1f` is an integer, and one character shorter than the bytes `x'1f'`.
            Token::HexStringLiteral(digits)
                if current.span.end.column == current.span.start.column + digits.len() as u64 + 2 =>
            {
                current.token = Token::Number(format!("0x{digits}"), false);
            }
            // A string continues on the next line.
            Token::SingleQuotedString(rest)
                if let Some(TokenWithSpan { token: Token::SingleQuotedString(start), span }) = tokens.last_mut()
                    && span.end.line < current.span.start.line =>
            {
                start.push_str(rest);
                span.end = current.span.end;
                continue;
            }
            _ => {}
        }
        tokens.push(current);
        limits::NESTING.check(nesting)?;
        limits::TOKENS.check(tokens.len())?;
    }
    Ok(tokens)
}

fn is_postfix_isnull(word: &Word, previous: Option<&TokenWithSpan>, next: Option<&Token>) -> bool {
    let follows_operand = match previous.map(|previous| &previous.token) {
        Some(Token::Word(word)) => {
            !matches!(word.keyword, Keyword::AS | Keyword::SELECT | Keyword::BY | Keyword::WHERE)
        }
        other => {
            matches!(other, Some(Token::RParen | Token::RBracket | Token::Number(..) | Token::SingleQuotedString(_)))
        }
    };
    word.quote_style.is_none()
        && word.value.eq_ignore_ascii_case("isnull")
        && follows_operand
        && next != Some(&Token::LParen)
}

pub fn as_word(token: &TokenWithSpan) -> Option<&Word> {
    if let Token::Word(word) = &token.token { Some(word) } else { None }
}

/// In lower case: each word, and each run of words within a dotted name.
pub fn collect_possible_names(tokens: &[TokenWithSpan]) -> HashSet<String> {
    let mut names = HashSet::new();
    for (start, first) in tokens.iter().enumerate() {
        let Some(first) = as_word(first) else { continue };
        let mut name = first.value.to_lowercase();
        let pairs = tokens[start + 1..].as_chunks().0.iter().take(limits::NESTING.maximum);
        for part in pairs.map_while(|[dot, part]| as_word(part).filter(|_| dot.token == Token::Period)) {
            names.insert(name.clone());
            name = format!("{name}.{}", part.value.to_lowercase());
        }
        names.insert(name);
    }
    names
}

pub fn may_select_unnamed_columns(tokens: &[TokenWithSpan]) -> bool {
    let is_keyword = |token: &TokenWithSpan, keyword| as_word(token).is_some_and(|word| word.keyword == keyword);
    let count_keyword = |keyword| tokens.iter().filter(|token| is_keyword(token, keyword)).count();
    let selects_all = |[first, second]: &[TokenWithSpan; 2]| {
        (second.token == Token::Mul && first.token != Token::LParen)
            || (is_keyword(first, Keyword::SELECT) && is_keyword(second, Keyword::FROM))
    };
    tokens.array_windows().any(selects_all)
        || count_keyword(Keyword::NATURAL) > 0
        || count_keyword(Keyword::FROM) > count_keyword(Keyword::SELECT)
        || tokens.iter().any(|token| token.token == Token::VerticalBarRightAngleBracket)
}
