//! Requests to a set of equal HTTP servers: their address, the login, failover and retries.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use reqwest::blocking::Response;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION};
use reqwest::{Certificate, Method};
use serde::{Deserialize, Serialize};

use crate::rows::failed;
use crate::target::{Login, TargetError, TargetResult};

const TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_FOR: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub const JSON: &str = "application/json";

/// The part of an address before its path.
#[derive(Clone, Serialize, Deserialize)]
pub struct Servers {
    /// Set if the address names one.
    protocol: Option<String>,
    /// Each with its port.
    pub hosts: Vec<String>,
    user: Option<String>,
    #[serde(skip)]
    pub password: Option<String>,
}

impl Servers {
    /// Reads `SCHEME[+http[s]]://[USER[:PASSWORD]@]HOST[:PORT][,...][/PATH]`, and also returns the path.
    pub fn parse(address: &str, usual_port: u16) -> Result<(Self, &str), &'static str> {
        let (scheme, rest) = address.split_once("://").ok_or("that is not an address")?;
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let protocol = match scheme.rsplit('+').next() {
            Some(protocol @ ("http" | "https")) => Some(protocol.to_owned()),
            _ if scheme.contains('+') => return Err("only +http or +https can follow the scheme"),
            _ => None,
        };
        let host = |host: &str| {
            let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
            let host = if has_port { host.trim().to_owned() } else { format!("{}:{usual_port}", host.trim()) };
            let is_valid = !host.contains(['?', '#']) && reqwest::Url::parse(&format!("http://{host}")).is_ok();
            is_valid.then_some(host).ok_or("a host or port is not valid")
        };
        let hosts = hosts.split(',').map(host).collect::<Result<_, _>>()?;
        let user = login.and_then(|login| login.split(':').next()).map(decoded);
        let password = login.and_then(|login| login.split_once(':')).map(|(_, password)| decoded(password));
        Ok((Self { protocol, hosts, user, password }, path.trim_end_matches('/')))
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub struct Http {
    client: reqwest::blocking::Client,
    urls: Vec<String>,
    /// The host that requests go to, until it fails.
    current: AtomicUsize,
    user: Option<(String, Option<String>)>,
    api_key: Option<String>,
    retry_for: Duration,
    /// Puts the body of an error into words.
    explain: fn(&[u8]) -> String,
}

pub struct Answer {
    pub status: u16,
    pub body: Bytes,
    pub location: Option<String>,
    /// The position of the host that gave it.
    pub host: usize,
}

pub struct Backoff {
    started: Instant,
    limit: Duration,
    pause: Duration,
}

impl Backoff {
    /// Waits before another attempt, or gives up because of `problem`.
    pub fn wait(&mut self, problem: &str) -> TargetResult<()> {
        if self.started.elapsed() >= self.limit {
            return Err(TargetError::Unavailable(format!("{problem}; gave up after {} s", self.limit.as_secs())));
        }
        std::thread::sleep(self.pause);
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

pub fn is_temporary(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

impl Http {
    pub fn new(
        servers: &Servers,
        login: &Login,
        api_key: Option<String>,
        retry_for: Option<Duration>,
        explain: fn(&[u8]) -> String,
    ) -> TargetResult<Self> {
        let user = servers.user.clone().map(|name| (name, login.password.clone().or(servers.password.clone())));
        // A secret travels unencrypted only if the address asks for that.
        let needs_tls = user.is_some() || api_key.is_some() || login.ca_file.is_some();
        let protocol = servers.protocol.as_deref().unwrap_or(if needs_tls { "https" } else { "http" });
        let mut client = reqwest::blocking::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if let Some(path) = &login.ca_file {
            let unreadable = |cause: String| failed(format!("cannot read {}: {cause}", path.display()));
            let pem = std::fs::read(path).map_err(|cause| unreadable(cause.to_string()))?;
            let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            client = client.tls_certs_only(found.ok_or_else(|| unreadable("it has no PEM certificate".into()))?);
        } else if protocol == "http" {
            // Loading the system's certificates would take longer than a small sync.
            client = client.tls_certs_only([]);
        }
        let timeout = login.timeout.unwrap_or(TIMEOUT);
        let client = client.timeout(timeout).connect_timeout(timeout.min(LONGEST_PAUSE)).build().map_err(failed)?;
        let urls = servers.hosts.iter().map(|host| format!("{protocol}://{host}")).collect();
        let retry_for = retry_for.unwrap_or(RETRY_FOR);
        Ok(Self { client, urls, current: AtomicUsize::new(0), user, api_key, retry_for, explain })
    }

    pub fn backoff(&self) -> Backoff {
        Backoff { started: Instant::now(), limit: self.retry_for, pause: FIRST_PAUSE }
    }

    /// Repeats the request, on the next host, until it has an answer that another attempt would not change.
    pub fn send(&self, method: Method, path: &str, media_type: &str, body: Bytes) -> TargetResult<Answer> {
        let (mut backoff, mut attempts) = (self.backoff(), 0);
        loop {
            let host = self.current_host();
            let problem = match self.send_once(host, method.clone(), path, media_type, body.clone()) {
                Ok(answer) if !is_temporary(answer.status) => return Ok(answer),
                Ok(answer) => format!("{} answered with {}", self.urls[host], self.problem(&answer)),
                Err(problem) => problem,
            };
            self.leave(host);
            attempts += 1;
            if attempts % self.urls.len() == 0 {
                backoff.wait(&problem)?;
            }
        }
    }

    pub fn current_host(&self) -> usize {
        self.current.load(Ordering::Relaxed)
    }

    /// Sends the next requests to the host after this one.
    pub fn leave(&self, host: usize) {
        self.current.store((host + 1) % self.urls.len(), Ordering::Relaxed);
    }

    /// The error says why there is no answer.
    pub fn send_once(
        &self,
        host: usize,
        method: Method,
        path: &str,
        media_type: &str,
        body: Bytes,
    ) -> Result<Answer, String> {
        self.read(host, self.open(host, method, path, media_type, body)?)
    }

    /// Like [`Self::send_once`], for a body that is to be read bit by bit.
    pub fn open(
        &self,
        host: usize,
        method: Method,
        path: &str,
        media_type: &str,
        body: Bytes,
    ) -> Result<Response, String> {
        let mut request = self.client.request(method, format!("{}{path}", self.urls[host]));
        if let Some(key) = &self.api_key {
            request = request.header(AUTHORIZATION, format!("ApiKey {}", key.trim()));
        } else if let Some((user, password)) = &self.user {
            request = request.basic_auth(user, password.as_ref());
        }
        let request = request.header(CONTENT_TYPE, media_type).header(ACCEPT, JSON).body(body);
        request.send().map_err(|error| self.unreachable(host, &error))
    }

    pub fn read(&self, host: usize, response: Response) -> Result<Answer, String> {
        let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let status = response.status().as_u16();
        Ok(Answer { status, location, host, body: response.bytes().map_err(|error| self.unreachable(host, &error))? })
    }

    pub fn problem(&self, answer: &Answer) -> String {
        format!("status {} {}", answer.status, (self.explain)(&answer.body)).trim_end().to_owned()
    }

    fn unreachable(&self, host: usize, error: &reqwest::Error) -> String {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |each| each.source());
        format!("cannot reach {}: {}", self.urls[host], causes.last().map(ToString::to_string).unwrap_or_default())
    }
}
