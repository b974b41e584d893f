//! The Postgres protocol, read-only.
//!
//! pgwire encodes the messages. The conversation is held here, because pgwire's own gathers a whole result in memory,
//! flushes after every message, and does not notice a client that leaves.

mod catalog;
mod copy;
mod cursor;
mod encode;
mod parameters;
mod portal;
mod session;
mod settings;
mod statement;
mod transaction;
mod types;
mod wire;
mod words;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use datafusion_postgres::pgwire::api::{PgWireConnectionState, PidSecretKeyGenerator, RandomPidSecretKeyGenerator};
use datafusion_postgres::pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion};
use datafusion_postgres::pgwire::messages::{
    PgWireBackendMessage as Reply, PgWireFrontendMessage as Message, ProtocolVersion,
};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::session::Session;
use self::settings::Settings;
use self::wire::{Failure, Wire};
use crate::limits::Turn;
use crate::{App, Error, Result};

pub struct Door {
    app: App,
    tls: Option<TlsAcceptor>,
    allows_plaintext: bool,
    keys: RandomPidSecretKeyGenerator,
    /// What cancels each session's query, by the session's id and secret.
    sessions: Mutex<HashMap<(i32, Bytes), Arc<Notify>>>,
}

struct Login {
    password: Option<String>,
    settings: Settings,
}

impl Door {
    pub fn new(app: App, tls: Option<TlsAcceptor>, allows_plaintext: bool) -> Self {
        Self { app, tls, allows_plaintext, keys: Default::default(), sessions: Mutex::default() }
    }

    pub async fn serve(self: Arc<Self>, stream: TcpStream, turn: Result<Turn>) {
        let patience = self.app.limits.stall_timeout;
        let Ok(Some(mut wire)) = timeout(patience, Wire::open(stream, self.tls.clone(), patience)).await else {
            return;
        };
        let ended = match timeout(patience, self.log_in(&mut wire, turn.is_ok())).await {
            Ok(Ok(login)) => self.converse(&mut wire, login).await,
            Ok(Err(failure)) => failure,
            Err(_) => Failure::Gone,
        };
        wire.close(ended).await;
    }

    async fn log_in(&self, wire: &mut Wire, is_admitted: bool) -> Result<Login, Failure> {
        let startup = match wire.receive().await? {
            Message::Startup(startup) => startup,
            Message::CancelRequest(request) => {
                let sessions = self.sessions.lock();
                sessions.get(&(request.pid, request.secret_key.to_bytes())).inspect(|cancel| cancel.notify_waiters());
                return Err(Failure::Gone);
            }
            _ => return Err(Failure::protocol("expected a startup message")),
        };
        if !is_admitted {
            return Err(Error::Busy("connections").into());
        }
        if !wire.client().is_secure
            && !wire.client().socket_addr.ip().to_canonical().is_loopback()
            && !self.allows_plaintext
        {
            return Err(Failure::Statement("28000", "this server needs TLS; connect with sslmode=verify-full".into()));
        }
        match ProtocolVersion::from_version_number(startup.protocol_number_major, startup.protocol_number_minor) {
            Some(version @ (ProtocolVersion::PROTOCOL3_0 | ProtocolVersion::PROTOCOL3_2)) => {
                wire.client().protocol_version = version
            }
            _ if startup.protocol_number_major == 3 => {
                wire.client().protocol_version = ProtocolVersion::PROTOCOL3_2;
                let offer = NegotiateProtocolVersion::new(ProtocolVersion::PROTOCOL3_2.into(), Vec::new());
                wire.send(Reply::NegotiateProtocolVersion(offer)).await?;
            }
            _ => return Err(Failure::protocol("only version 3 of the protocol is spoken here")),
        }

        let mut password = None;
        if !self.app.access.is_open() {
            wire.client().state = PgWireConnectionState::AuthenticationInProgress;
            wire.send(Reply::Authentication(Authentication::CleartextPassword)).await?;
            wire.flush().await?;
            let Message::PasswordMessageFamily(message) = wire.receive().await? else {
                return Err(Failure::protocol("expected a password"));
            };
            password = Some(message.into_password()?.password);
        }
        let caller = self.app.admit(password.as_deref()).await?;
        wire.client().state = PgWireConnectionState::ReadyForQuery;
        wire.send(Reply::Authentication(Authentication::Ok)).await?;
        Ok(Login { password, settings: Settings::new(caller.name(), &startup.parameters)? })
    }

    async fn converse(&self, wire: &mut Wire, login: Login) -> Failure {
        let (id, secret) = self.keys.generate(&*wire.client());
        let key = (id, secret.to_bytes());
        self.sessions.lock().insert(key.clone(), wire.cancel.clone());
        let ended = match wire.send(Reply::BackendKeyData(BackendKeyData::new(id, secret))).await {
            Ok(()) => Session::new(&self.app, wire, login).run().await,
            Err(failure) => failure,
        };
        self.sessions.lock().remove(&key);
        ended
    }
}
