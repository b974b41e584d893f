//! The workers and writers of one process, which all of its scanners feed through bounded queues.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, SyncSender, sync_channel};
use std::thread::{Builder, JoinHandle};

use parking_lot::Mutex;

use super::Result;
use super::work::{Piece, Product, Workshop};
use crate::Stop;

/// A queue's slots are allocated at once, so the largest settings get no more than this.
const LONGEST_QUEUE: usize = 1 << 16;

/// Gets each row that was begun, or what ends the job.
pub(super) type Reply = Sender<Result<Piece>>;

/// Boxed, so that an empty slot costs little.
type Made = Box<(Piece, Product, Reply)>;

/// Dropping it waits until all that is queued has been stored.
pub(super) struct Node {
    pub workshop: Arc<Workshop>,
    rows: Option<SyncSender<(Piece, Reply)>>,
    threads: Vec<JoinHandle<()>>,
}

fn queue<T>(slots: usize) -> (SyncSender<T>, Arc<Mutex<Receiver<T>>>) {
    let (sender, receiver) = sync_channel(slots.min(LONGEST_QUEUE));
    (sender, Arc::new(Mutex::new(receiver)))
}

fn next<T>(queue: &Mutex<Receiver<T>>) -> Option<T> {
    queue.lock().recv().ok()
}

impl Node {
    /// After a `stop`, rows that no worker has begun are dropped.
    pub fn start(workshop: Workshop, stop: &Stop) -> Result<Self> {
        let sizes = workshop.spec.sizes.clone();
        let (rows, for_workers) = queue::<(Piece, Reply)>(sizes.scanners * sizes.scan);
        let mut node = Self { workshop: Arc::new(workshop), rows: Some(rows), threads: Vec::new() };
        let (products, for_writers) = queue::<Made>(sizes.writers * sizes.put);
        for _ in 0..sizes.workers {
            let (workshop, rows, products, stop) =
                (node.workshop.clone(), for_workers.clone(), products.clone(), stop.clone());
            node.threads.push(Builder::new().name("worker".into()).spawn(move || {
                for (mut piece, reply) in std::iter::from_fn(|| next(&rows)).filter(|_| !stop.is_requested()) {
                    match workshop.make(&mut piece) {
                        Ok(Some(product)) => _ = products.send(Box::new((piece, product, reply))),
                        made => _ = reply.send(made.map(|_| piece)),
                    }
                }
            })?);
        }
        for _ in 0..sizes.writers {
            let (workshop, products, stop) = (node.workshop.clone(), for_writers.clone(), stop.clone());
            node.threads.push(Builder::new().name("writer".into()).spawn(move || write(&workshop, &products, &stop))?);
        }
        Ok(node)
    }

    /// Blocks while the workers have enough to do.
    pub fn submit(&self, piece: Piece, reply: &Reply) -> bool {
        self.rows.as_ref().is_some_and(|rows| rows.send((piece, reply.clone())).is_ok())
    }
}

fn write(workshop: &Workshop, products: &Mutex<Receiver<Made>>, stop: &Stop) {
    let (sizes, mut batch, mut is_cut_off) = (&workshop.spec.sizes, 0, false);
    while let Some(queued) = next(products) {
        let (mut piece, product, reply) = *queued;
        // Each further row would wait as long for the gateway.
        if is_cut_off {
            continue;
        }
        if batch == sizes.put && !workshop.spec.is_dry_run {
            stop.sleep(sizes.cooldown);
            batch = 0;
        }
        let stored = workshop.store(&mut piece, &product);
        (batch, is_cut_off) = (batch + 1, stored.is_err());
        if is_cut_off {
            stop.request();
        }
        _ = reply.send(stored.map(|()| piece));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.rows = None;
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}
