//! What happens to a version before any client sees it.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use rayon::prelude::*;
use shardmill_dataset::{Result, Snapshot};
use shardmill_sql::Cancellation;
use shardmill_sql::served::{Engine, Request, Version, unknown_dataset};

/// Without a group, nobody waits for a rollout and a version is due within a second, so larger changes are checked
/// block by block as they are read.
const MOST_BYTES_VERIFIED_AT_ONCE: u64 = 64 << 20;
const MOST_TIME_WARMING: Duration = Duration::from_millis(300);

/// The files of the last two versions that were served, so that going back fetches nothing either.
#[derive(Default)]
pub(super) struct Verified([HashSet<String>; 2]);

impl Verified {
    /// Reading a file whole both checks it and, from a remote store, puts it in the local cache.
    pub fn extend_to(&mut self, snapshot: &Snapshot, is_thorough: bool, is_first: bool) -> Result<()> {
        let layers = snapshot.layers()?;
        let new: Vec<_> = layers.iter().filter(|(file, _)| self.0.iter().all(|known| !known.contains(file))).collect();
        let is_small =
            !is_first && new.iter().map(|(_, layer)| layer.bytes()).sum::<u64>() <= MOST_BYTES_VERIFIED_AT_ONCE;
        // One at a time, since queries on the present version need the other threads.
        new.iter().filter(|_| is_thorough || is_small).try_for_each(|(_, layer)| layer.verify())?;
        new.par_iter().try_for_each(|(_, layer)| layer.summary().map(drop))?;
        self.0.swap(0, 1);
        self.0[0] = layers.into_iter().map(|(file, _)| file).collect();
        Ok(())
    }
}

/// Applies the access rules that are in use, and runs the statements that clients have been repeating.
pub(super) fn warmed(snapshot: Snapshot, previous: Option<&Version>, engine: &Engine) -> Version {
    let version = Version::new(snapshot);
    let in_use = previous.map_or_else(|| vec![Default::default()], Version::in_use);
    let seen = |(rule, statements)| Some((version.seen_by(&rule, &version).ok()?, statements));
    let views: Vec<(_, Vec<Request>)> = in_use.into_iter().filter_map(seen).collect();
    let run_all = async {
        for (visible, request) in
            views.iter().flat_map(|(visible, all)| all.iter().map(move |request| (visible, request)))
        {
            let open = |name: &str| match name.to_lowercase() == visible.snapshot().dataset().name().to_lowercase() {
                true => Ok(visible.clone()),
                false => Err(unknown_dataset(name, &[""; 0])),
            };
            let cancellation = Cancellation::default();
            if let Ok(prepared) = engine.prepare(request, &open, &cancellation) {
                engine.execute(prepared, Vec::new(), cancellation).next().await;
            }
        }
    };
    if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_time().build() {
        let _ = runtime.block_on(async { tokio::time::timeout(MOST_TIME_WARMING, run_all).await });
    }
    version
}
