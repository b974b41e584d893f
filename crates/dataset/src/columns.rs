//! The columns of the version that a commit makes.

use std::collections::HashSet;

use shardmill_schema::{Column, ColumnId, ColumnType, MAX_COLUMNS};
use shardmill_shard::ColumnSummary;

use crate::commit::Next;
use crate::entry::{ColumnRecord, Key};
use crate::snapshot::survives;
use crate::transaction::{Alteration, Declaration};
use crate::{Conflict, DeriveError, Error, Result, Transaction};

impl Next<'_> {
    pub fn alter(&mut self, alteration: &Alteration) -> Result<()> {
        let (Alteration::Rename { from: name, .. } | Alteration::Drop(name) | Alteration::Retype(name, _)) = alteration;
        if self.alter_derived(name, alteration)? {
            return Ok(());
        }
        let mut record = self.columns.remove(name).ok_or_else(|| undeclared(name))?;
        let id = record.column.id;
        let successor = match alteration {
            Alteration::Rename { to, .. } => {
                record.former_names.push(std::mem::replace(&mut record.column.name, to.clone()));
                Some(id)
            }
            _ if self.is_in_key(id) => return Err(Error::Inconsistent(format!("column {name:?} is part of the key"))),
            Alteration::Drop(_) => None,
            Alteration::Retype(_, column_type) => {
                let column =
                    Column { id: ColumnId(self.ids.column), column_type: *column_type, ..record.column.clone() };
                self.ids.column += 1;
                record = ColumnRecord { place: Some(record.place()), untyped: false, column, ..record };
                record.column.token_index &= column_type.has_words();
                Some(record.column.id)
            }
        };
        self.data.columns.remove(id);
        if let Some(successor) = successor {
            self.columns.insert(record.column.name.clone(), record.clone());
            self.data.columns.insert(successor, record);
        }
        let order = self.data.key.as_mut().map(|key| &mut key.order);
        if successor != Some(id) && order.as_deref() == Some(&Some(id)) {
            // They hold values of the column that is gone.
            self.data.tombstones = Default::default();
        }
        for role in order.into_iter().chain([&mut self.data.time_column]).filter(|role| **role == Some(id)) {
            *role = successor;
        }
        Ok(())
    }

    fn is_in_key(&self, id: ColumnId) -> bool {
        self.data.key.as_ref().is_some_and(|key| key.columns.contains(&id))
    }

    fn id_of(&self, name: &str) -> Result<ColumnId> {
        Ok(self.columns.get(name).ok_or_else(|| undeclared(name))?.column.id)
    }

    pub fn remove_column(&mut self, name: &str) {
        if let Some(record) = self.columns.remove(name) {
            self.data.columns.remove(record.column.id);
        }
    }

    pub fn change_column(&mut self, name: &str, change: impl FnOnce(&mut ColumnRecord)) {
        if let Some(mut record) = self.columns.remove(name) {
            change(&mut record);
            self.data.columns.insert(record.column.id, record.clone());
            self.columns.insert(record.column.name.clone(), record);
        }
    }

    /// Adds the columns that the changes name, and gives them their roles.
    pub fn join_columns(&mut self, changes: &Transaction) -> Result<()> {
        let slots = changes.layers().flat_map(|layer| layer.columns.iter().cloned().zip(&layer.summary.columns));
        let slots: Vec<_> = slots.collect();
        let mut names = changes.columns.iter().map(|declared| &declared.name).chain(slots.iter().map(|slot| &slot.0));
        if let Some(name) = names.find(|name| self.data.derivations.iter().any(|each| each.reserves(name))) {
            return Err(DeriveError::Written(name.clone()).into());
        }
        self.join_slots(&changes.columns, slots)?;
        if let Some((columns, order)) = &changes.key {
            let columns = columns.iter().map(|name| self.id_of(name)).collect::<Result<_>>()?;
            self.data.key = Some(Key { columns, order: order.as_deref().map(|name| self.id_of(name)).transpose()? });
        }
        changes.time_column.as_ref().map_or(Ok(()), |name| self.set_time_column(name))
    }

    /// Gives ids to new columns and widens the others, provided that no old or new value changes by it.
    pub fn join_slots(&mut self, declared: &[Declaration], slots: Vec<(String, &ColumnSummary)>) -> Result<()> {
        let stored: Vec<_> = self.columns.values().cloned().collect();
        for declared in declared {
            self.join_column(&declared.name, declared.column_type)?.column.token_index |= declared.token_index;
        }
        for (name, slot) in &slots {
            self.join_column(name, slot.column_type)?;
        }
        if self.columns.len() > MAX_COLUMNS {
            return Err(Error::TooManyColumns(self.columns.len()));
        }

        let misfit = |column: &String, stored, offered| Conflict::Type { column: column.clone(), stored, offered };
        for (name, slot) in &slots {
            let joined = self.columns[name].column.column_type;
            if !survives(slot, joined) {
                return Err(misfit(name, joined, slot.column_type.unwrap_or(joined)).into());
            }
        }
        let mut unchanged = HashSet::new();
        for old in &stored {
            let (before, joined) = (&old.column, &self.columns[&old.column.name]);
            let widened = !old.untyped && joined.column.column_type != before.column_type;
            // A key's hash depends on its type.
            if widened && (self.is_in_key(before.id) || !self.head.can_widen(before, joined.column.column_type)?) {
                return Err(misfit(&before.name, before.column_type, joined.column.column_type).into());
            }
            if joined == old {
                unchanged.insert(before.id);
            }
        }
        for record in self.columns.values().filter(|record| !unchanged.contains(&record.column.id)) {
            self.data.columns.insert(record.column.id, record.clone());
        }
        Ok(())
    }

    pub fn join_column(&mut self, name: &str, offered: Option<ColumnType>) -> Result<&mut ColumnRecord> {
        // A column that a replace makes anew is still the one that access rules know.
        let inherited = |name| self.head.column(name).map_or(Vec::new(), |old| self.head.former_names(old.id).to_vec());
        let record = self.columns.entry(name.to_owned()).or_insert_with(|| {
            let id = ColumnId(self.ids.column);
            self.ids.column += 1;
            let column = Column { id, name: name.to_owned(), column_type: ColumnType::TEXT, token_index: false };
            ColumnRecord { column, untyped: true, place: None, former_names: inherited(name) }
        });
        if let Some(offered) = offered {
            let stored = if record.untyped { offered } else { record.column.column_type };
            let misfit = || Conflict::Type { column: name.to_owned(), stored, offered };
            record.column.column_type = stored.widen(offered).ok_or_else(misfit)?;
            record.untyped = false;
        }
        Ok(record)
    }

    fn set_time_column(&mut self, name: &str) -> Result<()> {
        let id = self.id_of(name)?;
        match self.columns.values().find(|record| Some(record.column.id) == self.data.time_column) {
            Some(ColumnRecord { column, .. }) if column.id != id => {
                Err(Conflict::TimeColumn { stored: column.name.clone(), offered: name.to_owned() }.into())
            }
            _ => {
                self.data.time_column = Some(id);
                Ok(())
            }
        }
    }
}

fn undeclared(name: &str) -> Error {
    Error::Inconsistent(format!("column {name:?} is not declared"))
}
