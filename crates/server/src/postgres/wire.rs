//! Messages to and from one client.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use datafusion_postgres::pgwire::api::DefaultClient;
use datafusion_postgres::pgwire::error::{ErrorInfo, PgWireError};
use datafusion_postgres::pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Message};
use datafusion_postgres::pgwire::tokio::server::{MaybeTls, PgWireMessageServerCodec, negotiate_tls};
use futures::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::{Decoder, Encoder, Framed, FramedParts};

use crate::Error;
use crate::limits::MAX_REQUEST_BYTES;
use crate::patient::Patient;

/// The messages that are read while a query runs, to notice the end of the connection behind them.
const READ_AHEAD: usize = 8;
const WRITE_BYTES: usize = 64 << 10;

pub enum Failure {
    /// The client has left or stalled.
    Gone,
    Request(Error),
    /// A SQLSTATE and a message.
    Statement(&'static str, String),
    /// The columns of a prepared statement differ from those that the client knows.
    ChangedResultType,
}

impl Failure {
    pub fn protocol(problem: &str) -> Self {
        Self::Statement("08P01", problem.to_owned())
    }

    pub fn syntax(problem: &str) -> Self {
        Self::Statement("42601", problem.to_owned())
    }

    pub fn unsupported(construct: &str) -> Self {
        Self::Statement("0A000", format!("{construct} is not supported"))
    }

    pub fn reply(&self, severity: &str) -> Option<Reply> {
        let (code, message) = match self {
            Self::Gone => return None,
            Self::Request(error) => (error.codes().1, error.to_string()),
            Self::Statement(code, message) => (*code, message.clone()),
            // Drivers know this error by its words and its routine, and prepare the statement again.
            Self::ChangedResultType => {
                let mut error = info(severity, "0A000", "cached plan must not change result type");
                error.routine = Some("RevalidateCachedQuery".to_owned());
                return Some(Reply::ErrorResponse(error.into()));
            }
        };
        Some(Reply::ErrorResponse(info(severity, code, &message).into()))
    }
}

/// A zero byte would end the text early, and the rest would be read as further fields.
pub fn info(severity: &str, code: &str, message: &str) -> ErrorInfo {
    ErrorInfo::new(severity.to_owned(), code.to_owned(), message.replace('\0', " "))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Request(error)
    }
}

impl From<PgWireError> for Failure {
    fn from(error: PgWireError) -> Self {
        Self::Statement("22000", ErrorInfo::from(error).message)
    }
}

/// pgwire's codec, which would gather a message of any length, with a limit.
struct Bounded(PgWireMessageServerCodec<()>);

impl Decoder for Bounded {
    type Item = Message;
    type Error = PgWireError;

    fn decode(&mut self, received: &mut BytesMut) -> Result<Option<Message>, PgWireError> {
        match self.0.decode(received)? {
            None if received.len() > MAX_REQUEST_BYTES => {
                Err(io::Error::other(Error::TooLarge(MAX_REQUEST_BYTES as u64)).into())
            }
            message => Ok(message),
        }
    }
}

impl Encoder<Reply> for Bounded {
    type Error = io::Error;

    fn encode(&mut self, reply: Reply, out: &mut BytesMut) -> io::Result<()> {
        self.0.encode(reply, out)
    }
}

pub struct Wire {
    socket: Framed<Patient<MaybeTls>, Bounded>,
    ahead: VecDeque<Message>,
    pub cancel: Arc<Notify>,
    /// It lasts for a whole statement, so a cancel request that comes while rows are being sent is not missed.
    cancelled: Option<std::pin::Pin<Box<tokio::sync::futures::OwnedNotified>>>,
    /// The statement's deadline, and the `statement_timeout` from which it follows.
    deadline: Option<(Instant, Duration)>,
}

impl Wire {
    pub async fn open(stream: TcpStream, tls: Option<TlsAcceptor>, patience: Duration) -> Option<Self> {
        let negotiated = negotiate_tls(stream, tls).await.ok()??.into_parts();
        let mut parts = FramedParts::new::<Reply>(Patient::new(negotiated.io, patience), Bounded(negotiated.codec));
        parts.read_buf = negotiated.read_buf;
        let mut socket = Framed::from_parts(parts);
        socket.set_backpressure_boundary(WRITE_BYTES);
        Some(Self { socket, ahead: VecDeque::new(), cancel: Arc::default(), cancelled: None, deadline: None })
    }

    pub fn client(&mut self) -> &mut DefaultClient<()> {
        &mut self.socket.codec_mut().0.client_info
    }

    pub async fn receive(&mut self) -> Result<Message, Failure> {
        match self.ahead.pop_front() {
            Some(message) => Ok(message),
            None => read(&mut self.socket).await,
        }
    }

    /// Small replies wait for [`Self::flush`].
    pub async fn send(&mut self, reply: Reply) -> Result<(), Failure> {
        self.socket.feed(reply).await.map_err(|_| Failure::Gone)
    }

    pub async fn flush(&mut self) -> Result<(), Failure> {
        self.socket.flush().await.map_err(|_| Failure::Gone)
    }

    /// Cancel requests and `timeout` count from here on.
    pub fn begin_statement(&mut self, timeout: Option<Duration>) {
        self.deadline = timeout.map(|timeout| (Instant::now() + timeout, timeout));
        self.cancelled = Some(Box::pin(self.cancel.clone().notified_owned()));
    }

    /// Waits for part of a statement's work, unless it times out, or the client cancels it or leaves.
    pub async fn attend<T>(&mut self, work: impl Future<Output = crate::Result<T>>) -> Result<T, Failure> {
        let (mut work, deadline) = (std::pin::pin!(work), self.deadline);
        let mut timeout = std::pin::pin!(async {
            let (deadline, timeout) = deadline?;
            sleep_until(deadline).await;
            Some(timeout)
        });
        let cancelled = self.cancelled.get_or_insert_with(|| Box::pin(self.cancel.clone().notified_owned()));
        loop {
            tokio::select! {
                biased;
                () = cancelled.as_mut() => return Err(Error::Sql(shardmill_sql::Error::Cancelled).into()),
                Some(timeout) = &mut timeout, if deadline.is_some() => return Err(Error::Timeout(timeout).into()),
                done = &mut work => return Ok(done?),
                message = read(&mut self.socket), if self.ahead.len() < READ_AHEAD => {
                    self.ahead.push_back(message.map_err(|_| Failure::Gone)?);
                }
            }
        }
    }

    pub async fn close(mut self, reason: Failure) {
        if let Some(reply) = reason.reply("FATAL") {
            let _ = self.send(reply).await;
            let _ = self.socket.close().await;
        }
    }
}

async fn read(socket: &mut Framed<Patient<MaybeTls>, Bounded>) -> Result<Message, Failure> {
    match socket.next().await {
        None | Some(Ok(Message::Terminate(_))) => Err(Failure::Gone),
        Some(message) => message.map_err(|error| Failure::protocol(&error.to_string())),
    }
}
