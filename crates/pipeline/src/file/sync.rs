//! The `sync` key of a dataset.

use toml::de::DeTable;

use super::section::{Section, Value};
use super::{Reader, folder_of};
use crate::Result;
use crate::sync::{Destination, SyncOptions};

impl<'a> Reader<'a> {
    /// An address alone, or a table with `target`, `password`, `api_key` and the flags of `sync`.
    pub(super) fn destination(&mut self, item: Value<'a>) -> Result<Destination> {
        let (document, span) = (self.document, item.span());
        let (mut section, address) = match item.get_ref().is_table() {
            true => (document.section(item, "sync")?, None),
            false => (Section::new(document, span.clone(), DeTable::new()), Some(item)),
        };
        let address = address.or(section.take("target"));
        let address = address.ok_or_else(|| document.error(span.clone(), "this sync needs a target"))?;
        // These are never stored, so they may take variables.
        let [password, api_key] =
            ["password", "api_key"].map(|key| section.take(key).map(|value| self.expanded(&value, key)));
        let settings = section.take("kafka").map(|table| self.kafka_settings(table)).transpose()?;
        let mut options: SyncOptions = section.options()?;
        section.finish()?;
        (options.search.api_key, options.kafka.settings) = (api_key.transpose()?, settings.unwrap_or_default());
        Destination::new(&self.expanded(&address, "sync")?, password.transpose()?, options, folder_of(document.path))
            .map_err(|error| document.error(span, error.to_string()))
    }
}
