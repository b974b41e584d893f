//! The state of a dataset and of the jobs on it, as any process can read it from the store.

use std::collections::BTreeMap;

use chrono::SecondsFormat;
use serde::Serialize;
use serde_json::{Value, json};
use shardmill_dataset::{Coverage, Dataset, VersionInfo};

use crate::Result;
use crate::monitor::{JobRecord, jobs};
use crate::rollout::{Groups, ReplicaStatus, Rollout, replicas_of};
use crate::stream::{PartitionStatus, lag};
use crate::sync::{SyncStatus, targets_of};

#[derive(Clone, Debug, Default, Serialize)]
pub struct DatasetStatus {
    pub dataset: String,
    /// The newest version, which `rows` and `derived` describe. It is 0 until the first load commits.
    pub version: u64,
    /// 0 if there is none.
    pub published_version: u64,
    pub rows: u64,
    pub derived: Vec<ColumnStatus>,
    pub jobs: Vec<JobRecord>,
    /// Those of Kafka that flow into it.
    pub partitions: Vec<PartitionStatus>,
    pub targets: Vec<SyncStatus>,
    /// The version that each group of replicas is to serve.
    pub groups: BTreeMap<String, u64>,
    /// The one that is running, or else the last.
    pub rollout: Option<Rollout>,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ColumnStatus {
    pub name: String,
    pub definition: String,
    /// It is to take the place of the column with its name.
    pub candidate: bool,
    #[serde(flatten)]
    pub coverage: Coverage,
}

impl DatasetStatus {
    /// `None` if the dataset has neither a version nor a job.
    pub fn read(dataset: &Dataset) -> Result<Option<Self>> {
        let (jobs, name) = (jobs(dataset)?, dataset.name().to_owned());
        let mut status = Self { dataset: name, jobs, partitions: lag(dataset)?, ..Self::default() };
        let Some(head) = dataset.head()? else { return Ok((!status.jobs.is_empty()).then_some(status)) };
        (status.version, status.published_version) = (head.version(), head.published_version());
        status.targets = targets_of(dataset)?;
        status.rows = head.info().totals.rows;
        let groups = Groups::read(&head)?.1;
        (status.groups, status.rollout) = (groups.versions, groups.rollout);
        status.replicas = replicas_of(dataset.store().as_ref(), dataset.name())?;
        for column in head.derivations() {
            status.derived.push(ColumnStatus {
                name: column.name.clone(),
                definition: column.definition.to_string(),
                candidate: column.is_candidate(),
                coverage: head.coverage(column)?,
            });
        }
        Ok(Some(status))
    }
}

/// One entry of a history, as JSON.
pub fn describe_version(info: &VersionInfo) -> Value {
    json!({
        "version": info.version,
        "time": info.time.to_rfc3339_opts(SecondsFormat::Millis, true),
        "user": info.operation.user,
        "command": info.operation.command,
        "detail": info.operation.detail,
        "added": info.rows_added,
        "changed": info.rows_changed,
        "removed": info.rows_removed,
        "rejected": info.rows_rejected,
        "rows": info.totals.rows,
    })
}
