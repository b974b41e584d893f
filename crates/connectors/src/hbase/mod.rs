//! HBase through its REST gateway: a client, its tables as Arrow batches, and as targets.

mod address;
mod cells;
mod gateway;
mod regions;
mod scan;
mod source;
mod target;

pub use address::{Address, Connection, PASSWORD_VARIABLE};
pub use cells::{Cell, Row, family_of, printable};
pub use gateway::{Gateway, Table};
pub use regions::{KeyRange, Region};
pub use scan::Scan;
pub use source::read;
pub use target::HBase;

pub use crate::target::TargetError as Error;

pub type Result<T, E = Error> = std::result::Result<T, E>;
