//! Something that a FROM clause can name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Int64Array, StringViewArray, StringViewBuilder};
use arrow::error::ArrowError;
use datafusion::catalog::TableProvider;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::TableSource;
use rayon::prelude::*;
use shardmill_dataset::{ShardRecord, Snapshot, SourceId};
use shardmill_planner::{Statement, TableDefinition};
use shardmill_schema::{Column, ColumnId, ColumnType, MAX_SHARD_ROWS, ScalarType};
use shardmill_shard::{Cache, Layer, LayerWriter, ShardView};

use crate::{Result, ShardTable, Unfinished};

/// The name of each row's source, which a dataset has as a column in statements that mention it.
pub const SOURCE_COLUMN: &str = "_source";
const SOURCE_COLUMN_ID: ColumnId = ColumnId(u32::MAX);
/// Clear of the ids of a layer's hidden columns, which follow the one above.
const PLACE_COLUMN_ID: ColumnId = ColumnId(u32::MAX - 100);
const NARROW_ENOUGH: usize = 16;

/// Columns that a dataset does not store.
#[derive(Clone, Copy)]
pub struct Extras<'a> {
    /// [`SOURCE_COLUMN`].
    pub sources: bool,
    /// The name of a column for [`split_place`].
    pub place: Option<&'a str>,
    /// Stored columns that are hidden.
    pub hidden: &'a [Column],
}

