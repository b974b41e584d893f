//! The directory protocol of Imhotep's TsvConverter: one pass that turns waiting files into shards.

mod csv;
mod error;
mod hadoop;
mod input;
mod options;
mod shelf;
mod text;

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use error::{Error, Failure, Refusal};
use input::InputName;
pub use options::ConvertOptions;
use shardmill_imhotep::TimeRange;
use shardmill_imhotep::convert::{Converted, FieldType, Settings};
use shelf::Shelf;

use crate::inbox::{Dropped, Place, Sightings};

/// Short, because a local file that is open for writing is known as such however long its writer stalls.
const LOCAL_QUIET: Duration = Duration::from_millis(500);
const REMOTE_QUIET: Duration = Duration::from_secs(3);
/// Larger runs are no faster.
const LARGEST_RUN_BYTES: u64 = 160 << 20;

pub enum Outcome {
    Converted {
        shard: String,
        documents: u32,
        notes: Vec<String>,
    },
    /// Moved to the failure folder.
    Failed(Refusal),
    /// Left where it is, for this reason.
    Left(&'static str),
    /// Left for the next run, because the machine or a server failed.
    Interrupted(std::io::Error),
}

const STILL_WRITTEN: Outcome = Outcome::Left("it is still being written, or another run has taken it");

pub struct Conversion {
    index: Place,
    success: Place,
    failure: Place,
    data: Place,
    scratch: PathBuf,
    quiet: Duration,
    opens_folders: bool,
    run_bytes: usize,
}

struct Arrival {
    dataset: String,
    file: Dropped,
    /// It is whole if it has not changed by then.
    quiet_at: Instant,
}

impl Arrival {
    fn path(&self) -> String {
        format!("{}/{}", self.dataset, self.file.name)
    }
}

impl Conversion {
    pub fn open(options: &ConvertOptions, memory_bytes: u64) -> Result<Self, Error> {
        let open = |flag, location| hadoop::open(flag, location, options.login());
        let index = open("--index-loc", &options.index_loc)?;
        let apart = |flag, location| match open(flag, location)? {
            place if place.is_within(&index) && index.is_within(&place) => Err(Error::SameAsIndex(flag)),
            place => Ok(place),
        };
        let scratch = options.build_loc.clone().unwrap_or_else(std::env::temp_dir);
        if fs::create_dir_all(&scratch).is_err() {
            return Err(Error::NoFolder { flag: "--build-loc", location: scratch.display().to_string() });
        }
        Ok(Self {
            success: apart("--success-loc", &options.success_loc)?,
            failure: apart("--failure-loc", &options.failure_loc)?,
            data: open("--data-loc", &options.data_loc)?,
            quiet: options.quiet.unwrap_or(if index.store().is_remote() { REMOTE_QUIET } else { LOCAL_QUIET }),
            index,
            scratch,
            opens_folders: options.qa_mode,
            run_bytes: (memory_bytes / 2).min(LARGEST_RUN_BYTES) as usize,
        })
    }

    /// Takes the files in order of dataset and name, and tells of each as `DATASET/FILE`.
    pub fn run(&self, mut tell: impl FnMut(&str, Outcome)) -> Result<(), Error> {
        for arrival in self.arrivals(&mut tell)? {
            tell(&arrival.path(), self.take(&arrival).unwrap_or_else(Outcome::Interrupted));
        }
        Ok(())
    }

    fn arrivals(&self, tell: &mut impl FnMut(&str, Outcome)) -> Result<Vec<Arrival>, Error> {
        let (sightings, mut arrivals) = (Sightings::default(), Vec::new());
        for dataset in self.index.folders("")?.into_iter().filter(|name| !name.starts_with('.')) {
            let complete = |quiet| sightings.by_quiet(&self.index, &dataset, quiet).map(|waiting| waiting.complete);
            let by_name = |files: Vec<(Dropped, _)>| files.into_iter().map(|(file, _)| (file.name.clone(), file));
            let closed: HashMap<_, _> = by_name(complete(Duration::ZERO)?).collect();
            let settled: HashMap<_, _> = by_name(complete(self.quiet)?).collect();
            for file in self.index.files(&dataset)? {
                let left = match &file.name {
                    name if InputName::parse(&name.to_lowercase()).is_none() => continue,
                    name if InputName::parse(name).is_none() => Outcome::Left("its extension must be in lower case"),
                    name if name.starts_with(['.', '_', '~']) => Outcome::Left("its name marks it as unfinished"),
                    _ if !is_dataset_name(&dataset) => {
                        Outcome::Left("a dataset's name has only letters and digits, and no capital at its start")
                    }
                    name if closed.get(name) != Some(&file) => STILL_WRITTEN,
                    name => {
                        let age = file.modified.elapsed().ok().filter(|_| !self.index.store().is_remote());
                        let quiet_for =
                            if settled.get(name) == Some(&file) { self.quiet } else { age.unwrap_or_default() };
                        let quiet_at = Instant::now() + self.quiet.saturating_sub(quiet_for);
                        arrivals.push(Arrival { dataset: dataset.clone(), file, quiet_at });
                        continue;
                    }
                };
                tell(&format!("{dataset}/{}", file.name), left);
            }
        }
        Ok(arrivals)
    }

