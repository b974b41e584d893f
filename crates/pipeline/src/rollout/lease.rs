//! Shows that a rollout is alive. Safety rests on the groups' record alone: one that is taken for dead while it only
//! stalls finds another owner there, and stops.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use shardmill_dataset::Dataset;
use uuid::Uuid;

const BEAT: Duration = Duration::from_millis(400);
/// No clocks are compared: a successor watches for this long.
const DEAD_AFTER: Duration = Duration::from_secs(4);

fn path(dataset: &Dataset, owner: Uuid) -> String {
    format!("{}/{}.beat", super::groups::folder(dataset), owner.simple())
}

pub(super) struct Lease {
    pub owner: Uuid,
    beating: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Lease {
    pub fn start(dataset: &Dataset) -> Self {
        let (owner, store, (stop, stopped)) = (Uuid::new_v4(), dataset.store().clone(), mpsc::channel());
        let path = path(dataset, owner);
        let thread = std::thread::spawn(move || {
            for beat in 0u64.. {
                let _ = store.put_hint(&path, beat.to_string().as_bytes());
                if stopped.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
            let _ = store.delete(&path);
        });
        Self { owner, beating: Some((stop, thread)) }
    }

    pub fn is_alive(dataset: &Dataset, owner: Uuid) -> shardmill_store::Result<bool> {
        let (store, path, started) = (dataset.store(), path(dataset, owner), Instant::now());
        let first = store.get(&path)?;
        while started.elapsed() < DEAD_AFTER {
            std::thread::sleep(BEAT / 4);
            if store.get(&path)? != first {
                return Ok(true);
            }
        }
        store.delete(&path).map(|()| false)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.beating.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