/// The hidden columns that a statement names.
pub fn hidden_in(statement: &Statement, snapshot: &Snapshot) -> Vec<Column> {
    let hidden = &snapshot.stored_columns()[snapshot.columns().len()..];
    hidden.iter().filter(|column| statement.mentions(&column.name)).cloned().collect()
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Table(Arc<Parts>);

struct Parts {
    name: String,
    columns: Vec<Column>,
    /// The positions of the columns, by their names in lower case.
    folded: HashMap<String, Vec<usize>>,
    source: Arc<dyn TableSource>,
    /// What it reads, if that is shards.
    shards: Option<(Vec<Arc<ShardView>>, Arc<Cache>)>,
    unfinished: Vec<Unfinished>,
    /// Whether columns that a statement does not name have been left out.
    is_partial: bool,
}

impl Parts {
    fn of_shards(name: &str, columns: Vec<Column>, shards: Vec<Arc<ShardView>>, cache: &Arc<Cache>) -> Self {
        let provider = Arc::new(ShardTable::new(columns.clone(), shards.clone(), cache.clone()));
        Self { shards: Some((shards, cache.clone())), ..Self::new(name, columns, provider) }
    }

    fn new(name: &str, columns: Vec<Column>, provider: Arc<dyn TableProvider>) -> Self {
        let mut folded: HashMap<_, Vec<_>> = HashMap::new();
        for (position, column) in columns.iter().enumerate() {
            folded.entry(column.name.to_lowercase()).or_default().push(position);
        }
        Self {
            name: name.to_owned(),
            columns,
            folded,
            source: provider_as_source(provider),
            shards: None,
            unfinished: Vec::new(),
            is_partial: false,
        }
    }
}

impl Table {
    pub fn new(name: &str, columns: Vec<Column>, provider: Arc<dyn TableProvider>) -> Self {
        Self(Arc::new(Parts::new(name, columns, provider)))
    }

    pub fn of_shards(name: &str, columns: Vec<Column>, shards: Vec<Arc<ShardView>>, cache: &Arc<Cache>) -> Self {
        Self(Arc::new(Parts::of_shards(name, columns, shards, cache)))
    }

    /// The table without columns that the statement cannot use, since planning costs by a table's width.
    pub fn narrowed_for(&self, statement: &Statement) -> Self {
        let Parts { name, columns, folded, shards, unfinished, .. } = &*self.0;
        match shards {
            Some((shards, cache)) if columns.len() > NARROW_ENOUGH && !statement.may_select_unnamed_columns() => {
                let mut used: Vec<_> = statement.names().filter_map(|name| folded.get(name)).flatten().collect();
                used.sort();
                let columns = used.into_iter().map(|&index| columns[index].clone()).collect();
                let parts = Parts::of_shards(name, columns, shards.clone(), cache);
                Self(Arc::new(Parts { unfinished: unfinished.clone(), is_partial: true, ..parts }))
            }
            _ => self.clone(),
        }
    }

    /// A dataset's rows, with `extras` as a further layer on each shard.
    pub fn with_extras(snapshot: &Snapshot, cache: &Arc<Cache>, extras: Extras) -> Result<Self> {
        Self::among(snapshot, &snapshot.shards()?, cache, extras)
    }

    /// Like [`Self::with_extras`], for some of the shards.
    pub fn among(snapshot: &Snapshot, shards: &[Arc<ShardRecord>], cache: &Arc<Cache>, extras: Extras) -> Result<Self> {
        let place = |name: &str| Column {
            id: PLACE_COLUMN_ID,
            name: name.into(),
            column_type: ColumnType::INTEGER,
            token_index: false,
        };
        let added: Vec<_> = extras.sources.then(source_column).into_iter().chain(extras.place.map(place)).collect();
        let sources = if extras.sources { snapshot.sources()? } else { Vec::new() };
        let names = sources.iter().map(|source| (source.id, source.name.as_str())).collect();
        let view = |(index, shard): (usize, &Arc<ShardRecord>)| {
            let mut writer = LayerWriter::new(Vec::new());
            if extras.sources {
                write_sources(&mut writer, snapshot, shard, &names)?;
            }
            if extras.place.is_some() {
                let (slot, first) = (writer.add_column(false), index as i64 * i64::from(MAX_SHARD_ROWS));
                writer.append(
                    slot,
                    ColumnType::INTEGER,
                    0,
                    &Int64Array::from_iter_values(first..first + i64::from(shard.rows)),
                )?;
            }
            let (bytes, summary) = writer.finish(shard.rows)?;
            let name = format!("the extras of {} as shard {index}", shard.layers[0].file);
            let layer = Layer::in_memory(name, bytes.into(), summary.seal, cache.clone());
            Ok(Arc::new(snapshot.view_with(shard, layer, added.iter().map(|column| column.id).collect())))
        };
        let views = match added.is_empty() {
            true => shards.iter().map(|shard| Arc::new(snapshot.view(shard))).collect(),
            false => shards.par_iter().enumerate().map(view).collect::<Result<_>>()?,
        };
        let columns = [snapshot.columns(), extras.hidden, &added].concat();
        Ok(Self::of_rows(snapshot.dataset().name(), columns, views, cache, Unfinished::among(snapshot, shards)))
    }

    pub fn of_rows(
        name: &str,
        columns: Vec<Column>,
        shards: Vec<Arc<ShardView>>,
        cache: &Arc<Cache>,
        unfinished: Vec<Unfinished>,
    ) -> Self {
        Self(Arc::new(Parts { unfinished, ..Parts::of_shards(name, columns, shards, cache) }))
    }

    pub fn unfinished(&self) -> &[Unfinished] {
        &self.0.unfinished
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }

    pub fn source(&self) -> &Arc<dyn TableSource> {
        &self.0.source
    }

    pub fn is_partial(&self) -> bool {
        self.0.is_partial
    }

    pub fn to_definition(&self) -> TableDefinition {
        let Parts { name, columns, source, is_partial, .. } = &*self.0;
        let json_columns = (0..columns.len()).filter(|&index| columns[index].column_type.scalar() == ScalarType::Json);
        TableDefinition {
            name: name.as_str().into(),
            source: source.clone(),
            json_columns: json_columns.collect(),
            is_partial: *is_partial,
        }
    }
}

pub fn source_column() -> Column {
    Column { id: SOURCE_COLUMN_ID, name: SOURCE_COLUMN.to_owned(), column_type: ColumnType::TEXT, token_index: false }
}

pub fn repeated(text: &str, rows: usize) -> std::result::Result<StringViewArray, ArrowError> {
    let mut values = StringViewBuilder::with_capacity(rows);
    values.try_append_value_n(text, rows)?;
    Ok(values.finish())
}

/// The position of a row's shard in its version, and of the row in that shard.
pub fn split_place(place: i64) -> (usize, u32) {
    ((place / i64::from(MAX_SHARD_ROWS)) as usize, (place % i64::from(MAX_SHARD_ROWS)) as u32)
}

fn write_sources(
    writer: &mut LayerWriter<Vec<u8>>,
    snapshot: &Snapshot,
    shard: &ShardRecord,
    names: &HashMap<SourceId, &str>,
) -> Result<()> {
    let slot = writer.add_column(false);
    for (rows, source) in snapshot.source_runs(shard)?.iter() {
        if let Some(name) = source.and_then(|source| names.get(&source)) {
            writer.append(slot, ColumnType::TEXT, rows.start, &repeated(name, rows.len())?)?;
        }
    }
    Ok(())
}
