//! The shards of one dataset, and which file made each.
//!
//! Imhotep serves one shard for any moment, so a new shard may only take the place of one from a file of the same
//! name. The names are kept in `.DATASET.sources` beside the dataset's folder, where daemons do not look. Each is
//! noted before its shard appears, so a run that is killed can be repeated.

use std::collections::{BTreeMap, HashMap};

use shardmill_dataset::envelope;
use shardmill_imhotep::convert::FieldType;
use shardmill_imhotep::{BuiltShard, ShardName, TimeRange, list_shards, sqar};

use super::error::{Failure, Refusal};
use super::input::InputName;
use crate::inbox::Place;

/// How many of the latest shards must agree on a field's type.
const SHARDS_CONSULTED: usize = 8;

pub struct Shelf<'a> {
    root: &'a Place,
    dataset: &'a str,
    folder: Place,
    shards: Vec<(String, ShardName)>,
    /// The file of each shard.
    sources: BTreeMap<String, String>,
}

impl<'a> Shelf<'a> {
    pub fn read(root: &'a Place, dataset: &'a str) -> Result<Self, Failure> {
        let folder = root.child(dataset)?;
        let shards = list_shards(folder.store())?;
        let name = record_name(dataset);
        let sources = match root.store().get(&name)?.map(|record| envelope::unwrap(&record, || root.locate(&name))) {
            // Without the record a file is refused at worst, so a damaged one counts as none.
            None | Some(Err(shardmill_dataset::Error::Damaged { .. })) => BTreeMap::new(),
            Some(sources) => sources.map_err(std::io::Error::other)?,
        };
        Ok(Self { root, dataset, folder, shards, sources })
    }

    /// Refuses a file whose shard would hide another's rows, or be hidden.
    pub fn check(&self, file: &str, range: TimeRange, success: &Place) -> Result<(), Failure> {
        if let Some((other, _)) = self.shards.iter().find(|(_, name)| name.range != range && name.range.overlaps(range))
        {
            return Err(Refusal::Overlaps(other.clone()).into());
        }
        let same_range = self.shards.iter().filter(|(_, name)| name.range == range);
        let Some((shard, _)) = same_range.max_by_key(|(_, name)| name.version) else { return Ok(()) };
        let from = match self.sources.get(shard) {
            Some(from) => Some(from.clone()),
            // Imhotep's own converter leaves no trace but the file that it has moved.
            None => {
                let mut moved = success.files(self.dataset)?;
                moved.retain(|file| InputName::parse(&file.name).and_then(|name| name.range()) == Some(range));
                moved.into_iter().max_by_key(|file| file.modified).map(|file| file.name)
            }
        };
        match from {
            Some(from) if from == file => Ok(()),
            Some(from) => Err(Refusal::Hides { shard: shard.clone(), from }.into()),
            None => Err(Refusal::HidesUnknown(shard.clone()).into()),
        }
    }

    /// The types on which the latest shards of other ranges agree.
    pub fn usual_types(&self, range: TimeRange) -> Result<HashMap<String, FieldType>, Failure> {
        let mut served: Vec<_> = self.shards.iter().filter(|(_, name)| name.range != range).collect();
        served.sort_by_key(|(_, name)| std::cmp::Reverse((name.range.start, name.version)));
        served.dedup_by_key(|(_, name)| name.range);
        let mut types = HashMap::new();
        for (shard, _) in served.into_iter().take(SHARDS_CONSULTED) {
            for (field, found) in self.members(shard)?.iter().filter_map(|member| field_of(member)) {
                let agreed = types.entry(field.to_owned()).or_insert(Some(found));
                *agreed = agreed.filter(|&earlier| earlier == found);
            }
        }
        Ok(types.into_iter().filter_map(|(field, agreed)| Some((field, agreed?))).collect())
    }

    fn members(&self, shard: &str) -> Result<Vec<String>, Failure> {
        let store = self.folder.store();
        if !shard.ends_with(".sqar") {
            return Ok(store.list(shard)?.iter().map(|child| child.name().to_owned()).collect());
        }
        let table = store.get(&format!("{shard}/metadata.txt"))?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&table).lines().filter_map(|line| Some(line.split_once('\t')?.0.into())).collect())
    }

    /// Returns where the shard now is.
    pub fn publish(mut self, shard: BuiltShard, file: &str, range: TimeRange) -> Result<String, Failure> {
        let name = ShardName::next(range, self.shards.iter().map(|(_, name)| *name));
        let name = format!("{name}{}", if self.root.store().is_remote() { ".sqar" } else { "" });
        let kept = self.shards.iter().filter_map(|(shard, _)| self.sources.remove_entry(shard));
        let sources: BTreeMap<_, _> = kept.chain([(name.clone(), file.to_owned())]).collect();
        self.root.store().put_hint(&record_name(self.dataset), &envelope::wrap(&sources))?;
        match &self.folder {
            Place::Local(folder, _) => {
                std::fs::create_dir_all(folder)?;
                shard.publish(&folder.join(&name))?;
            }
            Place::Remote(_) => {
                sqar::pack(&shard.store(), self.folder.child(&name)?.store(), sqar::Packing::default())?;
            }
        }
        Ok(self.folder.locate(&name))
    }
}

fn record_name(dataset: &str) -> String {
    format!(".{dataset}.sources")
}

fn field_of(member: &str) -> Option<(&str, FieldType)> {
    match member.strip_prefix("fld-")?.rsplit_once('.')? {
        (field, "intterms") => Some((field, FieldType::Int)),
        (field, "strterms") => Some((field, FieldType::String)),
        _ => None,
    }
}
