//! Random loads, updates, deletes, compactions, rollbacks and gc by several processes, against a plain map.
//!
//! Any store call may fail, take effect unseen, be repeated, or be its process's last. Before any call, other whole
//! commands may run, so every writer stalls at every point. The map changes at the instant that an entry is created.
//! Set `SHARDMILL_TEST_SEEDS` for a long run.

mod store;

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use fastrand::Rng;
use shardmill_dataset::{Catalog, Dataset, GcOptions, Snapshot};
use shardmill_formats::Location;
use shardmill_schema::ColumnType;
use shardmill_write::{Action, Request, Runner, Update, compact, load, update};
use tempfile::TempDir;

use self::store::{Connection, Fate, Files, Weather};

const KEYS: i64 = 40;
const DEEPEST_STALL: usize = 2;

/// Columns `a` and `b` by key.
type Table = BTreeMap<i64, [Option<i64>; 2]>;
type Outcome = Result<(), Box<dyn Error>>;

#[derive(Clone, Debug)]
enum Command {
    /// Whole rows, with this value in both columns.
    Load(Vec<i64>, i64),
    /// This value in one column.
    Merge(Vec<i64>, usize, i64),
    Delete(Vec<i64>),
    Rollback(u64),
    Compact,
    Gc {
        expires_claims: bool,
    },
    Read,
}

impl Command {
    /// Its name in the history, if it changes rows.
    fn logged_as(&self) -> Option<&'static str> {
        match self {
            Self::Load(..) => Some("load"),
            Self::Merge(..) | Self::Delete(_) => Some("update"),
            Self::Rollback(_) => Some("rollback"),
            _ => None,
        }
    }

    fn applied_to(&self, versions: &[Table]) -> Table {
        let mut table = versions[versions.len() - 1].clone();
        match self {
            Self::Load(keys, value) => table.extend(keys.iter().map(|&key| (key, [Some(*value); 2]))),
            Self::Merge(keys, column, value) => {
                keys.iter().for_each(|&key| table.entry(key).or_default()[*column] = Some(*value))
            }
            Self::Delete(keys) => table.retain(|key, _| !keys.contains(key)),
            Self::Rollback(version) => return versions[*version as usize].clone(),
            Self::Compact | Self::Gc { .. } | Self::Read => {}
        }
        table
    }
}

/// A command under way.
struct Running {
    command: Command,
    commits: usize,
    /// A fault hit it, or gc took it for dead, so it may fail.
    was_harmed: bool,
    was_stalled: bool,
    /// At some time it had nothing to change, so it need not commit.
    was_idle: bool,
}

struct State {
    rng: Rng,
    /// By version.
    versions: Vec<Table>,
    running: Vec<Running>,
    next_value: i64,
    is_calm: bool,
}

#[derive(Clone)]
struct World {
    seed: u64,
    files: Files,
    inputs: Arc<TempDir>,
    state: Arc<Mutex<State>>,
}

struct Calm;

impl Weather for Calm {
    fn before_call(&self) -> Fate {
        Fate::Works
    }

    fn entry_created(&self, _: &[u8]) {}
}

impl Weather for World {
    fn before_call(&self) -> Fate {
        let mut state = self.state();
        let (roll, depth) = (if state.is_calm { u32::MAX } else { state.rng.u32(..400) }, state.running.len());
        let fate =
            [Fate::Fails, Fate::FailsAfterwards, Fate::FailsAfterwards, Fate::Crashes].get(roll as usize).copied();
        let stalls = if (20..32).contains(&roll) && depth <= DEEPEST_STALL { state.rng.usize(1..4) } else { 0 };
        state.running[depth - 1].was_harmed |= fate.is_some();
        state.running[depth - 1].was_stalled |= stalls > 0;
        drop(state);
        (0..stalls).for_each(|_| self.step());
        fate.unwrap_or(if roll < 20 { Fate::Repeats } else { Fate::Works })
    }

