//! Why a rollout did not start, or was undone.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dataset(#[from] shardmill_dataset::Error),
    #[error(transparent)]
    Store(#[from] shardmill_store::Error),
    #[error(transparent)]
    Sql(#[from] shardmill_sql::Error),
    #[error("another rollout of this dataset is at work, to version {0}; wait for it, or stop it")]
    Busy(u64),
    #[error("this rollout stalled, and another has taken its place")]
    Overtaken,
    #[error("no replica of group {0:?} is up; start one with `shardmill serve --group {0}`, or leave the group out")]
    NoReplica(String),
    #[error("version {0} has not passed its pipeline's checks; publish it first, or pass --force")]
    Unpublished(u64),
    #[error(
        "version {target} holds the data of version {failed}, which failed a rollout check; \
         roll the dataset back to before that, or pass --force"
    )]
    Tainted { target: u64, failed: u64 },
    #[error("the check `{sql}` {problem}")]
    Check { sql: String, problem: String, is_verdict: bool },
    #[error("replica {replica} of group {group} {problem}")]
    Replica { group: String, replica: String, problem: String },
    #[error("group {0} still has a replica that is up; stop that first")]
    StillUp(String),
    #[error("it was stopped")]
    Stopped,
    #[error("version {target} was not rolled out, and every group is where it was before: {cause}")]
    Undone { target: u64, cause: Box<Error> },
}
