//! Runs the work of a statement on other threads, under its [`Cancellation`].

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Once;

use datafusion::common::runtime::{JoinSetTracer, SpawnedTask, set_join_set_tracer};
use datafusion::common::{DataFusionError, exec_datafusion_err};
use futures::channel::mpsc;
use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use shardmill_expr::Cancellation;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Error, Result};

/// Plans are built and polled by recursion. Only the used part of a stack is ever touched.
const STACK_BYTES: usize = 64 << 20;

type TaskOutput = Box<dyn Any + Send>;

/// Gives each task that DataFusion spawns the token of the statement that spawns it.
struct CancellationPropagator;

impl JoinSetTracer for CancellationPropagator {
    fn trace_future(&self, mut task: BoxFuture<'static, TaskOutput>) -> BoxFuture<'static, TaskOutput> {
        let cancellation = Cancellation::get_current();
        future::poll_fn(move |context| cancellation.run(|| task.poll_unpin(context))).boxed()
    }

    fn trace_block(&self, task: Box<dyn FnOnce() -> TaskOutput + Send>) -> Box<dyn FnOnce() -> TaskOutput + Send> {
        let cancellation = Cancellation::get_current();
        Box::new(move || cancellation.run(task))
    }
}

pub fn create_runtime(threads_per_core: usize) -> Result<Runtime> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| _ = set_join_set_tracer(&CancellationPropagator));
    let mut builder = Builder::new_multi_thread();
    if threads_per_core > 1 {
        builder.worker_threads(std::thread::available_parallelism().map_or(1, usize::from) * threads_per_core);
    }
    builder.thread_name("query").thread_stack_size(STACK_BYTES).enable_all().build().map_err(Error::Start)
}

/// The same items, computed by a task of the current runtime. Dropping the stream aborts the task.
pub fn spawn_stream<T, E>(items: impl Stream<Item = Result<T, E>> + Send + 'static) -> BoxStream<'static, Result<T, E>>
where
    T: Send + 'static,
    E: From<DataFusionError> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let task = SpawnedTask::spawn(items.map(Ok).forward(sender));
    // The channel also closes if the task panics, which must not pass for the end of the items.
    let failure = stream::once(task.join_unwind())
        .filter_map(|outcome| future::ready(outcome.err().map(|error| Err(exec_datafusion_err!("{error}").into()))));
    receiver.chain(failure).boxed()
}

/// Cancels the statement when it is dropped.
pub struct CancelOnDrop(pub Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Polls `items` under `cancellation`, with `runtime` for the tasks that they spawn. A panic becomes an error.
pub fn supervise_stream<T: Send + 'static>(
    items: BoxStream<'static, Result<T>>,
    cancellation: Cancellation,
    runtime: Handle,
) -> BoxStream<'static, Result<T>> {
    let (mut items, guard) = (AssertUnwindSafe(items).catch_unwind(), CancelOnDrop(cancellation));
    let poll_next = move |context: &mut std::task::Context<'_>| {
        let (_entered, cancellation) = (runtime.enter(), &guard.0);
        cancellation.run(|| items.poll_next_unpin(context)).map(|item| match item? {
            _ if cancellation.is_cancelled() => Some(Err(Error::Cancelled)),
            Ok(item) => Some(item),
            Err(panic) => Some(Err(report_panic(&*panic))),
        })
    };
    stream::poll_fn(poll_next).boxed()
}

/// Runs `work` on this thread under `cancellation`. A panic becomes an error.
pub fn supervise<T>(cancellation: &Cancellation, work: impl FnOnce() -> Result<T>) -> Result<T> {
    match cancellation.run(|| std::panic::catch_unwind(AssertUnwindSafe(work))) {
        _ if cancellation.is_cancelled() => Err(Error::Cancelled),
        Ok(outcome) => outcome,
        Err(panic) => Err(report_panic(&*panic)),
    }
}

fn report_panic(panic: &(dyn Any + Send)) -> Error {
    let message = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
    Error::Panic(message.and_then(|message| message.lines().next()).unwrap_or("no message").to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_a_task_becomes_an_error_of_its_stream() {
        let runtime = create_runtime(1).unwrap();
        let items = stream::iter([1, 0]).map(|divisor| Ok(10 / divisor));
        let spawned = stream::once(async { spawn_stream(items) }).flatten().boxed();
        let supervised = supervise_stream(spawned, Cancellation::default(), runtime.handle().clone());
        let results = runtime.block_on(supervised.collect::<Vec<_>>());
        assert!(matches!(&results[..], [Ok(10), Err(Error::Panic(message))] if message.contains("divide by zero")));
    }
}
