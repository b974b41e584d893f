//! Small datasets of integers, and a store that can be watched and made to fail.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use bytes::Bytes;
use shardmill_dataset::{Catalog, Dataset, NewLayer, NewShard, NewSource, Operation, Result, Snapshot, Transaction};
use shardmill_schema::ColumnType;
use shardmill_shard::LayerWriter;
use shardmill_store::{self as store, Child, Folder, Store, Upload};
use tempfile::TempDir;

/// What the next put of a log entry does.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    FailsBeforeWriting,
    FailsAfterWriting,
    MeetsItsOwnWrite,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub calls: usize,
    pub bytes: usize,
    pub listings: usize,
}

#[derive(Debug)]
pub struct TestStore {
    pub scratch: TempDir,
    folder: Folder,
    pub fault: Mutex<Option<Fault>>,
    traffic: Mutex<Traffic>,
}

impl TestStore {
    pub fn new() -> Arc<Self> {
        let scratch = tempfile::tempdir().unwrap();
        Arc::new(Self { folder: Folder::new(scratch.path()), scratch, fault: None.into(), traffic: Mutex::default() })
    }

    /// As a new process would find it, with nothing cached.
    pub fn dataset(self: &Arc<Self>) -> Dataset {
        Catalog::new(self.clone(), 1 << 20).dataset("d").unwrap()
    }

    /// Since the last call.
    pub fn take_traffic(&self) -> Traffic {
        std::mem::take(&mut self.traffic.lock().unwrap())
    }

    fn count(&self, bytes: usize) {
        let mut traffic = self.traffic.lock().unwrap();
        traffic.calls += 1;
        traffic.bytes += bytes;
    }
}

impl Store for TestStore {
    fn locate(&self, path: &str) -> String {
        self.folder.locate(path)
    }

    fn get(&self, path: &str) -> store::Result<Option<Bytes>> {
        self.folder.get(path).inspect(|content| self.count(content.as_ref().map_or(0, Bytes::len)))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> store::Result<Bytes> {
        self.folder.read_range(path, range)
    }

    fn create(&self, path: &str) -> store::Result<Box<dyn Upload>> {
        self.folder.create(path)
    }

    fn put_if_absent(&self, path: &str, content: &[u8]) -> store::Result<bool> {
        self.count(content.len());
        let put = || self.folder.put_if_absent(path, content);
        let timeout =
            store::Error::Io { action: "write", file: path.into(), cause: std::io::ErrorKind::TimedOut.into() };
        let fault = self.fault.lock().unwrap().take_if(|_| path.ends_with(".entry"));
        match fault {
            None => put(),
            Some(Fault::FailsBeforeWriting) => Err(timeout),
            Some(Fault::FailsAfterWriting) => put().and(Err(timeout)),
            Some(Fault::MeetsItsOwnWrite) => put().and_then(|_| put()),
        }
    }

    fn put_hint(&self, path: &str, content: &[u8]) -> store::Result<()> {
        self.folder.put_hint(path, content)
    }

    fn list(&self, folder: &str) -> store::Result<Vec<Child>> {
        self.traffic.lock().unwrap().listings += 1;
        self.folder.list(folder)
    }

    fn delete(&self, path: &str) -> store::Result<()> {
        self.folder.delete(path)
    }
}

pub fn integers(values: &[i64]) -> ArrayRef {
    Arc::new(Int64Array::from(values.to_vec()))
}

pub fn shard(dataset: &Dataset, columns: &[(&str, ColumnType, ArrayRef)]) -> NewShard {
    let mut writer = LayerWriter::new(dataset.create_layer().unwrap());
    for (_, column_type, values) in columns {
        let slot = writer.add_column(false);
        writer.append(slot, *column_type, 0, values).unwrap();
    }
    let rows = columns[0].2.len() as u32;
    let (upload, summary) = writer.finish(rows).unwrap();
    let columns = columns.iter().map(|(name, ..)| name.to_string()).collect();
    NewShard { rows, layer: NewLayer { file: upload.finish().unwrap(), summary, columns }, sources: Vec::new() }
}

pub fn source(name: &str) -> NewSource {
    NewSource { continues: None, name: name.into(), keys: vec![name.into()], detail: name.into() }
}

/// A transaction that loads `values` into column `n` from the source `name`, having looked for that first.
pub fn loading(dataset: &Dataset, name: &str, values: &[i64]) -> Transaction {
    let mut transaction = dataset.begin().unwrap();
    transaction.find_sources(name).unwrap();
    let mut shard = shard(dataset, &[("n", ColumnType::INTEGER, integers(values))]);
    shard.sources = vec![(shard.rows, transaction.put_source(source(name)))];
    transaction.add_shard(shard);
    transaction
}

pub fn commit(transaction: &Transaction) -> Result<Snapshot> {
    transaction.commit(Operation::new("test", ""))
}

/// The live values of an integer column, in stored order.
pub fn values(snapshot: &Snapshot, column: &str) -> Result<Vec<Option<i64>>> {
    let wanted = [(snapshot.column(column).unwrap().id, ColumnType::INTEGER)];
    let mut values = Vec::new();
    for view in snapshot.views()? {
        for arrays in view.read(&wanted, &view.live()) {
            values.extend(arrays?[0].as_primitive::<Int64Type>());
        }
    }
    Ok(values)
}

/// Column `n` of the newest version.
pub fn newest(dataset: &Dataset) -> Result<Vec<i64>> {
    Ok(values(&dataset.head()?.unwrap(), "n")?.into_iter().flatten().collect())
}