    fn entry_created(&self, content: &[u8]) {
        let entry: serde_json::Value =
            serde_json::from_str(str::from_utf8(content).unwrap().lines().nth(1).unwrap()).unwrap();
        let State { versions, running, .. } = &mut *self.state();
        // A number that gc has freed can be taken again, but that makes no version.
        if entry["info"]["version"] != versions.len() {
            return;
        }
        let current = running.last_mut().unwrap();
        let is_own = entry["info"]["operation"]["command"].as_str() == current.command.logged_as();
        current.commits += usize::from(is_own);
        versions.push(if is_own { current.command.applied_to(versions) } else { versions[versions.len() - 1].clone() });
        running
            .iter_mut()
            .for_each(|other| other.was_idle |= other.command.applied_to(versions) == versions[versions.len() - 1]);
    }
}

fn rows(snapshot: &Snapshot) -> Result<Table, Box<dyn Error>> {
    let columns = ["key", "a", "b"].map(|name| (snapshot.column(name).unwrap().id, ColumnType::INTEGER));
    let mut table = Table::new();
    for view in snapshot.views()? {
        for arrays in view.read(&columns, &view.live()) {
            let arrays = arrays?;
            let [keys, a, b] = [0, 1, 2].map(|column| arrays[column].as_primitive::<Int64Type>());
            for ((key, a), b) in keys.iter().zip(a).zip(b) {
                assert_eq!(table.insert(key.unwrap(), [a, b]), None, "key {key:?} has two rows");
            }
        }
    }
    Ok(table)
}

impl World {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// As a new process finds it.
    fn dataset(&self, weather: Arc<dyn Weather>) -> Dataset {
        Catalog::new(Arc::new(Connection::new(self.files.clone(), weather)), 1 << 20).dataset("t").unwrap()
    }

    fn step(&self) {
        let mut state = self.state();
        state.next_value += 1;
        let (value, newest, rng) = (state.next_value, state.versions.len() as u64 - 1, &mut state.rng);
        let keys: Vec<i64> = (0..rng.usize(1..8)).map(|_| rng.i64(..).rem_euclid(KEYS)).collect();
        let command = match rng.u8(..20) {
            0..3 => Command::Load(keys, value),
            3..9 => Command::Merge(keys, rng.usize(..2), value),
            9..11 => Command::Delete(keys),
            11 => Command::Rollback(rng.u64(newest.saturating_sub(4).max(1)..=newest)),
            12..15 => Command::Compact,
            15..18 => Command::Gc { expires_claims: rng.u8(..3) == 0 },
            _ => Command::Read,
        };
        drop(state);
        self.run(command);
    }

    fn run(&self, command: Command) {
        let mut state = self.state();
        let was_idle = state.versions.last() == Some(&command.applied_to(&state.versions));
        let expires_claims = matches!(command, Command::Gc { expires_claims: true });
        state.running.push(Running {
            command: command.clone(),
            commits: 0,
            was_harmed: false,
            was_stalled: false,
            was_idle,
        });
        let below_such_gc =
            state.running.iter().any(|other| matches!(other.command, Command::Gc { expires_claims: true }));
        state.running.iter_mut().for_each(|other| other.was_harmed |= expires_claims);
        state.running.last_mut().unwrap().was_harmed |= below_such_gc;
        drop(state);

        let outcome = self.execute(&command);
        let Running { commits, was_harmed, was_stalled, was_idle, .. } = self.state().running.pop().unwrap();
        let context = format!("seed {}: {command:?} gave {outcome:?} after {commits} commits", self.seed);
        match outcome.map_err(|error| error.to_string()) {
            Ok(()) => assert!(commits == 1 || (commits == 0 && was_idle), "{context}"),
            Err(error) => {
                let gives_way = was_stalled && matches!(command, Command::Gc { .. } | Command::Compact);
                let is_expected = error.contains("has no version") || error.contains("another gc");
                assert!(was_harmed || gives_way || is_expected, "{context}");
                assert!(commits == 0 || (commits == 1 && error.contains("may have been committed")), "{context}");
            }
        }
        let head = self.dataset(Arc::new(Calm)).head().unwrap_or_else(|error| panic!("{context}: {error}")).unwrap();
        assert_eq!(head.version() as usize + 1, self.state().versions.len(), "{context}");
        let found = rows(&head).unwrap_or_else(|error| panic!("{context}: {error}"));
        assert_eq!(Some(&found), self.state().versions.last(), "{context}");
    }

