//! A folder of Parquet files by day as a target.
//!
//! Upserts become new files, `DATASET.PASS.NUMBER.parquet`. A file that holds a deleted row is written again without
//! it, as `DATASET.PASS.NUMBER.LATER_PASS.parquet`. Files with other names are never touched.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use shardmill_formats::output::{self, DayFiles, HIVE_NULL, OutputFormat, WriteError, day_key, days_of};
use shardmill_store::{Child, Store, Upload};

use crate::rows::{failed, key_texts};
use crate::target::{Pass, Refusal, Target, TargetError, TargetResult};

/// So many bytes of rows are gathered before they are written, which also bounds what one delete has to rewrite.
const GATHERED_BYTES: usize = 256 << 20;

pub struct Lake {
    store: Arc<dyn Store>,
    open: Option<Open>,
}

struct Open {
    store: Arc<dyn Store>,
    pass: Pass,
    /// The name before the `=` of each day's folder.
    day_key: String,
    /// The keys to remove from each folder.
    deleted: BTreeMap<String, HashSet<String>>,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    files: u64,
}

/// A file of this dataset.
struct Part {
    path: String,
    /// Its path up to the end of its number.
    stem: String,
    sequence: u64,
}

fn unavailable(cause: impl ToString) -> TargetError {
    TargetError::Unavailable(cause.to_string())
}

fn folders(store: &dyn Store) -> TargetResult<Vec<String>> {
    let days = store.list("").map_err(unavailable)?.into_iter().filter_map(|child| match child {
        Child::Folder { name } if name.starts_with("day") && name.contains('=') => Some(format!("{name}/")),
        _ => None,
    });
    Ok(days.chain([String::new()]).collect())
}

impl Lake {
    pub fn new(location: &str) -> TargetResult<Self> {
        Ok(Self { store: shardmill_store::open(location).map_err(failed)?, open: None })
    }

    fn opened(&mut self) -> TargetResult<&mut Open> {
        self.open.as_mut().ok_or_else(|| failed("no pass has begun"))
    }
}

/// A dataset's files in a `folder`, which is empty or ends in a slash.
fn parts(store: &dyn Store, of: &str, folder: &str) -> TargetResult<Vec<Part>> {
    let part = |child: &Child| {
        let pieces: Vec<_> = child.name().strip_suffix(".parquet")?.split('.').collect();
        let [dataset, sequence, number, ..] = pieces[..] else { return None };
        let (path, stem) = (format!("{folder}{}", child.name()), format!("{folder}{dataset}.{sequence}.{number}"));
        (dataset == of).then_some(Part { path, stem, sequence: sequence.parse().ok()? })
    };
    Ok(store.list(folder.trim_end_matches('/')).map_err(unavailable)?.iter().filter_map(part).collect())
}

impl Open {
    fn parts(&self, folder: &str) -> TargetResult<Vec<Part>> {
        parts(&*self.store, &self.pass.table.name, folder)
    }

    fn remove_parts(&self, is_removed: impl Fn(u64) -> bool) -> TargetResult<()> {
        for folder in folders(&*self.store)? {
            let mut removed = self.parts(&folder)?.into_iter().filter(|part| is_removed(part.sequence));
            removed.try_for_each(|part| self.store.delete(&part.path)).map_err(unavailable)?;
        }
        Ok(())
    }

    fn write_file(&self, path: &str, batches: Vec<RecordBatch>) -> TargetResult<()> {
        let Some(schema) = batches.first().map(RecordBatch::schema) else { return Ok(()) };
        let mut file = self.store.create(path).map_err(unavailable)?;
        let batches = batches.into_iter().map(Ok::<_, WriteError>);
        output::write_batches(OutputFormat::Parquet, &schema, batches, &mut file).map_err(unavailable)?;
        file.finish().map_err(unavailable)
    }

    fn write_gathered(&mut self) -> TargetResult<()> {
        let batches = std::mem::take(&mut self.gathered);
        self.gathered_bytes = 0;
        match (batches.first().map(RecordBatch::schema), self.pass.table.time) {
            (Some(schema), Some(time)) => {
                let batches = batches.into_iter().map(Ok::<_, WriteError>);
                output::write_parquet_by_day(&schema, time, batches, self).map(drop).map_err(unavailable)
            }
            _ => {
                let name = self.next_name();
                self.write_file(&name, batches)
            }
        }
    }

    fn next_name(&mut self) -> String {
        self.files += 1;
        format!("{}.{}.{}.parquet", self.pass.table.name, self.pass.sequence, self.files)
    }

