//! Typed SQL expressions with PostgreSQL's semantics.
//!
//! A [`Scalar`] is an expression whose operands have already been converted to the types that it needs. A [`Context`]
//! builds scalars from operators, casts and function names, and [`lower_scalar`] turns one into a DataFusion expression
//! that needs no further type coercion or simplification.

mod aggregate;
mod cancellation;
mod cast;
mod context;
mod decimal;
mod error;
mod function;
mod kernel;
mod key;
mod logic;
mod lower;
mod operator;
mod program;
mod registry;
mod scalar;
mod temporal;
mod types;

pub use aggregate::{AggregateCall, AggregateFunction, AggregateSyntax, SortKey};
pub use cancellation::{Cancellation, check_cancellation};
pub use cast::text::write_value;
pub use context::Context;
pub use error::{Error, Result};
pub use function::quote_identifier;
pub use lower::{evaluate_constant, lower_scalar};
pub use scalar::{Column, ColumnId, LocalId, Operation, Scalar, ScalarKind};
pub use temporal::resolve_session_zone;
pub use types::{SqlType, TypeClass};