    fn input(&self, header: &str, keys: &[i64], rest: &str) -> Vec<Location> {
        let path = self.inputs.path().join(format!("{}.csv", self.state().next_value));
        std::fs::write(
            &path,
            format!("{header}\n{}", keys.iter().map(|key| format!("{key}{rest}\n")).collect::<String>()),
        )
        .unwrap();
        vec![Location::File(path)]
    }

    fn execute(&self, command: &Command) -> Outcome {
        let (dataset, runner) = (self.dataset(Arc::new(self.clone())), Runner::new(1));
        match command {
            Command::Load(keys, value) => {
                let sources = self.input("key,a,b", keys, &format!(",{value},{value}"));
                load(&dataset, &Request { sources, key: vec!["key".into()], ..Request::default() }, &runner)?;
            }
            Command::Merge(keys, column, value) => {
                let sources = self.input(["key,a", "key,b"][*column], keys, &format!(",{value}"));
                update(&dataset, &Update { sources, ..Update::default() }, &runner)?;
            }
            Command::Delete(keys) => {
                let sources = self.input("key", keys, "");
                update(&dataset, &Update { sources, action: Action::Delete, ..Update::default() }, &runner)?;
            }
            Command::Rollback(version) => _ = dataset.at_version(*version)?.unwrap().roll_back_to()?,
            Command::Compact => _ = compact(&dataset, &runner)?,
            Command::Gc { expires_claims } => {
                let claim_life = if *expires_claims { Duration::ZERO } else { GcOptions::default().claim_life };
                dataset.gc(GcOptions { keep: Duration::ZERO, dry_run: false, claim_life })?;
            }
            Command::Read => {
                let held = dataset.hold(Dataset::head)?.unwrap();
                // Calls before which it can stall, while it holds the version.
                (0..10).try_for_each(|_| held.is_head().map(drop))?;
                assert_eq!(rows(&held)?, self.state().versions[held.version() as usize], "seed {}", self.seed);
            }
        }
        Ok(())
    }
}

#[test]
fn nothing_is_lost_doubled_or_resurrected() {
    for seed in 0..std::env::var("SHARDMILL_TEST_SEEDS").map_or(6, |seeds| seeds.parse().unwrap()) {
        let state = State {
            rng: Rng::with_seed(seed),
            versions: vec![Table::new()],
            running: Vec::new(),
            next_value: 0,
            is_calm: true,
        };
        let world = World {
            seed,
            files: Files::default(),
            inputs: Arc::new(TempDir::new().unwrap()),
            state: Arc::new(state.into()),
        };
        world.run(Command::Load((0..KEYS / 2).collect(), 0));
        world.state().is_calm = false;
        (0..30).for_each(|_| world.step());

        world.state().is_calm = true;
        world.run(Command::Gc { expires_claims: true });
        let dataset = world.dataset(Arc::new(Calm));
        assert!(dataset.verify().unwrap().unwrap().problems.is_empty(), "seed {seed}");
        let stored = world
            .files
            .lock()
            .unwrap()
            .keys()
            .filter(|path| path.ends_with(".layer") || path.ends_with(".page"))
            .count();
        assert_eq!(
            stored,
            dataset.head().unwrap().unwrap().files_in_use().unwrap().len(),
            "seed {seed}: garbage is left"
        );
    }
}