    fn remove_rows(&self, folder: &str, keys: &HashSet<String>) -> TargetResult<()> {
        let (table, parts) = (&self.pass.table, self.parts(folder)?);
        for part in parts.iter().filter(|part| part.sequence != self.pass.sequence) {
            let Some(content) = self.store.get(&part.path).map_err(unavailable)? else { continue };
            let unreadable = |cause: String| failed(format!("cannot read {}: {cause}", self.store.locate(&part.path)));
            let reader = ParquetRecordBatchReaderBuilder::try_new(content).and_then(|builder| builder.build());
            let (mut kept, mut is_touched) = (Vec::new(), false);
            for batch in reader.map_err(|cause| unreadable(cause.to_string()))? {
                let batch = batch.map_err(|cause| unreadable(cause.to_string()))?;
                let key = table.key.iter().map(|&position| {
                    let column = &table.columns[position];
                    let values =
                        batch.column_by_name(&column.name).ok_or_else(|| unreadable("it lacks the key".into()))?;
                    cast(values, &column.column_type.arrow()).map_err(failed)
                });
                let texts = key_texts(&key.collect::<TargetResult<Vec<_>>>()?)?;
                let stays = BooleanArray::from_iter(texts.iter().map(|key| Some(!keys.contains(key))));
                is_touched |= stays.false_count() > 0;
                kept.extend(
                    Some(filter_record_batch(&batch, &stays).map_err(failed)?).filter(|rows| rows.num_rows() > 0),
                );
            }
            if is_touched {
                let path = format!("{}.{}.parquet", part.stem, self.pass.sequence);
                // An attempt that was killed may have come this far.
                if parts.iter().all(|other| other.path != path) {
                    self.write_file(&path, kept)?;
                }
                self.store.delete(&part.path).map_err(unavailable)?;
            }
        }
        Ok(())
    }
}

impl DayFiles for Open {
    type File = Box<dyn Upload>;

    fn create(&mut self, day: Option<&str>, _: usize) -> io::Result<Self::File> {
        let name = self.next_name();
        Ok(self.store.create(&format!("{}={}/{name}", self.day_key, day.unwrap_or(HIVE_NULL)))?)
    }

    fn finish(&mut self, file: Self::File) -> io::Result<()> {
        Ok(file.finish()?)
    }
}

impl Target for Lake {
    fn is_missing(&mut self, dataset: &str) -> TargetResult<bool> {
        for folder in folders(&*self.store)? {
            if !parts(&*self.store, dataset, &folder)?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn begin(&mut self, pass: &Pass) -> TargetResult<()> {
        let open = self.open.insert(Open {
            store: self.store.clone(),
            pass: pass.clone(),
            day_key: day_key(pass.table.columns.iter().map(|column| &column.name)),
            deleted: BTreeMap::new(),
            gathered: Vec::new(),
            gathered_bytes: 0,
            files: 0,
        });
        open.remove_parts(|sequence| sequence == pass.sequence)
    }

    fn delete(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        let open = self.opened()?;
        let table = &open.pass.table;
        let days = table.time.map(|time| days_of(rows.column(time))).transpose().map_err(failed)?;
        let mut days = days.iter().flatten();
        for key in key_texts(&table.key_of(rows))? {
            let name = |day: Option<i32>| day.map_or(HIVE_NULL.to_owned(), output::day_name);
            let folder = days.next().map(|day| format!("{}={}/", open.day_key, name(day)));
            open.deleted.entry(folder.unwrap_or_default()).or_default().insert(key);
        }
        Ok(())
    }

    fn upsert(&mut self, rows: &RecordBatch) -> TargetResult<()> {
        let open = self.opened()?;
        open.gathered_bytes += rows.get_array_memory_size();
        open.gathered.push(rows.clone());
        if open.gathered_bytes > GATHERED_BYTES { open.write_gathered() } else { Ok(()) }
    }

    fn finish(&mut self) -> TargetResult<Vec<Refusal>> {
        let open = self.opened()?;
        open.deleted.iter().try_for_each(|(folder, keys)| open.remove_rows(folder, keys))?;
        open.write_gathered()?;
        if open.pass.is_full {
            open.remove_parts(|sequence| sequence != open.pass.sequence)?;
        }
        Ok(Vec::new())
    }

    fn is_by_day(&self) -> bool {
        true
    }

    fn only_appends(&self) -> bool {
        true
    }
}
