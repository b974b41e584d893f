//! JSON Lines, JSON arrays and series of JSON documents. Nested objects flatten to dotted names.

mod cells;
mod cursor;
mod events;
mod framing;
mod paths;
mod scanner;
mod text;

pub(crate) use cells::{Kinds, reread};
pub(crate) use framing::{Framing, is_value};
pub(crate) use scanner::JsonScanner;
pub use text::JsonText;
