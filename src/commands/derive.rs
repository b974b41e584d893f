use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use shardmill_dataset::{Dataset, Snapshot};
use shardmill_pipeline::derive::{self, DeriveOptions, Outcome, Recipe, Request, Scope};
use shardmill_pipeline::engine::EngineOptions;
use shardmill_pipeline::{Monitor, MonitorOptions, PIPELINE_FILE, Pipeline, Stop};
use shardmill_sql::{At, find_dataset};

use crate::context::Context;
use crate::report::{self, Status, Usage};

const EXAMPLES: &str = r#"Examples:
  shardmill derive visits section --sql "split_part(url, '/', 2)"
  shardmill derive visits length --exec "jq -c '{id, value: (.row.url | length)}'" --from url
  shardmill derive catalog embedding --exec "python embed.py" --from description \
    --depends model.onnx --stage
  shardmill derive catalog embedding --promote
  shardmill derive catalog embedding --part 2/8      # as shardmill.toml defines it"#;

/// Compute a column from others, by SQL or with a program, while the dataset goes on changing
///
/// Only pending rows are computed, so run it again after an update or an interruption. A changed definition fills a
/// hidden column, and switches to it when it is complete. Without --sql or --exec, the definition comes from
/// shardmill.toml.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The dataset's name
    dataset: String,

    /// The column; a program's objects become columns NAME.field
    name: String,

    /// Switch to the column's candidate, and to those that build on it, in one commit
    #[arg(long, conflicts_with_all = ["sql", "exec", "stage", "limit", "discard"])]
    promote: bool,

    /// Drop the column's candidate
    #[arg(long, conflicts_with_all = ["sql", "exec", "stage", "limit"])]
    discard: bool,

    /// The pipeline file that has this column's program, or those of the columns around it [default: shardmill.toml]
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,

    /// Print the summary as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    scope: Scope,

    #[command(flatten)]
    options: DeriveOptions,

    #[command(flatten)]
    engine: EngineOptions,

    #[command(flatten)]
    monitor: MonitorOptions,
}

pub fn run(args: Args, context: &Context) -> Result<Status> {
    let dataset = find_dataset(&context.catalog()?, &args.dataset, At::Head)?.dataset().clone();
    if args.promote {
        return conclude(&args, "Switched", &derive::promote(&dataset, &args.name, args.options.max_failed)?);
    } else if args.discard {
        return conclude(&args, "Discarded the candidate of", &derive::discard(&dataset, &args.name)?);
    }
    let (recipes, targets) = (recipes(&args, &dataset)?, [args.name]);
    let is_trial = args.scope.is_partial();
    let request = Request { recipes: &recipes, targets: &targets, scope: args.scope };
    let (monitor, stop) = (Monitor::start(&dataset, "derive", &args.monitor)?, Stop::on_signals()?);
    let job = (Some(&dataset), &*format!("derive {targets:?} {:?}", request.scope));
    let fill = |runner: &_| derive::derive(&dataset, &request, runner, &monitor, &stop);
    let report = monitor.logged(context.dispatcher(&args.engine)?.run(job, (monitor.runner(), &stop), fill))?;
    drop(monitor);
    report::print(if args.json { serde_json::to_string(&report)? } else { report.to_string() })?;
    if let Some(head) = dataset.head()? {
        report::note_if_unpublished(dataset.name(), head.version(), head.published_version());
    }
    let is_blocked = report.columns.iter().any(|column| {
        column.name == targets[0] && matches!(column.outcome, Outcome::Waiting { .. } | Outcome::NeedsProgram { .. })
    });
    let lacks_input = report.columns.iter().take_while(|column| column.name != targets[0]);
    let lacks_input = lacks_input.into_iter().any(|column| matches!(column.outcome, Outcome::NeedsProgram { .. }));
    Ok(match report.failed_rows() {
        _ if report.was_stopped => Status::Failed,
        0 if !is_trial && (is_blocked || lacks_input) => Status::SetAside,
        0 => Status::Done,
        _ => Status::SetAside,
    })
}

/// The pipeline file's, with the command line's in place of the one that it names.
fn recipes(args: &Args, dataset: &Dataset) -> Result<Vec<Recipe>> {
    let usual = Some(Path::new(PIPELINE_FILE)).filter(|path| path.exists());
    let pipeline = args.file.as_deref().or(usual).map(Pipeline::open).transpose()?;
    let mut recipes = pipeline.map(|pipeline| pipeline.recipes(dataset.name())).unwrap_or_default();
    let options = &args.options;
    if options.sql.is_some() || options.exec.is_some() {
        recipes.retain(|recipe| recipe.name != args.name);
        recipes.push(Recipe { name: args.name.clone(), options: options.clone(), folder: std::env::current_dir()? });
    } else if options.condition.is_some() {
        return Err(Usage("--where is part of a definition, so it needs --sql or --exec".into()).into());
    } else if let Some(recipe) = recipes.iter_mut().find(|recipe| recipe.name == args.name) {
        recipe.options.stage |= options.stage;
        recipe.options.max_failed = recipe.options.max_failed.max(options.max_failed);
        if options.pool != Default::default() {
            recipe.options.pool =
                shardmill_extract::PoolOptions { arrow: recipe.options.pool.arrow, ..options.pool.clone() };
        }
    }
    Ok(recipes)
}

fn conclude(args: &Args, verb: &str, committed: &Snapshot) -> Result<Status> {
    let (dataset, version) = (committed.dataset().name(), committed.version());
    report::print(match args.json {
        true => json!({ "dataset": dataset, "version": version, "name": args.name }).to_string(),
        false => format!("{verb} {}; {dataset} is at version {version}.", args.name),
    })?;
    Ok(Status::Done)
}
