//! The rows that differ, as a table.

use std::iter;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringViewArray};
use arrow::compute::interleave;
use arrow::datatypes::{Field, Schema, SchemaRef};
use shardmill_formats::output::json_field;
use shardmill_schema::{Column, ColumnType};

use super::sides::{Place, Side};
use super::{ColumnDiff, Diff, ROWS_AT_A_TIME, common_type};
use crate::Result;

impl Diff {
    /// `_change`, and then [`Self::columns`]. A name that is taken gets a `_` in front.
    pub fn schema(&self) -> SchemaRef {
        let mut taken = std::collections::HashSet::new();
        let mut field = |name: &str, column_type: ColumnType| {
            let mut name = name.to_owned();
            while !taken.insert(name.clone()) {
                name.insert(0, '_');
            }
            let field = Field::new(name, column_type.arrow(), true);
            if column_type == ColumnType::JSON { json_field(field) } else { field }
        };
        let mut fields: Vec<_> = self.columns.iter().map(|column| field(column.name(), common_type(column))).collect();
        fields.insert(0, field("_change", ColumnType::TEXT));
        Arc::new(Schema::new(fields))
    }

    /// The `removed` rows, then each changed one `before` and `after`, then the `added` ones.
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        let removed = self.removed.chunks(ROWS_AT_A_TIME).map(|places| self.read_before("removed", places));
        let added = self.added.chunks(ROWS_AT_A_TIME).map(|places| self.read_after("added", places));
        let changed = self.changed.chunks(ROWS_AT_A_TIME).map(|pairs| {
            let (old, new): (Vec<_>, Vec<_>) = pairs.iter().copied().unzip();
            let in_turns: Vec<_> = (0..pairs.len()).flat_map(|row| [(0, row), (1, row)]).collect();
            let columns = self.read_before("before", &old)?.into_iter().zip(self.read_after("after", &new)?);
            let woven = columns.map(|(old, new)| interleave(&[&old as &dyn Array, &new], &in_turns));
            Ok(woven.collect::<std::result::Result<_, _>>()?)
        });
        let schema = self.schema();
        removed.chain(changed).chain(added).map(move |columns| Ok(RecordBatch::try_new(schema.clone(), columns?)?))
    }

    fn read_before(&self, label: &str, places: &[Place]) -> Result<Vec<ArrayRef>> {
        self.read(&self.before, |column| column.before.as_ref(), label, places)
    }

    fn read_after(&self, label: &str, places: &[Place]) -> Result<Vec<ArrayRef>> {
        self.read(&self.after, |column| column.after.as_ref(), label, places)
    }

    fn read(
        &self,
        side: &Side,
        on_side: fn(&ColumnDiff) -> Option<&Column>,
        label: &str,
        places: &[Place],
    ) -> Result<Vec<ArrayRef>> {
        let rows = side.select(places);
        let labels = Arc::new(StringViewArray::from_iter_values(iter::repeat_n(label, places.len()))) as ArrayRef;
        let values = self.columns.iter().map(|column| rows.read(on_side(column), common_type(column)));
        iter::once(Ok(labels)).chain(values).collect()
    }
}