    /// The file is converted while its quiet period runs, and the result counts only if it has not changed.
    fn take(&self, arrival: &Arrival) -> std::io::Result<Outcome> {
        let Arrival { dataset, file, quiet_at } = arrival;
        let name = InputName::parse(&file.name).expect("only such files arrive");
        let built = self.build(arrival, &name);
        std::thread::sleep(quiet_at.saturating_duration_since(Instant::now()));

        let _turn = self.wait_for_turn()?;
        if self.index.unchanged(dataset, std::slice::from_ref(file))?.is_empty() {
            return Ok(STILL_WRITTEN);
        }
        let (outcome, place) = match built.and_then(|built| self.publish(arrival, built)) {
            Ok(outcome) => (outcome, &self.success),
            Err(Failure::Trouble(cause)) => return Err(cause),
            Err(Failure::Refused(refusal)) => {
                let log = format!("{} was not converted: {refusal}\n", arrival.path());
                self.failure.store().put_hint(&format!("{dataset}/{}.error.log", name.stem), log.as_bytes())?;
                (Outcome::Failed(refusal), &self.failure)
            }
        };
        self.index.move_files(dataset, std::slice::from_ref(file), place, |_| arrival.path())?;
        if let (Place::Local(root, _), true) = (place, self.opens_folders) {
            // Only its owner can open a folder, and the file has taken effect either way.
            let _ = fs::set_permissions(root.join(dataset), fs::Permissions::from_mode(0o777));
        }
        Ok(outcome)
    }

    fn build(&self, arrival: &Arrival, name: &InputName) -> Result<Built, Failure> {
        let range = name.range().ok_or(Refusal::NoRange)?;
        let shelf = Shelf::read(&self.data, &arrival.dataset)?;
        shelf.check(&arrival.file.name, range, &self.success)?;
        let usual_types = &shelf.usual_types(range)?;
        // A local shard is built beside its place, so that one rename makes it appear.
        let folder = if let Place::Local(root, _) = &self.data { root } else { &self.scratch };
        let settings = Settings { range, folder, scratch: &self.scratch, run_bytes: self.run_bytes, usual_types };
        let converted = name.convert(&self.index, &arrival.path(), &settings)?;
        Ok(Built { range, notes: notes(&converted, usual_types), converted })
    }

    fn publish(&self, arrival: &Arrival, Built { range, converted, notes }: Built) -> Result<Outcome, Failure> {
        // Another run may have added a shard meanwhile.
        let shelf = Shelf::read(&self.data, &arrival.dataset)?;
        shelf.check(&arrival.file.name, range, &self.success)?;
        let shard = shelf.publish(converted.shard, &arrival.file.name, range)?;
        Ok(Outcome::Converted { shard, documents: converted.documents, notes })
    }

    /// Runs that overlap publish one at a time, if they share a local folder that can be locked.
    fn wait_for_turn(&self) -> std::io::Result<Option<File>> {
        let local = |place: &Place| if let Place::Local(root, _) = place { Some(File::open(root)) } else { None };
        let folder = local(&self.data).or_else(|| local(&self.index)).unwrap_or_else(|| File::open(&self.scratch))?;
        Ok(folder.lock().ok().map(|()| folder))
    }
}

struct Built {
    range: TimeRange,
    converted: Converted,
    notes: Vec<String>,
}

fn notes(converted: &Converted, usual_types: &HashMap<String, FieldType>) -> Vec<String> {
    let renamed = converted.renamed.iter().map(|(asked, given)| format!("{asked} is taken, so its repeat is {given}"));
    let differs = |(field, found): (&String, &FieldType)| {
        let (here, there) = if *found == FieldType::Int { ("an int", "a string") } else { ("a string", "an int") };
        usual_types.get(field).is_some_and(|usual| usual != found).then(|| {
            format!(
                "{field} is {here} field here but {there} field in other shards, and IQL reaches only one of the two"
            )
        })
    };
    let mut notes: Vec<_> = renamed.chain(converted.types.iter().filter_map(differs)).collect();
    notes.sort();
    notes
}

/// What the 2017 or the 2018 converter takes.
fn is_dataset_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && (name.starts_with(|first: char| first.is_ascii_lowercase()) || name == name.to_ascii_lowercase())
}
