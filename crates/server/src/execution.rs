//! A statement under way: its permit, its deadline and its cancellation.

use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use futures::StreamExt;
use futures::stream::BoxStream;
use shardmill_sql::served::{Namespace, Prepared, Request};
use shardmill_sql::{CancelOnDrop, Cancellation};
use tokio::time::{Instant, timeout_at};

use crate::{App, Error, Result};

/// Dropping it cancels the statement, which keeps its permit until all of its work has stopped.
pub struct Execution {
    app: App,
    cancellation: CancelOnDrop,
    deadline: Instant,
}

impl Execution {
    /// Waits for a permit.
    pub async fn start(app: &App) -> Result<Self> {
        let cancellation = CancelOnDrop(Cancellation::with_resource(app.queries.enter().await?));
        Ok(Self { app: app.clone(), cancellation, deadline: Instant::now() + app.limits.timeout })
    }

    /// Plans the statement for `values` on another thread.
    pub async fn prepare(
        &self,
        mut request: Request,
        values: Vec<ScalarValue>,
        namespace: impl Namespace + Send + 'static,
    ) -> Result<Prepared> {
        let (engine, cancellation) = (self.app.engine.clone(), self.cancellation.0.clone());
        let planning = crate::run_blocking(move || {
            loop {
                let prepared = engine.prepare(&request, &namespace, &cancellation)?;
                if !request.widen_decimals(&prepared, &values) {
                    return Ok(prepared);
                }
            }
        });
        timeout_at(self.deadline, planning).await.map_err(|_| Error::Timeout(self.app.limits.timeout))?
    }

    pub fn execute(self, prepared: Prepared, values: Vec<ScalarValue>) -> Rows {
        Rows { batches: self.app.engine.execute(prepared, values, self.cancellation.0.clone()), execution: self }
    }
}

/// A running query, which is cancelled when this is dropped.
pub struct Rows {
    batches: BoxStream<'static, shardmill_sql::Result<RecordBatch>>,
    execution: Execution,
}

impl Rows {
    pub fn deadline(&self) -> Instant {
        self.execution.deadline
    }

    fn timeout(&self) -> Duration {
        self.execution.app.limits.timeout
    }

    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        // A timeout alone would never stop a stream that is always ready.
        match timeout_at(self.deadline(), self.batches.next()).await {
            Ok(None) => {
                // A task that is just ending must not make the client's next statement wait.
                self.execution.cancellation.0.release_resource();
                Ok(None)
            }
            Ok(batch) if Instant::now() < self.deadline() => Ok(batch.transpose()?),
            _ => Err(Error::Timeout(self.timeout())),
        }
    }
}
