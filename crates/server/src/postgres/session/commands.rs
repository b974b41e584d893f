//! Executes portals.

use datafusion_postgres::pgwire::messages::PgWireBackendMessage as Reply;
use datafusion_postgres::pgwire::messages::extendedquery::PortalSuspended;
use datafusion_postgres::pgwire::messages::response::{CommandComplete, EmptyQueryResponse};

use super::{Session, report_unknown_portal};
use crate::postgres::cursor::Client;
use crate::postgres::portal::{Lifetime, Portal, Rows};
use crate::postgres::settings::ISOLATION;
use crate::postgres::statement::Command;
use crate::postgres::transaction::Transaction;
use crate::postgres::wire::Failure;

impl Session<'_> {
    /// Sends up to `max_count` rows, and then says whether they were the last.
    pub(super) async fn execute(&mut self, portal: &mut Portal, max_count: u64) -> Result<(), Failure> {
        if !matches!(portal, Portal::Empty) {
            self.check_transaction(if let Portal::Command(command) = portal { Some(command) } else { None })?;
        }
        let client = &mut Client { app: self.app, wire: self.wire, settings: &mut self.settings };
        let tag = match portal {
            Portal::Empty => return self.wire.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await,
            Portal::Rows(rows) => {
                let row_count = rows.cursor.advance(client, Some(&rows.columns), max_count).await?;
                (row_count < max_count).then(|| format!("SELECT {row_count}"))
            }
            Portal::Fetch { fetch, columns } => {
                // A cursor that fails is closed, so that it cannot seem to have ended.
                let name = fetch.cursor_name.clone();
                let mut opened = self.portals.remove(&name).ok_or_else(|| report_unknown_portal(&name))?;
                let cursor = opened.get_cursor().ok_or_else(|| report_unknown_portal(&name))?;
                let (row_count, is_suspended) = fetch.run(client, cursor, columns.as_ref(), max_count).await?;
                self.portals.insert(name, opened);
                (!is_suspended).then(|| format!("{} {row_count}", if fetch.is_move { "MOVE" } else { "FETCH" }))
            }
            Portal::Copy { cursor, format } => Some(format!("COPY {}", cursor.copy(client, format).await?)),
            Portal::Declare { name, rows } => Some(self.declare_cursor(name, rows.take())?.to_owned()),
            Portal::Command(command) => {
                let tag = self.run_command(command)?;
                if self.transaction.is_none() {
                    self.settings.reset_isolation();
                }
                Some(tag.to_owned())
            }
        };
        let to_reply = |tag| Reply::CommandComplete(CommandComplete::new(tag));
        self.wire.send(tag.map_or(Reply::PortalSuspended(PortalSuspended::new()), to_reply)).await
    }

    fn declare_cursor(&mut self, name: &str, rows: Option<Box<Rows>>) -> Result<&'static str, Failure> {
        let Some(rows) = rows.filter(|_| !self.portals.contains_key(name)) else {
            return Err(Failure::Statement("42P03", format!("there is already a cursor {name:?}")));
        };
        if rows.lifetime == Lifetime::Transaction && self.transaction.is_none() {
            return Err(report_no_transaction("a cursor without WITH HOLD"));
        }
        self.add_portal(name.to_owned(), Portal::Rows(rows)).map(|()| "DECLARE CURSOR")
    }

    /// Returns the command's tag.
    fn run_command(&mut self, command: &Command) -> Result<&'static str, Failure> {
        let settings = &mut self.settings;
        Ok(match (command, &mut self.transaction) {
            (Command::Begin { isolation }, transaction) => {
                let transaction = transaction.get_or_insert_with(|| Transaction::begin(settings));
                isolation.iter().try_for_each(|level| transaction.set(settings, ISOLATION, Some(level), true))?;
                "BEGIN"
            }
            (Command::Commit | Command::Rollback, transaction) => {
                let is_commit = matches!(command, Command::Commit);
                let has_committed = transaction.take().map_or(is_commit, |ended| ended.end(settings, is_commit));
                self.close_portals(has_committed);
                if has_committed { "COMMIT" } else { "ROLLBACK" }
            }
            (Command::Savepoint(name), Some(transaction)) => {
                transaction.add_savepoint(name, settings).map(|()| "SAVEPOINT")?
            }
            (Command::ReleaseSavepoint(name), Some(transaction)) => {
                transaction.release_savepoint(name).map(|()| "RELEASE")?
            }
            (Command::RollbackToSavepoint(name), Some(transaction)) => {
                transaction.roll_back_to(name, settings).map(|()| "ROLLBACK")?
            }
            (Command::Savepoint(_) | Command::ReleaseSavepoint(_) | Command::RollbackToSavepoint(_), None) => {
                return Err(report_no_transaction("a savepoint"));
            }
            (Command::Set { name, value, is_local }, transaction) => {
                match transaction {
                    Some(transaction) => transaction.set(settings, name, value.as_deref(), *is_local)?,
                    None if *is_local => return Err(report_no_transaction("SET LOCAL")),
                    None => settings.set(name, value.as_deref())?,
                }
                "SET"
            }
            (Command::ResetAll, transaction) => {
                transaction.iter_mut().for_each(Transaction::reset_settings_on_commit);
                settings.reset_all();
                "RESET"
            }
            (Command::Deallocate(name), _) => {
                self.statements.retain(|known, _| name.as_ref().is_some_and(|name| name != known));
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            (Command::Close(Some(name)), _) => {
                self.portals.remove(name).map(|_| "CLOSE CURSOR").ok_or_else(|| report_unknown_portal(name))?
            }
            (Command::Close(None), _) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            (Command::DiscardAll, None) => {
                settings.reset_all();
                self.statements.clear();
                self.portals.clear();
                "DISCARD ALL"
            }
            (Command::DiscardAll, Some(_)) => {
                return Err(Failure::Statement("25001", "DISCARD ALL cannot run inside a transaction".into()));
            }
            (Command::Nothing(tag), _) => tag,
        })
    }
}

fn report_no_transaction(construct: &str) -> Failure {
    Failure::Statement("25P01", format!("{construct} needs a transaction; start one with BEGIN"))
}
