//! Deletes the rows for which a condition is true.

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use roaring::RoaringBitmap;
use shardmill_dataset::{Dataset, Snapshot};
use shardmill_formats::Location;
use shardmill_write::Edited;

use crate::planning::{check_expression, parse_query};
use crate::table::{Extras, SOURCE_COLUMN, Table, hidden_in, split_place};
use crate::{Result, Session, quote_name};

impl Session {
    /// A row for which `condition` is NULL stays. The caller runs [`shardmill_write::upkeep`] afterwards.
    pub fn delete(&mut self, dataset: &Dataset, condition: &str) -> Result<Edited> {
        check_expression(condition)?;
        let is_url = |text: &str| ["http://", "https://"].iter().any(|start| text.to_lowercase().starts_with(start));
        let shown = |text: &str| if is_url(text) { Location::Url(text.to_owned()).name() } else { text.to_owned() };
        let public = condition.split('\'').map(shown).collect::<Vec<_>>().join("'");
        let detail = format!("where {}", public.split_whitespace().collect::<Vec<_>>().join(" "));
        shardmill_write::delete(dataset, &detail, |snapshot| self.matching_rows(snapshot, condition))
    }

    /// For each shard.
    fn matching_rows(&mut self, snapshot: &Snapshot, condition: &str) -> Result<Vec<RoaringBitmap>> {
        let mut place = "_place".to_owned();
        while snapshot.columns().iter().any(|column| column.name.eq_ignore_ascii_case(&place)) {
            place.push('_');
        }
        let name = quote_name(snapshot.dataset().name());
        // The line break ends a comment.
        let select = |what: &str| format!("select {what} from {name} where ({condition}\n)");
        let statement = parse_query(&select("1"))?;
        let sources = snapshot.column(SOURCE_COLUMN).is_none() && statement.mentions(SOURCE_COLUMN);
        let extras = Extras { sources, place: None, hidden: &hidden_in(&statement, snapshot) };
        let cache = self.catalog().cache().clone();
        // Planned without the places first, so that no message about a mistake names their column.
        let plain = Table::with_extras(snapshot, &cache, extras)?;
        self.query_on(&select("1"), &[plain])?;
        self.refuse_unfinished(false)?;

        let table = Table::with_extras(snapshot, &cache, Extras { place: Some(&place), ..extras })?;
        let mut rows = vec![RoaringBitmap::new(); snapshot.shards()?.len()];
        for batch in self.query_on(&select(&quote_name(&place)), &[table])? {
            for &place in batch?.column(0).as_primitive::<Int64Type>().values() {
                let (shard, row) = split_place(place);
                rows[shard].insert(row);
            }
        }
        Ok(rows)
    }
}
