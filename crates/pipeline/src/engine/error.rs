//! Why tasks could not be run elsewhere.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a plan's tasks are run by `shardmill task`, so leave --engine out of its command")]
    TwoEngines,
    #[error("{0:?} is not a Spark master; write spark://HOST:PORT, yarn, k8s://URL or local[N]")]
    Master(String),
    #[error("cannot start {program}: {cause}; install Spark, and set SPARK_HOME or put spark-submit on the PATH")]
    NoSpark { program: String, cause: io::Error },
    #[error("Spark has ended before its work was done; run the command again to go on. Its last words:\n{0}")]
    SparkEnded(String),
    #[error("{0}")]
    TaskFailed(String),
    #[error("cannot reach Spark's driver: {0}")]
    Channel(io::Error),

    #[error("this job was planned by Shardmill {0}; use that version on every machine")]
    OtherVersion(String),
    #[error("a {0:?} task is not known to this program, or lacks its dataset; plan the job again")]
    UnknownJob(String),
    #[error("there is no plan in {0}; `shardmill plan` makes one, and `commit` removes it")]
    NoPlan(String),
    #[error("{0} is not the file of a task; name one of PLAN/tasks/")]
    NoTask(String),
    #[error("{0} holds something other than a plan; name a new folder")]
    NotAPlan(String),
    #[error(
        "{count} of the {all} tasks have no result, so nothing was committed; run them first, beginning with {first}"
    )]
    Unfinished { count: usize, all: usize, first: String },
    #[error("the job that this plan belongs to has ended or expired, so its results are void; plan it again")]
    Expired,
}

impl From<Error> for shardmill_write::Error {
    fn from(error: Error) -> Self {
        Self::task(error)
    }
}
