//! Asks a job to end at the next point where it loses no work.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// Clones share one request.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Requested by the first SIGINT or SIGTERM. A second one ends the process at once.
    pub fn on_signals() -> io::Result<Self> {
        let stop = Self::default();
        for signal in [SIGINT, SIGTERM] {
            // Handlers run in this order, so the first signal finds the flag still clear.
            flag::register_conditional_default(signal, stop.0.clone())?;
            flag::register(signal, stop.0.clone())?;
        }
        Ok(stop)
    }

    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Waits for so long, or until a stop is requested. Returns whether one is.
    pub fn sleep(&self, duration: std::time::Duration) -> bool {
        let started = std::time::Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()).filter(|_| !self.is_requested()) {
            std::thread::sleep(left.min(std::time::Duration::from_millis(100)));
        }
        self.is_requested()
    }

    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
