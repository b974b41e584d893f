//! The options of a load.

use std::path::Path;

use shardmill_dataset::Dataset;
use shardmill_extract::PoolOptions;
use shardmill_formats::Location;
use shardmill_schema::ColumnType;
use shardmill_sql::{At, Session, SqlTransform};
use shardmill_write::{Mode, Request, Transform};

use super::{Reading, parse_type};
use crate::mapper::Mapper;
use crate::{Error, Result};

#[derive(clap::Args, Clone, Default)]
#[command(mut_group("PoolOptions", |pool| pool.requires("transform_exec")))]
pub struct LoadOptions {
    /// The columns that tell rows apart: the dataset then has one row for each key, and takes updates
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub key: Vec<String>,

    /// Of two rows with the same key, the one with the greater number or time here wins [default: the later]
    #[arg(long, value_name = "COL")]
    pub order_by: Option<String>,

    /// The column that says when a row happened: dates, timestamps or epoch numbers
    #[arg(long, value_name = "COL")]
    pub time: Option<String>,

    /// Take each row's time from the date in its file's name, into the column named by --time or else `time`
    #[arg(long)]
    pub time_from_name: bool,

    /// Index the words of these columns, for match()
    #[arg(long, value_name = "COLS", value_delimiter = ',')]
    pub text: Vec<String>,

    /// Declare a type: boolean, integer, float, decimal(P,S), date, timestamp, text, binary, json, or a list such as text[]
    #[arg(long = "type", value_name = "COL=TYPE", value_parser = parse_type)]
    pub types: Vec<(String, ColumnType)>,

    /// Store the result of this SELECT over the table `input`, which may join datasets
    #[arg(long, value_name = "SQL")]
    pub transform: Option<String>,

    /// Store the rows that this long-lived program makes of each input row
    #[arg(long, value_name = "COMMAND", conflicts_with = "transform")]
    pub transform_exec: Option<String>,

    /// Keep up to N bad rows aside, with their line and reason, instead of failing
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub max_rejects: u64,

    /// Load a file that was loaded with other content, as well as its earlier rows
    #[arg(long, group = "mode")]
    pub append: bool,

    /// Load a file that was loaded with other content, instead of its earlier rows
    #[arg(long, group = "mode")]
    pub replace_source: bool,

    /// Make the dataset exactly these sources
    #[arg(long, group = "mode")]
    pub replace: bool,

    /// With --replace on a keyed dataset, keep the updates and deletes committed after this [default: now]
    #[arg(long, value_name = "VERSION|TIME", requires = "replace")]
    pub as_of: Option<At>,

    /// Let --replace drop more than half the rows
    #[arg(long, requires = "replace")]
    pub force: bool,

    #[command(flatten)]
    pub reading: Reading,

    #[command(flatten, next_help_heading = "Running the program of --transform-exec")]
    pub pool: PoolOptions,
}

impl LoadOptions {
    pub fn mode(&self) -> Mode {
        let chosen =
            [(self.append, Mode::Append), (self.replace_source, Mode::ReplaceSource), (self.replace, Mode::Replace)];
        chosen.into_iter().find_map(|(is_set, mode)| is_set.then_some(mode)).unwrap_or_default()
    }

    /// A program will run in `folder`, and SQL in the `session`.
    pub fn open_transform<E: From<Error>>(
        &self,
        folder: &Path,
        session: impl FnOnce() -> Result<Session, E>,
    ) -> Result<Option<Box<dyn Transform>>, E> {
        Ok(match (&self.transform, &self.transform_exec) {
            (Some(sql), _) => Some(Box::new(SqlTransform::new(session()?, sql.clone()).map_err(Error::from)?)),
            (_, Some(command)) => Some(Box::new(self.mapper(command, folder)?)),
            (None, None) => None,
        })
    }

    /// Changes whenever the same content would give other rows, columns or indexes.
    pub fn recipe(&self, folder: &Path) -> Result<serde_json::Value> {
        let Request { options, key, order, time, text, mut types, .. } = self.shape();
        types.sort_by(|a, b| a.0.cmp(&b.0));
        let mapper = self.transform_exec.as_ref().map(|command| self.mapper(command, folder)).transpose()?;
        let transform = mapper.as_ref().map(Transform::definition).or(self.transform.as_deref());
        Ok(serde_json::json!([options, key, order, time, text, types, transform]))
    }

    pub fn request<'a>(
        &self,
        dataset: &Dataset,
        sources: Vec<Location>,
        transform: Option<&'a dyn Transform>,
    ) -> Result<Request<'a>> {
        let as_of = match self.as_of {
            Some(At::Version(version)) => dataset.at_version(version)?,
            Some(At::Time(time)) => dataset.at_time(time)?,
            _ => None,
        };
        Ok(Request { sources, transform, as_of: as_of.map(|snapshot| snapshot.version()), ..self.shape() })
    }

    fn mapper(&self, command: &str, folder: &Path) -> Result<Mapper> {
        Mapper::new(command.to_owned(), folder, self.pool.clone())
    }

    fn shape(&self) -> Request<'static> {
        let trimmed = |names: &[String]| names.iter().map(|name| name.trim().to_owned()).collect();
        let time = self.time.clone().or(self.time_from_name.then(|| "time".into()));
        Request {
            mode: self.mode(),
            options: self.reading.clone().options(time.clone().filter(|_| self.time_from_name)),
            key: trimmed(&self.key),
            order: self.order_by.clone(),
            force: self.force,
            time,
            text: trimmed(&self.text),
            types: self.types.clone(),
            max_rejects: self.max_rejects,
            ..Request::default()
        }
    }
}
