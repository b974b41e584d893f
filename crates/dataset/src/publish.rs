//! Which version readers see: the newest, unless a pipeline holds the later ones back until its checks have passed.

use crate::{Conflict, Dataset, Operation, Result, Snapshot};

impl Dataset {
    /// Commits through this handle are not published. Nor is anything on top of them, until a rollback to published data or
    /// [`Snapshot::publish`], since it would show what has not been checked.
    pub fn withholding(self) -> Self {
        Self { withholds: true, ..self }
    }

    /// `None` if the dataset does not exist, or has published nothing yet.
    pub fn published(&self) -> Result<Option<Snapshot>> {
        Ok(self.head()?.map(Snapshot::as_published).transpose()?.flatten())
    }
}

impl Snapshot {
    /// The version that readers saw while this one was the newest; 0 for none.
    pub fn published_version(&self) -> u64 {
        self.entry().published.unwrap_or(self.version())
    }

    /// Opens [`Self::published_version`].
    pub fn as_published(self) -> Result<Option<Self>> {
        match self.entry().published {
            None => Ok(Some(self)),
            Some(0) => Ok(None),
            Some(version) => self.dataset().at_version(version),
        }
    }

    /// Whether readers have ever been shown its data.
    pub fn was_published(&self) -> Result<bool> {
        let mut later = Some(self.entry().clone());
        while let Some(entry) = later.filter(|entry| entry.changed == self.data_version()) {
            if entry.published.is_none_or(|published| published >= self.data_version()) {
                return Ok(true);
            }
            later = crate::log::read(self.files(), entry.info.version + 1)?;
        }
        Ok(false)
    }

    /// Lets readers see this version's data, but none that came later. Returns the newest version.
    pub fn publish(&self) -> Result<Self> {
        let mut transaction = self.dataset().begin()?;
        if transaction.base().uuid() != self.uuid() {
            return Err(Conflict::Dropped.into());
        }
        if transaction.base().published_version() >= self.version() {
            return Ok(transaction.base().clone());
        }
        transaction.publishes = Some(self.version());
        transaction.commit(Operation::new("publish", format!("version {}", self.version())))
    }
}
