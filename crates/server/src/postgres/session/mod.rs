//! The conversation after the login.

mod commands;
mod statements;

use std::collections::HashMap;
use std::time::Instant;

use datafusion_postgres::pgwire::messages::extendedquery::{CloseComplete, TARGET_TYPE_BYTE_STATEMENT};
use datafusion_postgres::pgwire::messages::response::{ReadyForQuery, TransactionStatus};
use datafusion_postgres::pgwire::messages::startup::ParameterStatus;
use datafusion_postgres::pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Message};
use tokio::time::{sleep, sleep_until};

use self::statements::Statement;
use super::Login;
use super::portal::{Portal, describe_columns};
use super::settings::Settings;
use super::transaction::Transaction;
use super::wire::{Failure, Wire};
use crate::{App, Caller, Error};

pub struct Session<'a> {
    app: &'a App,
    wire: &'a mut Wire,
    password: Option<String>,
    settings: Settings,
    /// As the client knows them.
    reported_settings: Option<Settings>,
    /// Forgotten at the end of each exchange.
    caller: Option<Caller>,
    reloads: u64,
    statements: HashMap<String, Statement>,
    portals: HashMap<String, Portal>,
    transaction: Option<Transaction>,
    /// After an error in the extended protocol, messages are dropped until the next Sync.
    skips: bool,
}

impl<'a> Session<'a> {
    pub fn new(app: &'a App, wire: &'a mut Wire, Login { password, settings }: Login) -> Self {
        Self {
            app,
            wire,
            password,
            settings,
            reported_settings: None,
            caller: None,
            reloads: 0,
            statements: HashMap::new(),
            portals: HashMap::new(),
            transaction: None,
            skips: false,
        }
    }

    /// Returns why the connection ends.
    pub async fn run(mut self) -> Failure {
        let Err(reason) = self.answer_all().await;
        reason
    }

    async fn answer_all(&mut self) -> Result<std::convert::Infallible, Failure> {
        let (app, stopping) = (self.app, self.app.stopping.child_token());
        self.end_exchange().await?;
        loop {
            let deadline = self.portals.values_mut().filter_map(|portal| portal.get_cursor()?.deadline()).min();
            let idle_timeout = self
                .transaction
                .as_ref()
                .and_then(|_| self.settings.get_timeout("idle_in_transaction_session_timeout"));
            let message = tokio::select! {
                biased;
                () = stopping.cancelled(), if self.caller.is_none() && deadline.is_none() => {
                    return Err(Failure::Statement("57P01", "the server is stopping".into()));
                }
                message = self.wire.receive() => message?,
                () = async { sleep_until(deadline.unwrap_or(app.started)).await }, if deadline.is_some() => {
                    self.portals.values_mut().filter_map(Portal::get_cursor).for_each(|cursor| cursor.expire_if_late());
                    continue;
                }
                () = async { sleep(idle_timeout.unwrap_or_default()).await }, if idle_timeout.is_some() => {
                    return Err(Failure::Statement("25P03", "idle_in_transaction_session_timeout has passed".into()));
                }
            };
            let ends_exchange = matches!(message, Message::Query(_) | Message::Sync(_));
            if self.skips && !matches!(message, Message::Sync(_)) {
                continue;
            }
            let (started, runs) = (Instant::now(), matches!(message, Message::Query(_) | Message::Execute(_)));
            match self.answer(message).await {
                Ok(()) if runs => app.postgres.traffic.record(200, started.elapsed()),
                Ok(()) => {}
                Err(failure @ (Failure::Gone | Failure::Request(Error::Unauthorized(_)))) => return Err(failure),
                Err(failure) => {
                    let status = if let Failure::Request(error) = &failure { error.codes().0 } else { 400 };
                    app.postgres.traffic.record(status, started.elapsed());
                    self.wire.send(failure.reply("ERROR").ok_or(Failure::Gone)?).await?;
                    self.wire.flush().await?;
                    self.fail_transaction();
                }
            }
            if ends_exchange {
                self.end_exchange().await?;
            }
        }
    }

    fn fail_transaction(&mut self) {
        self.skips = true;
        self.transaction.iter_mut().for_each(|transaction| transaction.has_failed = true);
        // Only a rollback to a savepoint can make its cursors usable again.
        if !self.transaction.as_ref().is_some_and(Transaction::has_savepoints) {
            self.close_portals(false);
        }
    }

    /// Closes those that end with their transaction.
    fn close_portals(&mut self, has_committed: bool) {
        self.portals.retain(|_, portal| portal.end_transaction(has_committed));
    }

    async fn end_exchange(&mut self) -> Result<(), Failure> {
        (self.caller, self.skips) = (None, false);
        let status = match &self.transaction {
            Some(transaction) if transaction.has_failed => TransactionStatus::Error,
            Some(_) => TransactionStatus::Transaction,
            None => {
                self.close_portals(true);
                TransactionStatus::Idle
            }
        };
        for (name, value) in self.settings.list_changes(self.reported_settings.as_ref()) {
            self.wire.send(Reply::ParameterStatus(ParameterStatus::new(name, value))).await?;
        }
        self.reported_settings = Some(self.settings.clone());
        self.wire.send(Reply::ReadyForQuery(ReadyForQuery::new(status))).await?;
        self.wire.flush().await
    }

    /// Checks the password against the access file as it is now. Portals planned under other rules are closed.
    async fn identify(&mut self) -> Result<Caller, Failure> {
        let reloads = self.app.access.reloads();
        if std::mem::replace(&mut self.reloads, reloads) != reloads {
            self.portals.clear();
        }
        let caller = self.app.admit(self.password.as_deref()).await?;
        Ok(self.caller.insert(caller).clone())
    }

    fn begin_statement(&mut self) {
        self.wire.begin_statement(self.settings.get_timeout("statement_timeout"));
    }

    async fn answer(&mut self, message: Message) -> Result<(), Failure> {
        match message {
            Message::Query(query) => self.run_simple_query(&query.query).await,
            Message::Parse(parse) => self.parse(parse).await,
            Message::Bind(bind) => self.bind(bind).await,
            Message::Describe(target) if target.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe_statement(&target.name.unwrap_or_default()).await
            }
            Message::Describe(target) => {
                let name = target.name.unwrap_or_default();
                let portal = self.portals.get(&name).ok_or_else(|| report_unknown_portal(&name))?;
                self.wire.send(describe_columns(portal.get_columns())).await
            }
            Message::Execute(execute) => {
                let name = execute.name.unwrap_or_default();
                if self.caller.is_none() {
                    self.identify().await?;
                }
                let mut portal = self.portals.remove(&name).ok_or_else(|| report_unknown_portal(&name))?;
                let max_count = u64::try_from(execute.max_rows).ok().filter(|&count| count > 0);
                self.begin_statement();
                self.execute(&mut portal, max_count.unwrap_or(u64::MAX)).await?;
                self.portals.entry(name).or_insert(portal);
                Ok(())
            }
            Message::Close(target) => {
                let name = target.name.unwrap_or_default();
                match target.target_type {
                    TARGET_TYPE_BYTE_STATEMENT => drop(self.statements.remove(&name)),
                    _ => drop(self.portals.remove(&name)),
                }
                self.wire.send(Reply::CloseComplete(CloseComplete::new())).await
            }
            Message::Flush(_) => self.wire.flush().await,
            Message::Sync(_) => Ok(()),
            _ => Err(Failure::protocol("this message is not expected here")),
        }
    }
}

fn report_unknown_portal(name: &str) -> Failure {
    Failure::Statement(
        "34000",
        format!("there is no cursor or portal {name:?}; a change of the access rules closes them all"),
    )
}
