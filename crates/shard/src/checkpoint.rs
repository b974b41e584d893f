//! How a caller stops long work on shards.

use std::sync::Arc;

use crate::Result;

/// It is called between bounded pieces of work, on any thread, and an error from it ends the work.
#[derive(Clone, Default)]
pub struct Checkpoint(Option<Arc<dyn Fn() -> Result<()> + Send + Sync>>);

impl Checkpoint {
    pub fn new(check: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(check)))
    }

    pub fn check(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |check| check())
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Checkpoint")
    }
}
