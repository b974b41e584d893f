//! Who may see what: the access file, tokens and OIDC.

mod caller;
mod file;
mod oidc;
mod token;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use quick_cache::sync::Cache;

pub use self::caller::Caller;
use self::caller::Grants;
use self::file::AccessFile;
pub use self::file::Right;
pub use self::oidc::{Code, Issuer};
pub use self::token::add_token;
use self::token::{Digest, digest};
use crate::{Error, Result};

const POLL: Duration = Duration::from_millis(200);
const CACHED_JWTS: usize = 4096;
/// How long a JWT is taken without checking its signature again.
const RECHECK: Duration = Duration::from_secs(60);

pub enum Access {
    /// There is no access file, so the server is on loopback.
    Open(Caller),
    Guarded(Arc<Watched>),
}

pub struct Watched {
    policy: RwLock<Arc<Policy>>,
    reloads: AtomicU64,
    is_broken: AtomicBool,
}

/// One state of the access file.
struct Policy {
    tokens: HashMap<Digest, Caller>,
    /// Each team's name, OIDC groups and grants.
    teams: Vec<(String, Vec<String>, Arc<Grants>)>,
    issuer: Option<Arc<Issuer>>,
    verified: Cache<Digest, (Caller, Instant)>,
}

impl Access {
    pub fn open(path: Option<&Path>, note: fn(&str)) -> Result<Self> {
        let Some(path) = path.map(Path::to_owned) else { return Ok(Self::Open(Caller::local())) };
        let text = read(&path).map_err(Error::Invalid)?;
        let policy = RwLock::new(Arc::new(Policy::new(AccessFile::parse(&path, &text)?, None)));
        let watched = Arc::new(Watched { policy, reloads: 0.into(), is_broken: false.into() });
        let weak = Arc::downgrade(&watched);
        std::thread::Builder::new().name("access".into()).spawn(move || watch(&weak, path, text, note))?;
        Ok(Self::Guarded(watched))
    }

    pub async fn identify(&self, token: Option<&str>) -> Result<Caller> {
        let policy = match self {
            Self::Open(caller) => return Ok(caller.clone()),
            Self::Guarded(watched) => watched.policy.read().clone(),
        };
        let refuse = |reason: &str| Error::Unauthorized(reason.to_owned());
        let token = token.ok_or_else(|| refuse("log in first: send a token as `Authorization: Bearer TOKEN`"))?.trim();
        let digest = digest(token);
        let caller = match (policy.tokens.get(&digest), &policy.issuer) {
            (Some(caller), _) => caller.clone(),
            (None, Some(issuer)) if token.contains('.') => match policy.verified.get(&digest) {
                Some((caller, checked)) if checked.elapsed() < RECHECK => caller,
                _ => {
                    let claims = Box::pin(issuer.verify(token)).await?;
                    let teams =
                        policy.teams_where(|_, groups| groups.iter().any(|group| claims.groups.contains(group)));
                    let caller = Caller::new(claims.name, teams, Some(claims.expires));
                    policy.verified.insert(digest, (caller.clone(), Instant::now()));
                    caller
                }
            },
            _ => return Err(refuse("the token is not known; `shardmill token` makes one")),
        };
        if caller.has_expired() { Err(refuse("the token has expired")) } else { Ok(caller) }
    }

    pub fn is_open(&self) -> bool {
        self.watched().is_none()
    }

    pub fn issuer(&self) -> Option<Arc<Issuer>> {
        self.watched()?.policy.read().issuer.clone()
    }

    /// How often the rules have changed.
    pub fn reloads(&self) -> u64 {
        self.watched().map_or(0, |watched| watched.reloads.load(Ordering::SeqCst))
    }

    /// Whether the file has a mistake, so that an earlier state of it is in force.
    pub fn is_broken(&self) -> bool {
        self.watched().is_some_and(|watched| watched.is_broken.load(Ordering::Relaxed))
    }

    fn watched(&self) -> Option<&Watched> {
        if let Self::Guarded(watched) = self { Some(watched) } else { None }
    }
}

impl Policy {
    /// Keeps the `earlier` issuer, with the keys that it has fetched, if its settings are the same.
    fn new(file: AccessFile, earlier: Option<Arc<Issuer>>) -> Self {
        let issuer = file.oidc.map(toml::Spanned::into_inner).map(|settings| {
            earlier.filter(|issuer| issuer.settings == settings).unwrap_or_else(|| Arc::new(Issuer::new(settings)))
        });
        let teams =
            file.teams.iter().map(|(name, team)| (name.clone(), team.groups.clone(), Arc::new(Grants::of(team))));
        let mut policy =
            Self { tokens: HashMap::new(), teams: teams.collect(), issuer, verified: Cache::new(CACHED_JWTS) };
        for token in file.tokens.into_iter().map(toml::Spanned::into_inner) {
            let teams = policy.teams_where(|name, _| token.teams.contains(name));
            policy.tokens.insert(token.sha256, Caller::new(token.name, teams, token.expires));
        }
        policy
    }

    fn teams_where(&self, belongs: impl Fn(&String, &[String]) -> bool) -> Vec<(String, Arc<Grants>)> {
        let chosen = self.teams.iter().filter(|(name, groups, _)| belongs(name, groups));
        chosen.map(|(name, _, grants)| (name.clone(), grants.clone())).collect()
    }
}

fn read(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|cause| format!("cannot read the access file {}: {cause}", path.display()))
}

fn watch(watched: &Weak<Watched>, path: PathBuf, text: String, note: fn(&str)) {
    let (mut handled, mut last_seen) = (Ok(text.clone()), Ok(text));
    loop {
        std::thread::sleep(POLL);
        let Some(watched) = watched.upgrade() else { return };
        // A half-written file may be valid and yet lack a filter, so the text must be the same twice.
        let seen = std::mem::replace(&mut last_seen, read(&path));
        if seen != last_seen || seen == handled {
            continue;
        }
        handled = seen;
        let parsed = handled.clone().map_err(Error::Invalid).and_then(|text| AccessFile::parse(&path, &text));
        watched.is_broken.store(parsed.is_err(), Ordering::Relaxed);
        match parsed {
            Ok(file) => {
                let issuer = watched.policy.read().issuer.clone();
                *watched.policy.write() = Arc::new(Policy::new(file, issuer));
                watched.reloads.fetch_add(1, Ordering::SeqCst);
                note(&format!("note: reloaded {}", path.display()));
            }
            Err(error) => note(&format!("error: {error}; the earlier rules stay in force")),
        }
    }
}
