//! From the text of a statement to a portal, in the simple and the extended protocol.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::common::ScalarValue;
use datafusion_postgres::pgwire::api::Type;
use datafusion_postgres::pgwire::messages::PgWireBackendMessage as Reply;
use datafusion_postgres::pgwire::messages::data::ParameterDescription;
use datafusion_postgres::pgwire::messages::extendedquery::{Bind, BindComplete, Parse, ParseComplete};
use shardmill_expr::{SqlType, TypeClass};
use shardmill_sql::served::{Prepared, Request};

use super::{Session, report_unknown_portal};
use crate::execution::Execution;
use crate::postgres::catalog::SessionNamespace;
use crate::postgres::cursor::Cursor;
use crate::postgres::encode::Columns;
use crate::postgres::parameters::{decode_parameters, get_sql_type};
use crate::postgres::portal::{Lifetime, Portal, Rows, describe_columns};
use crate::postgres::settings::Settings;
use crate::postgres::statement::{Command, Destination, Kind};
use crate::postgres::types::WireType;
use crate::postgres::wire::Failure;
use crate::postgres::words::split_statements;
use crate::state::{DatasetScope, Versions};
use crate::{Caller, Error};

const MAX_PORTALS: usize = 64;
/// For all the prepared statements of a connection, each of which counts as its text and [`STATEMENT_BYTES`].
const MAX_PREPARED_BYTES: usize = 4 << 20;
const STATEMENT_BYTES: usize = 512;

/// It is prepared anew whenever it is bound, so it reads the newest versions under the newest rules.
pub struct Statement {
    kind: Arc<Kind>,
    byte_count: usize,
    declared_types: Vec<Option<Type>>,
    /// The types that the client has been told, of the parameters and of the columns.
    described_types: Vec<Type>,
    described_columns: Option<Vec<u32>>,
}

/// The parameters of one execution, or without `values` those of a description.
#[derive(Default)]
struct Parameters {
    declared_types: Vec<Option<Type>>,
    values: Vec<ScalarValue>,
}

