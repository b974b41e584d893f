//! One module for each command: its flags as `Args`, and `run`.

pub mod alter;
pub mod compact;
pub mod completions;
pub mod delete;
pub mod derive;
pub mod describe;
pub mod diff;
pub mod drop;
mod edit;
pub mod export;
pub mod gc;
pub mod hbase;
pub mod history;
pub mod imhotep;
pub mod init;
pub mod list;
pub mod load;
pub mod man;
pub mod plan;
pub mod publish;
pub mod query;
pub mod rejects;
pub mod rollback;
pub mod rollout;
pub mod run;
pub mod scan;
pub mod serve;
pub mod shards;
mod sources;
mod sql;
pub mod status;
pub mod stream;
pub mod sync;
pub mod task;
pub mod token;
pub mod update;
pub mod verify;
pub mod watch;

use crate::context::Context;
use crate::report::Status;

#[derive(clap::Subcommand)]
pub enum Command {
    Load(Box<load::Args>),
    Query(query::Args),
    Init(init::Args),
    Run(run::Args),
    List(list::Args),
    Describe(describe::Args),
    Status(status::Args),
    History(history::Args),
    Diff(diff::Args),
    Rejects(rejects::Args),
    Update(Box<update::Args>),
    Delete(delete::Args),
    Alter(alter::Args),
    Derive(Box<derive::Args>),
    Watch(Box<watch::Args>),
    Stream(Box<stream::Args>),
    Sync(Box<sync::Args>),
    Export(export::Args),
    Serve(Box<serve::Args>),
    Token(token::Args),
    Publish(publish::Args),
    Rollout(rollout::Args),
    Rollback(rollback::Args),
    Compact(compact::Args),
    Gc(gc::Args),
    Verify(verify::Args),
    Drop(drop::Args),
    Plan(plan::PlanArgs),
    Task(task::Args),
    Commit(plan::CommitArgs),
    Shards(shards::Args),
    Scan(scan::Args),
    Imhotep(Box<imhotep::Args>),
    Hbase(hbase::Args),
    Completions(completions::Args),
    Man(man::Args),
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<Status> {
        match self {
            Self::Load(args) => load::run(*args, context),
            Self::Query(args) => query::run(args, context),
            Self::Init(args) => init::run(args, context),
            Self::Run(args) => run::run(args, context),
            Self::List(args) => list::run(args, context),
            Self::Describe(args) => describe::run(args, context),
            Self::Status(args) => status::run(args, context),
            Self::History(args) => history::run(args, context),
            Self::Diff(args) => diff::run(args, context),
            Self::Rejects(args) => rejects::run(args, context),
            Self::Update(args) => update::run(*args, context),
            Self::Delete(args) => delete::run(args, context),
            Self::Alter(args) => alter::run(args, context),
            Self::Derive(args) => derive::run(*args, context),
            Self::Watch(args) => watch::run(*args, context),
            Self::Stream(args) => stream::run(*args, context),
            Self::Sync(args) => sync::run(*args, context),
            Self::Export(args) => export::run(args, context),
            Self::Serve(args) => serve::run(*args, context),
            Self::Token(args) => token::run(args),
            Self::Publish(args) => publish::run(args, context),
            Self::Rollout(args) => rollout::run(args, context),
            Self::Rollback(args) => rollback::run(args, context),
            Self::Compact(args) => compact::run(args, context),
            Self::Gc(args) => gc::run(args, context),
            Self::Verify(args) => verify::run(args, context),
            Self::Drop(args) => drop::run(args, context),
            Self::Plan(args) => plan::plan(args, context),
            Self::Task(args) => task::run(&args),
            Self::Commit(args) => plan::commit(&args),
            Self::Shards(args) => shards::run(args, context),
            Self::Scan(args) => scan::run(args, context),
            Self::Imhotep(args) => imhotep::run(*args, context),
            Self::Hbase(args) => hbase::run(args, context),
            Self::Completions(args) => completions::run(&args),
            Self::Man(args) => man::run(&args),
        }
    }
}
