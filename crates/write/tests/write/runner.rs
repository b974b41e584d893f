//! The job runner.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use shardmill_write::{Error, Job, Meter, Progress, Result, Runner};

/// Doubles numbers. Task 3 fails a given number of times, and the output 10 ends a round.
struct Doubler {
    failure: ErrorKind,
    failures: AtomicU64,
    discarded: Mutex<Vec<u64>>,
}

impl Doubler {
    fn failing(failure: ErrorKind, times: u64) -> Self {
        Self { failure, failures: times.into(), discarded: Mutex::default() }
    }
}

impl Job for Doubler {
    type Task = u64;
    type Output = u64;

    fn work(&self, _: &u64) -> u64 {
        10
    }

    fn run(&self, &task: &u64, meter: &Meter) -> Result<u64> {
        meter.advance(7);
        if task == 3 && self.failures.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok() {
            return Err(Error::Layer(shardmill_shard::Error::Write(self.failure.into())));
        }
        Ok(task * 2)
    }

    fn ends_round(&self, &output: &u64) -> bool {
        output == 10
    }

    fn discard(&self, output: u64) {
        self.discarded.lock().unwrap().push(output);
    }
}

#[derive(Default)]
struct Left(AtomicU64);

impl Progress for Left {
    fn remaining(&self, work: u64) {
        self.0.store(work, SeqCst);
    }

    fn advance(&self, work: u64) {
        self.0.fetch_sub(work, SeqCst);
    }
}

#[test]
fn a_passing_failure_is_retried_and_counts_once() {
    let left = Arc::new(Left::default());
    let outputs =
        Runner::new(3).with_progress(left.clone()).round(&Doubler::failing(ErrorKind::TimedOut, 2), &[1, 2, 3, 4]);
    assert_eq!((outputs.unwrap(), left.0.load(SeqCst)), (vec![2, 4, 6, 8], 0));
}

#[test]
fn a_lasting_failure_discards_the_other_outputs() {
    for job in [Doubler::failing(ErrorKind::StorageFull, 1), Doubler::failing(ErrorKind::TimedOut, 9)] {
        assert!(Runner::new(1).round(&job, &[1, 2, 3, 4]).is_err());
        assert_eq!(*job.discarded.lock().unwrap(), [2, 4]);
    }
}

#[test]
fn an_output_can_end_its_round() {
    assert_eq!(Runner::new(1).round(&Doubler::failing(ErrorKind::Other, 0), &[4, 5, 6]).unwrap(), [8, 10]);
}
