//! The Arrow and Parquet libraries panic on some damaged files, where they should fail.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::error::ArrowError;

use crate::{Format, Problem};

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// For a panic hook: whether a panic on this thread will become an ordinary error, and so needs no report.
pub fn is_panic_handled() -> bool {
    IS_GUARDED.get()
}

pub(super) fn guard<T>(format: Format, read: impl FnOnce() -> Result<T, ArrowError>) -> Result<T, Problem> {
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(read));
    IS_GUARDED.set(was_guarded);
    let detail = match outcome {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(ArrowError::ParquetError(detail) | ArrowError::ParseError(detail) | ArrowError::IoError(detail, _))) => {
            detail
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its structure is damaged".into(),
    };
    Err(Problem::Damaged { format: if format == Format::Parquet { "Parquet" } else { "Arrow IPC" }.into(), detail })
}
