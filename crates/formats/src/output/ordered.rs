//! A parallel map that keeps order and holds only a few items at a time.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

/// Passes `encode` of each item to `write`, in order. Items are pulled and written on the calling thread.
///
/// The workers are threads of its own rather than rayon's, which may all be busy making the items.
/// They start only with the second item, so a small result costs none.
pub fn encode_in_order<T: Send, U: Send, E>(
    mut items: impl Iterator<Item = Result<T, E>>,
    encode: impl Fn(T) -> U + Sync,
    mut write: impl FnMut(U) -> Result<(), E>,
) -> Result<(), E> {
    let Some(first) = items.next().transpose()? else { return Ok(()) };
    let second = match items.next() {
        Some(second) => second?,
        None => return write(encode(first)),
    };
    let workers = thread::available_parallelism().map_or(1, usize::from);
    let (jobs, queue) = mpsc::channel::<(T, SyncSender<U>)>();
    let queue = Mutex::new(queue);
    thread::scope(|scope| {
        for _ in 0..workers {
            scope.spawn(|| {
                while let Some((item, reply)) = queue.lock().ok().and_then(|queue| queue.recv().ok()) {
                    // Nobody waits for the reply once writing has failed.
                    let _ = reply.send(encode(item));
                }
            });
        }
        let jobs = jobs;
        let mut pending: VecDeque<Receiver<U>> = VecDeque::new();
        let mut write_until = |pending: &mut VecDeque<Receiver<U>>, left: usize| {
            let done = pending.len().saturating_sub(left);
            pending.drain(..done).try_for_each(|reply| write(reply.recv().expect("an encoder panicked")))
        };
        for item in [Ok(first), Ok(second)].into_iter().chain(items) {
            let (reply, result) = mpsc::sync_channel(1);
            jobs.send((item?, reply)).expect("the queue outlives this scope");
            pending.push_back(result);
            write_until(&mut pending, 2 * workers)?;
        }
        write_until(&mut pending, 0)
    })
}
