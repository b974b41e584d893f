//! What `delete`, `alter` and `rejects --retry` do after their commit.

use shardmill_write::{Edited, Runner, upkeep};

use crate::report::{self, Status, counted};

/// The change is committed, and the status must say so whatever fails here.
pub fn conclude(edited: &Edited, summary: &str) -> Status {
    if let Err(error) = report::print(summary) {
        report::failure(&error);
    }
    report::note_if_unpublished(
        edited.snapshot.dataset().name(),
        edited.snapshot.version(),
        edited.snapshot.published_version(),
    );
    match edited.is_new.then(|| upkeep(&edited.snapshot, &Runner::default())) {
        Some(Ok(done)) if done.rows_expired > 0 => {
            report::note(format_args!("note: the retention removed {}", counted(done.rows_expired, "row")));
        }
        Some(Err(error)) => report::note(format_args!("note: the change stands, but upkeep after it failed: {error}")),
        _ => {}
    }
    Status::Done
}
