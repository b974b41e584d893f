//! Marks the places at which the parser would choose the wrong reading from the next token alone.
//!
//! A marker is a token that no SQL has. The dialect consumes it at the start of an expression.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use shardmill_expr::Context;

use super::tokens::as_word;

/// Before `x -> ...` or `(x, y) -> ...` as a later argument of a higher-order function. Elsewhere `->` is for JSON.
pub const LAMBDA: Token = Token::Char('\u{1}');
/// Before a bracket that only starts an expression, as in `in ((select 1), 2)` and `rollup ((a + b) * 2)`.
pub const EXPRESSION: Token = Token::Char('\u{2}');

pub fn insert_markers(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    let (mut markers, mut open_indexes) = (Vec::new(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen | Token::LBracket | Token::LBrace => open_indexes.push(index),
            Token::RParen | Token::RBracket | Token::RBrace => {
                if let (Some(start), Some(&outer_start)) = (open_indexes.pop(), open_indexes.last()) {
                    markers
                        .extend(starts_expression(&tokens, outer_start, start, index).then_some((start, EXPRESSION)));
                }
            }
            Token::Comma if open_indexes.last().is_some_and(|&start| is_lambda(&tokens, start, index + 1)) => {
                markers.push((index + 1, LAMBDA));
            }
            _ => {}
        }
    }
    if markers.is_empty() {
        return tokens;
    }
    markers.sort_by_key(|(index, _)| *index);
    let (mut marked, mut markers) = (Vec::new(), markers.into_iter().peekable());
    for (index, token) in tokens.into_iter().enumerate() {
        while let Some((_, marker)) = markers.next_if(|(marked_index, _)| *marked_index == index) {
            marked.push(TokenWithSpan::new(marker, token.span));
        }
        marked.push(token);
    }
    marked
}

/// For the brackets at `start` and `end`, directly inside those that open at `outer_start`.
fn starts_expression(tokens: &[TokenWithSpan], outer_start: usize, start: usize, end: usize) -> bool {
    use Keyword::{CUBE, EXCEPT, FETCH, IN, INTERSECT, LIMIT, OFFSET, ORDER, ROLLUP, SETS, UNION};
    let get_keyword = |index: usize| tokens.get(index).and_then(as_word).map(|word| word.keyword);
    let (previous, next) = (&tokens[start - 1].token, tokens.get(end + 1).map_or(&Token::RParen, |next| &next.token));
    let is_first = start == outer_start + 1;
    match get_keyword(outer_start.wrapping_sub(1)) {
        _ if tokens[start].token != Token::LParen || *next == Token::RParen => false,
        Some(IN) => {
            is_first
                && !matches!(get_keyword(end + 1), Some(UNION | INTERSECT | EXCEPT | ORDER | LIMIT | OFFSET | FETCH))
        }
        Some(ROLLUP | CUBE | SETS) => (is_first || *previous == Token::Comma) && *next != Token::Comma,
        _ => false,
    }
}

fn is_lambda(tokens: &[TokenWithSpan], call_start: usize, argument_start: usize) -> bool {
    let mut rest = tokens[argument_start..].iter().map(|token| &token.token);
    let has_parameters = match rest.next() {
        Some(Token::LParen) => {
            rest.find(|token| !matches!(token, Token::Word(_) | Token::Comma)) == Some(&Token::RParen)
        }
        first => matches!(first, Some(Token::Word(_))),
    };
    let is_higher_order =
        |name: &str| Context::new("UTC".into(), Vec::new()).find_higher_order_function(name).is_some();
    let function_name = tokens.get(call_start.wrapping_sub(1)).and_then(as_word);
    has_parameters
        && rest.next() == Some(&Token::Arrow)
        && function_name.is_some_and(|name| is_higher_order(&name.value.to_lowercase()))
}
