//! What a writer does with a result: stores it, unless it is stale.
//!
//! checkAndPut compares only one cell of one row, and a result depends on many. So all are read again just before the
//! write, and once more after it, when a result that has lost the race in between is taken back.

use std::time::Instant;

use shardmill_connectors::hbase::{Cell, Row};

use super::metrics::Counter;
use super::work::{Piece, Product, Workshop};
use super::{Result, xml};

impl Workshop {
    pub fn store(&self, piece: &mut Piece, product: &Product) -> Result<()> {
        let started = Instant::now();
        let stored = if self.spec.is_dry_run { Ok(true) } else { self.write(piece, product) };
        if stored? {
            piece.tally.add(Counter::Saved, product.templates);
        }
        piece.tally.time(Counter::SavingTime, started);
        Ok(())
    }

    /// Returns whether the result stands.
    fn write(&self, piece: &mut Piece, product: &Product) -> Result<bool> {
        let (spec, table) = (&self.spec, self.tables.of(piece.mode));
        let before = self.tables.view(spec, piece.mode, &piece.key)?;
        piece.is_stale = before.digest(|_| false) != product.digest;
        if piece.is_stale {
            return Ok(false);
        }
        let Some(guard) = before.row.cell(&product.guard).filter(|_| !product.cells.is_empty()) else {
            return self.drop_from_xml(piece, &before.row).map(|()| false);
        };
        let is_applied = table.check_and_put(&piece.key, product.cells.clone(), guard)?;

        let after = self.tables.view(spec, piece.mode, &piece.key)?;
        let is_output = |cell: &Cell| {
            let is_xml = spec.person.xml.as_ref().is_some_and(|xml| xml.as_bytes() == cell.column);
            let is_xml_flag = spec.modalities.iter().any(|each| spec.xml_flag(each).as_bytes() == cell.column);
            is_xml || is_xml_flag || product.cells.iter().any(|ours| ours.column == cell.column)
        };
        piece.is_stale = !is_applied || after.digest(is_output) != before.digest(is_output);
        let is_there = |ours: &Cell| after.row.cell(&ours.column).is_some_and(|cell| cell.timestamp >= ours.timestamp);
        // Another run of the same task may have cleared an XML flag already.
        let is_whole = product.cells.iter().all(|ours| is_there(ours) || ours.column.ends_with(b".xml"));
        if !piece.is_stale && is_whole {
            return self.drop_from_xml(piece, &after.row).map(|()| true);
        }
        if !piece.is_stale {
            let causes = "a later delete hides them, this machine's clock is behind, or the gateway is too old to write \
                several cells in one checkAndPut";
            piece.failures.push(format!("its new cells cannot be read back: {causes}"));
        }
        self.take_back(piece, product, &before.row, &after.row).map(|()| false)
    }

    /// It touches only versions with the result's own timestamps, so it undoes no one else's write.
    fn take_back(&self, piece: &Piece, product: &Product, before: &Row, after: &Row) -> Result<()> {
        let (table, mut restored, mut removed) = (self.tables.of(piece.mode), Vec::new(), Vec::new());
        for ours in product.cells.iter().filter(|&ours| after.cell(&ours.column) == Some(ours)) {
            // HBase may already have dropped the version that ours replaced.
            match before.cell(&ours.column) {
                Some(old) => restored.push(Cell { timestamp: ours.timestamp, ..old.clone() }),
                None => removed.push(Cell::new(ours.column.clone(), ours.timestamp, [])),
            }
        }
        table.delete(&piece.key, removed)?;
        Ok(if restored.is_empty() { Ok(()) } else { table.put(&piece.key, restored) }?)
    }

    /// Each XML flag says from which XML how many templates may go. It stays until they have.
    fn drop_from_xml(&self, piece: &mut Piece, row: &Row) -> Result<()> {
        let (spec, table) = (&self.spec, self.tables.of(piece.mode));
        let stored = spec.person.xml.as_ref().and_then(|column| row.cell(column));
        let (mut text, mut flags, mut warnings) = (None::<Vec<u8>>, Vec::new(), Vec::new());
        for modality in &spec.modalities {
            let (Some(path), Some(flag)) = (&modality.xml, row.cell(spec.xml_flag(modality))) else { continue };
            flags.push(flag.clone());
            let Some(stored) = stored else { continue };
            let allowed = xml::permitted(&flag.value, &stored.value);
            match xml::without(text.as_ref().unwrap_or(&stored.value), path) {
                Ok((_, 0)) => {}
                Ok((rest, count)) if allowed.is_some_and(|allowed| count <= allowed) => text = Some(rest),
                Ok((_, count)) => warnings.push(match allowed {
                    Some(allowed) => {
                        format!("its XML keeps {count} {} templates, as only {allowed} were made", modality.name)
                    }
                    None => {
                        format!("its XML keeps the {} templates, as it has changed since they were made", modality.name)
                    }
                }),
                Err(cause) => warnings.push(format!("its XML cannot be read, and is left as it is: {cause}")),
            }
        }
        if let Some((stored, text)) = stored.zip(text) {
            let cell = Cell::new(stored.column.clone(), stored.timestamp.saturating_add(1), text);
            piece.is_stale = !table.check_and_put(&piece.key, vec![cell], stored)?;
        }
        if !piece.is_stale {
            piece.warnings.extend(warnings);
            table.delete(&piece.key, flags)?;
        }
        Ok(())
    }
}
