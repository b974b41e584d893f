//! Imhotep's shards as sources. Each is turned into an Arrow stream, and read like any other.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use arrow::datatypes::Schema;
use arrow::ipc::CompressionType;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use shardmill_imhotep::{Field, METADATA, ShardName, ShardReader, ShardRows, sqar};

use super::{Bytes, Location, Spool};

/// Puts each Flamdex directory or sqar in the place of its files. Of several versions, only the highest stays.
pub fn gather_shards(locations: Vec<Location>) -> Vec<Location> {
    let path_of =
        |location: &Location| matches!(location, Location::File(_) | Location::Remote(_)).then(|| location.name());
    let paths: Vec<Option<String>> = locations.iter().map(path_of).collect();
    let files = || paths.iter().flatten().filter_map(|path| path.rsplit_once('/'));
    let described: HashSet<&str> = files().filter(|(_, file)| *file == METADATA).map(|(folder, _)| folder).collect();
    let marks_shard = |&(folder, file): &(&str, &str)| {
        let is_data = Field::of_terms_file(file).is_some() || sqar::is_archive_name(file);
        let is_named = || folder.ends_with(".sqar") || folder.rsplit('/').next().and_then(ShardName::parse).is_some();
        (is_data && described.contains(folder)) || ((is_data || file == METADATA) && is_named())
    };
    let shards: HashSet<&str> = files().filter(marks_shard).map(|(folder, _)| folder).collect();
    if shards.is_empty() {
        return locations;
    }
    let mut versions: BTreeMap<String, Vec<(u64, &str)>> = BTreeMap::new();
    for &folder in &shards {
        let (identity, name) = identify(folder);
        versions.entry(identity).or_default().push((name.map_or(0, |name| name.version), folder));
    }
    let mut newest = BTreeMap::new();
    for mut versions in versions.into_values() {
        versions.sort();
        let (version, folder) = versions[versions.len() - 1];
        let older = versions.iter().filter(|other| other.0 < version).map(|other| other.1.to_owned()).collect();
        newest.insert(folder, Location::Imhotep { folder: folder.to_owned(), older });
    }
    let gathered = |(location, path): (Location, &Option<String>)| {
        let mut folders = path.iter().flat_map(|path| path.match_indices('/').map(|(slash, _)| &path[..slash]));
        folders.find(|folder| shards.contains(folder)).map_or(Some(location), |shard| newest.remove(shard))
    };
    locations.into_iter().zip(&paths).filter_map(gathered).collect()
}

/// A path that all versions of a shard share, because each replaces the one before; and what its name says.
pub(super) fn identify(folder: &str) -> (String, Option<ShardName>) {
    let path = Path::new(folder).canonicalize().unwrap_or_else(|_| PathBuf::from(folder));
    let name = path.file_name().and_then(|name| ShardName::parse(name.to_str()?));
    let shared = name.map_or_else(|| path.clone(), |name| path.with_file_name(format!("index{}", name.range)));
    (shared.to_string_lossy().into_owned(), name)
}

/// The shard's rows, and what a user should know about them.
pub(super) fn fetch(folder: &str, older: &[String], spool: &Spool) -> io::Result<(Bytes, Vec<String>)> {
    let convert = |out: &mut dyn io::Write| {
        let rows = ShardRows::new(ShardReader::open(shardmill_store::open(folder)?)?)?;
        // The same documents in another time range are other data.
        let range = identify(folder).1.map(|name| ("range".to_owned(), name.range.to_string()));
        let schema = Schema::clone(rows.schema()).with_metadata(range.into_iter().collect::<HashMap<_, _>>());
        let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
        let mut stream = StreamWriter::try_new_with_options(BufWriter::with_capacity(1 << 20, out), &schema, options)?;
        rows.read(|batch| Ok(stream.write(&batch)?))?;
        stream.finish()?;
        stream.flush()?;
        shardmill_imhotep::Result::Ok(rows.notes().iter().map(ToString::to_string).collect::<Vec<_>>())
    };
    let (bytes, mut notes) = spool.store_written(|out| convert(out).map_err(io::Error::other))?;
    notes.extend(older.iter().map(|older| format!("{older}: skipped, because {folder} is a later version")));
    Ok((bytes, notes))
}
