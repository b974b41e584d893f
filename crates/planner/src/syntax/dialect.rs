//! The generic dialect's syntax, with PostgreSQL's operator precedence and a bound on backtracking.

use std::any::TypeId;
use std::cell::Cell;
use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, LambdaFunction, LambdaFunctionParameter, LambdaSyntax, OneOrManyWithParens, UnaryOperator,
    visit_expressions,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::markers;
use super::tokens::as_word;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};
/// The parser tries a second reading of whatever fails, at each level, which takes exponential time.
const BASE_STEPS: usize = 20_000;
const STEPS_PER_TOKEN: usize = 8;

type ParseResult = Result<Expr, ParserError>;

#[derive(Debug)]
pub struct SqlDialect {
    remaining_steps: Cell<usize>,
    /// The indexes of the brackets that start a set operation, as the second does in `((select 1) union (select 2))`.
    set_operation_starts: HashSet<usize>,
    has_natural_join: bool,
}

impl SqlDialect {
    pub fn new(tokens: &[TokenWithSpan]) -> Self {
        let remaining_steps = Cell::new(BASE_STEPS + STEPS_PER_TOKEN * tokens.len());
        Self {
            remaining_steps,
            set_operation_starts: find_set_operation_starts(tokens),
            has_natural_join: tokens.iter().filter_map(as_word).any(|word| word.keyword == Keyword::NATURAL),
        }
    }

    pub fn is_exhausted(&self) -> bool {
        self.remaining_steps.get() == 0
    }

    fn take_step(&self) -> ControlFlow<()> {
        self.remaining_steps.update(|steps| steps.saturating_sub(1));
        if self.is_exhausted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// The parser only lends an infix operator its left operand.
    fn copy_operand(&self, operand: &Expr) -> Result<Box<Expr>, ParserError> {
        match visit_expressions(operand, |_| self.take_step()) {
            ControlFlow::Continue(()) => Ok(Box::new(operand.clone())),
            ControlFlow::Break(()) => Err(ParserError::RecursionLimitExceeded),
        }
    }
}

fn find_set_operation_starts(tokens: &[TokenWithSpan]) -> HashSet<usize> {
    let (mut starts, mut open_indexes) = (HashSet::new(), Vec::new());
    for (index, token) in tokens.iter().enumerate() {
        match token.token {
            Token::LParen => open_indexes.push(index),
            Token::RParen if let Some(start @ 1..) = open_indexes.pop() => {
                let next_keyword = tokens.get(index + 1).and_then(as_word).map(|word| word.keyword);
                let is_operand = matches!(next_keyword, Some(Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT));
                starts.extend((is_operand && tokens[start - 1].token == Token::LParen).then_some(start));
            }
            _ => {}
        }
    }
    starts
}

fn parse_lambda(parser: &mut Parser) -> ParseResult {
    let parse_parameter =
        |parser: &mut Parser| Ok(LambdaFunctionParameter { name: parser.parse_identifier()?, data_type: None });
    let params = if parser.consume_token(&Token::LParen) {
        let parameters = parser.parse_comma_separated(parse_parameter)?;
        parser.expect_token(&Token::RParen)?;
        OneOrManyWithParens::Many(parameters)
    } else {
        OneOrManyWithParens::One(parse_parameter(parser)?)
    };
    parser.expect_token(&Token::Arrow)?;
    Ok(Expr::Lambda(LambdaFunction { params, body: Box::new(parser.parse_expr()?), syntax: LambdaSyntax::Arrow }))
}

macro_rules! enable_syntax {
    ($($method:ident)*) => { $(fn $method(&self) -> bool { true })* };
}

impl Dialect for SqlDialect {
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        !matches!(character, '#' | '@') && GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        !matches!(character, '#' | '@') && GenericDialect.is_identifier_part(character)
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        matches!(keyword, Keyword::CAST | Keyword::CASE | Keyword::NOT) || POSTGRES.is_reserved_for_identifier(keyword)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        use Token::{DoubleTilde, DoubleTildeAsterisk, ExclamationMarkDoubleTilde, ExclamationMarkTilde, Tilde};
        match parser.peek_token_ref().token {
            Tilde
            | Token::TildeAsterisk
            | ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | DoubleTilde
            | DoubleTildeAsterisk
            | ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk => Some(Ok(self.prec_value(Precedence::PgOther))),
            _ => POSTGRES.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<ParseResult> {
        if self.take_step().is_break() {
            return Some(Err(ParserError::RecursionLimitExceeded));
        }
        if parser.consume_token(&markers::EXPRESSION) {
            return Some(parser.parse_prefix());
        }
        if parser.consume_token(&markers::LAMBDA) {
            return Some(parse_lambda(parser));
        }
        if self.set_operation_starts.contains(&parser.index()) {
            return Some(parser.parse_query().map(Expr::Subquery));
        }
        // A sign binds more tightly than `^`, so -2 ^ 2 is 4.
        let (op, precedence) = match parser.peek_token_ref().token {
            Token::Minus => (UnaryOperator::Minus, Precedence::AtTz),
            Token::Plus => (UnaryOperator::Plus, Precedence::AtTz),
            Token::Tilde => (UnaryOperator::BitwiseNot, Precedence::PgOther),
            Token::AtSign => (UnaryOperator::PGAbs, Precedence::PgOther),
            Token::PGSquareRoot => (UnaryOperator::PGSquareRoot, Precedence::PgOther),
            Token::PGCubeRoot => (UnaryOperator::PGCubeRoot, Precedence::PgOther),
            _ => return None,
        };
        parser.advance_token();
        Some(parser.parse_subexpr(self.prec_value(precedence)).map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<ParseResult> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        // The parser would take all of `b or c` for the right operand of `a is distinct from b or c`.
        let build: fn(Box<Expr>, Box<Expr>) -> Expr = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else if parser.consume_token(&Token::Sharp) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::PGBitwiseXor, right }
        } else {
            return None;
        };
        Some(self.copy_operand(left).and_then(|left| Ok(build(left, Box::new(parser.parse_subexpr(precedence)?)))))
    }

    enable_syntax! {
        allow_extract_custom allow_extract_single_quotes support_map_literal_syntax supports_array_typedef_with_brackets
        supports_bitwise_shift_operators supports_comma_separated_trim supports_dictionary_syntax
        supports_empty_projections supports_explain_with_utility_options supports_extract_comma_syntax
        supports_filter_during_aggregation supports_from_first_select supports_group_by_expr
        supports_group_by_with_modifier supports_interval_options supports_limit_comma
        supports_named_fn_args_with_assignment_operator supports_nested_comments supports_notnull_operator
        supports_numeric_literal_underscores supports_parens_around_table_factor supports_pipe_operator
        supports_projection_trailing_commas supports_select_wildcard_except supports_select_wildcard_exclude
        supports_select_wildcard_rename supports_select_wildcard_replace supports_string_escape_constant
        supports_struct_literal supports_unicode_string_literal supports_values_as_table_factor
        supports_window_clause_named_window_reference supports_window_function_null_treatment_arg
    }

    /// `a join b join c on x on y` nests to the right. The parser would nest after a NATURAL join too.
    fn supports_left_associative_joins_without_parens(&self) -> bool {
        self.has_natural_join
    }
}
