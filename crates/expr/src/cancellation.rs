//! Cooperative cancellation of a statement.
//!
//! The token of the running statement is in a thread-local, because DataFusion passes no context to a function or an
//! accumulator. Code that moves work to another thread must take the token along.

use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use datafusion::common::{Result, exec_err};

thread_local! {
    static CURRENT: RefCell<Option<Cancellation>> = const { RefCell::new(None) };
}

/// Clones share one flag.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<State>);

#[derive(Default)]
struct State {
    is_cancelled: AtomicBool,
    resource: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Cancellation {
    /// `resource` is dropped with the last clone, which is when all work of the statement has stopped.
    pub fn with_resource(resource: impl Any + Send) -> Self {
        Self(Arc::new(State { resource: Mutex::new(Some(Box::new(resource))), ..State::default() }))
    }

    /// Drops the resource without waiting for the other clones.
    pub fn release_resource(&self) {
        drop(self.0.resource.lock().map(|mut resource| resource.take()));
    }

    /// The token of this thread's statement, or a new one.
    pub fn get_current() -> Self {
        CURRENT.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// Runs `work` with this as the current token.
    ///
    /// On a rayon thread `work` must not call rayon: while it waits, the thread would run the jobs of other statements.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Cancellation>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.replace(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { report_cancellation() } else { Ok(()) }
    }
}

/// Fails if this thread's statement has been cancelled.
pub fn check_cancellation() -> Result<()> {
    CURRENT.with_borrow(|current| current.as_ref().map_or(Ok(()), Cancellation::check))
}

#[cold]
fn report_cancellation() -> Result<()> {
    exec_err!("cancelled")
}