impl Session<'_> {
    pub(super) async fn run_simple_query(&mut self, text: &str) -> Result<(), Failure> {
        let (caller, mut is_empty) = (self.identify().await?, true);
        for sql in split_statements(text) {
            let kind = Kind::classify(sql)?;
            if let Kind::Empty = kind {
                continue;
            }
            is_empty = false;
            let (mut portal, _) = self.create_portal(&caller, &kind, Parameters::default(), None).await?;
            if let columns @ Some(_) = portal.get_columns() {
                self.wire.send(describe_columns(columns)).await?;
            }
            self.execute(&mut portal, u64::MAX).await?;
        }
        if is_empty { self.execute(&mut Portal::Empty, 0).await } else { Ok(()) }
    }

    pub(super) async fn parse(&mut self, parse: Parse) -> Result<(), Failure> {
        self.identify().await?;
        let name = parse.name.unwrap_or_default();
        let count_prepared_bytes = || self.statements.values().map(|statement| statement.byte_count).sum::<usize>();
        if !name.is_empty() && count_prepared_bytes() > MAX_PREPARED_BYTES {
            return Err(Failure::Statement("54000", "too many statements are prepared; DEALLOCATE some".into()));
        }
        if split_statements(&parse.query).len() > 1 {
            return Err(Failure::syntax("a prepared statement cannot hold several statements"));
        }
        let kind = Kind::classify(&parse.query)?;
        self.check_transaction(if let Kind::Command(command) = &kind { Some(command) } else { None })?;
        let find_type = |&oid: &u32| Type::from_oid(oid).filter(|known| *known != Type::UNKNOWN);
        let statement = Statement {
            kind: Arc::new(kind),
            byte_count: name.len() + parse.query.len() + parse.type_oids.len() * size_of::<Type>() + STATEMENT_BYTES,
            declared_types: parse.type_oids.iter().map(find_type).collect(),
            described_types: Vec::new(),
            described_columns: None,
        };
        self.statements.insert(name, statement);
        self.wire.send(Reply::ParseComplete(ParseComplete::new())).await
    }

    fn get_statement(&mut self, name: &str) -> Result<&mut Statement, Failure> {
        let statement = self.statements.get_mut(name);
        statement.ok_or_else(|| Failure::Statement("26000", format!("there is no prepared statement {name:?}")))
    }

    pub(super) async fn describe_statement(&mut self, name: &str) -> Result<(), Failure> {
        let (caller, statement) = (self.identify().await?, self.get_statement(name)?);
        let kind = statement.kind.clone();
        let parameters = Parameters { declared_types: statement.declared_types.clone(), values: Vec::new() };
        let (portal, prepared) = self.create_portal(&caller, &kind, parameters, Some(&[])).await?;

        let (statement, inferred) =
            (self.get_statement(name)?, prepared.as_ref().map_or(&[][..], Prepared::parameter_types));
        let to_wire_type =
            |inferred: &SqlType| WireType::new(&inferred.arrow, inferred.class == TypeClass::Json).postgres;
        let choose_type = |index: usize| {
            let declared = statement.declared_types.get(index).cloned().flatten();
            declared.or_else(|| inferred.get(index).map(to_wire_type)).unwrap_or(Type::TEXT)
        };
        statement.described_types = (0..statement.declared_types.len().max(inferred.len())).map(choose_type).collect();
        statement.described_columns = portal.get_columns().map(Columns::list_type_oids);
        let oids = statement.described_types.iter().map(Type::oid).collect();
        self.wire.send(Reply::ParameterDescription(ParameterDescription::new(oids))).await?;
        self.wire.send(describe_columns(portal.get_columns())).await
    }

    pub(super) async fn bind(&mut self, bind: Bind) -> Result<(), Failure> {
        let (caller, name) = (self.identify().await?, bind.statement_name.as_deref().unwrap_or_default());
        let Statement { kind, declared_types, described_types, .. } = self.get_statement(name)?;
        let get_wire_type = |index: usize| {
            let declared = declared_types.get(index).and_then(Option::as_ref);
            declared.or(described_types.get(index)).cloned().unwrap_or(Type::TEXT)
        };
        let parameters =
            Parameters { values: decode_parameters(&bind, get_wire_type)?, declared_types: declared_types.clone() };
        let kind = kind.clone();
        let (portal, _) =
            self.create_portal(&caller, &kind, parameters, Some(&bind.result_column_format_codes)).await?;
        if let Some(types) = portal.get_columns().map(Columns::list_type_oids)
            && *self.get_statement(name)?.described_columns.get_or_insert_with(|| types.clone()) != types
        {
            return Err(Failure::ChangedResultType);
        }
        self.add_portal(bind.portal_name.unwrap_or_default(), portal)?;
        self.wire.send(Reply::BindComplete(BindComplete::new())).await
    }

    pub(super) fn add_portal(&mut self, name: String, portal: Portal) -> Result<(), Failure> {
        if self.portals.len() >= MAX_PORTALS && !name.is_empty() {
            return Err(Failure::Statement("54000", format!("{MAX_PORTALS} cursors and portals are open; close some")));
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    /// `command` is `None` for any other kind of statement.
    pub(super) fn check_transaction(&self, command: Option<&Command>) -> Result<(), Failure> {
        let ends_failure =
            matches!(command, Some(Command::Commit | Command::Rollback | Command::RollbackToSavepoint(_)));
        if self.transaction.as_ref().is_some_and(|transaction| transaction.has_failed) && !ends_failure {
            return Err(Failure::Statement("25P02", "the transaction has failed; end it with ROLLBACK".into()));
        }
        Ok(())
    }

    /// The simple protocol has no `format_codes`.
    async fn create_portal(
        &mut self,
        caller: &Caller,
        kind: &Kind,
        parameters: Parameters,
        format_codes: Option<&[i16]>,
    ) -> Result<(Portal, Option<Prepared>), Failure> {
        self.check_transaction(if let Kind::Command(command) = kind { Some(command) } else { None })?;
        self.begin_statement();
        let create_rows = |cursor: Cursor, lifetime, is_binary| {
            let columns = Columns::new(&cursor.schema, format_codes.unwrap_or_default())?;
            Result::<_, Failure>::Ok(Box::new(Rows { cursor, columns, lifetime, is_binary }))
        };
        let portal = match kind {
            Kind::Empty => Portal::Empty,
            Kind::Command(command) => Portal::Command(command.clone()),
            Kind::Show(name) => Portal::Rows(create_rows(
                Cursor::from_batch(show_setting(&self.settings, name)?),
                Lifetime::Transaction,
                false,
            )?),
            Kind::Fetch(fetch) => {
                let Some(Portal::Rows(rows)) = self.portals.get(&fetch.cursor_name) else {
                    return Err(report_unknown_portal(&fetch.cursor_name));
                };
                let columns = Columns::new(&rows.cursor.schema, format_codes.unwrap_or(&[rows.is_binary.into()]))?;
                Portal::Fetch { fetch: fetch.clone(), columns: (!fetch.is_move).then_some(columns) }
            }
            Kind::Query { sql, destination } => {
                let prepared = self.prepare(caller, sql, &parameters).await?;
                let cursor = Cursor::new(prepared.clone(), parameters.values);
                let portal = match destination {
                    Destination::Client => Portal::Rows(create_rows(cursor, Lifetime::Transaction, false)?),
                    Destination::Copy(format) => Portal::Copy { cursor: Box::new(cursor), format: format.clone() },
                    Destination::Cursor { name, is_binary, is_holdable } => {
                        let lifetime = if *is_holdable { Lifetime::SessionAfterCommit } else { Lifetime::Transaction };
                        Portal::Declare { name: name.clone(), rows: Some(create_rows(cursor, lifetime, *is_binary)?) }
                    }
                };
                return Ok((portal, Some(prepared)));
            }
        };
        Ok((portal, None))
    }

    async fn prepare(&mut self, caller: &Caller, sql: &str, parameters: &Parameters) -> Result<Prepared, Failure> {
        let (Parameters { declared_types, values }, time_zone) = (parameters, self.settings.time_zone().clone());
        let get_type = |index: usize| get_sql_type(declared_types.get(index)?.as_ref()?, values.get(index), &time_zone);
        let parameter_types = (0..declared_types.len().max(values.len())).map(get_type).collect();
        let mut request = Request { sql: sql.into(), parameter_types, time_zone, is_postgres: true };
        let versions = match &mut self.transaction {
            Some(transaction) => transaction.get_versions(&self.settings, &self.app.replica),
            None => Versions::NEWEST,
        };
        let scope = DatasetScope { app: self.app.clone(), caller: caller.clone(), versions };
        if let Some(prepared) = scope.find_prepared(&mut request, values) {
            return Ok(prepared);
        }
        let transaction_time = self.transaction.as_ref().map(|transaction| transaction.start_time);
        let (app, namespace) = (self.app, SessionNamespace::new(scope, self.settings.clone(), transaction_time));
        self.wire.attend(async { Execution::start(app).await?.prepare(request, values.clone(), namespace).await }).await
    }
}

fn show_setting(settings: &Settings, name: &str) -> Result<RecordBatch, Failure> {
    let to_array = |values: Vec<&str>| Arc::new(StringArray::from(values)) as ArrayRef;
    let columns = if name == "all" {
        let (names, values) = settings.list().unzip();
        vec![("name", to_array(names)), ("setting", to_array(values))]
    } else {
        vec![(name, to_array(vec![settings.get(name)?]))]
    };
    Ok(RecordBatch::try_from_iter(columns).map_err(Error::from)?)
}
