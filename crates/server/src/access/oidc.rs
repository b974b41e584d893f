//! An OpenID Connect issuer: its keys, the JWTs that it signs, and the last step of a login.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use super::file::OidcSettings;
use crate::{Error, Result};

/// A key that the issuer has withdrawn is refused after this long.
const KEYS_LAST: Duration = Duration::from_secs(300);
/// So that made-up key ids cannot flood the issuer.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Issuer {
    pub(super) settings: OidcSettings,
    known: parking_lot::RwLock<Option<Arc<Published>>>,
    /// When the issuer was last asked, and why that failed. It is held while asking.
    last_fetch: tokio::sync::Mutex<(Option<Instant>, String)>,
}

struct Published {
    discovery: Discovery,
    keys: Vec<(Option<String>, DecodingKey)>,
    fetched: Instant,
}

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
    authorization_endpoint: Option<String>,
    token_endpoint: Option<String>,
}

pub struct Claims {
    pub name: String,
    pub groups: Vec<String>,
    pub expires: DateTime<Utc>,
}

/// What the browser brings back from the issuer.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Code {
    code: String,
    code_verifier: String,
    redirect_uri: String,
}

/// Whether nobody on the network can read or change what goes to this URL.
pub fn is_protected(url: &str) -> bool {
    let is_local = |url: &Url| url.scheme() == "http" && url.host_str().is_some_and(crate::http::is_loopback);
    Url::parse(url).is_ok_and(|url| url.scheme() == "https" || is_local(&url))
}

impl Issuer {
    pub(super) fn new(settings: OidcSettings) -> Self {
        Self { settings, known: Default::default(), last_fetch: Default::default() }
    }

    pub(super) async fn verify(&self, token: &str) -> Result<Claims> {
        let refuse = |reason: String| Error::Unauthorized(format!("the JWT is not valid: {reason}"));
        let header = jsonwebtoken::decode_header(token).map_err(|error| refuse(error.to_string()))?;
        let is_named = |(id, _): &&(Option<String>, DecodingKey)| header.kid.is_none() || *id == header.kid;
        let published = self.published(|published| published.keys.iter().any(|key| is_named(&key))).await?;
        let mut reason = "the issuer has no such key".to_owned();
        for (_, key) in published.keys.iter().filter(is_named) {
            // The key decides the kind of algorithm; the token never does.
            if !Validation::new_for_family(key.family()).algorithms.contains(&header.alg) {
                reason = "its algorithm does not fit the issuer's key".to_owned();
                continue;
            }
            let mut rules = Validation::new(header.alg);
            rules.set_issuer(&[&published.discovery.issuer]);
            rules.set_audience(
                &[&self.settings.audience].into_iter().chain(&self.settings.client_id).collect::<Vec<_>>(),
            );
            rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
            rules.validate_nbf = true;
            match jsonwebtoken::decode::<Value>(token, key, &rules) {
                Ok(verified) => return Ok(self.claims(&verified.claims)),
                Err(error) => reason = error.to_string(),
            }
        }
        Err(refuse(reason))
    }

    fn claims(&self, claims: &Value) -> Claims {
        let claim = self.settings.groups_claim.as_deref().unwrap_or("groups");
        // A claim's name may hold dots, or be a path such as realm_access.roles.
        let groups = claims.get(claim).unwrap_or_else(|| claim.split('.').fold(claims, |inside, name| &inside[name]));
        let groups = groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice);
        let name = ["email", "preferred_username", "sub"].into_iter().find_map(|name| claims[name].as_str());
        Claims {
            name: name.unwrap_or_default().to_owned(),
            groups: groups.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
            expires: claims["exp"].as_f64().and_then(|exp| DateTime::from_timestamp(exp as i64, 0)).unwrap_or_default(),
        }
    }

    /// What a page needs to send its user to the issuer, if that is set up and the issuer answers.
    pub async fn login(&self) -> Option<Value> {
        let client_id = self.settings.client_id.as_ref()?;
        let published = self.published(|_| true).await.ok()?;
        let endpoint = published.discovery.authorization_endpoint.as_ref().filter(|url| is_protected(url))?;
        let scope = self.settings.scope.as_deref().unwrap_or("openid profile email");
        Some(json!({"authorization_endpoint": endpoint, "client_id": client_id, "scope": scope}))
    }

    /// Trades an authorisation code for an ID token.
    pub async fn redeem(&self, code: &Code) -> Result<String> {
        let published = self.published(|_| true).await?;
        let (Some(client_id), Some(endpoint)) = (&self.settings.client_id, &published.discovery.token_endpoint) else {
            return Err(Error::NotFound("logging in is not set up: the access file has no client_id".into()));
        };
        let secret = self.settings.client_secret_env.as_ref().map(|name| {
            std::env::var(name).map_err(|_| Error::Internal(format!("the server's variable {name} is not set")))
        });
        let secret = secret.transpose()?;
        let mut form = vec![
            ("grant_type", "authorization_code"),
            ("client_id", client_id),
            ("code", &code.code),
            ("code_verifier", &code.code_verifier),
            ("redirect_uri", &code.redirect_uri),
        ];
        form.extend(secret.as_deref().map(|secret| ("client_secret", secret)));
        let refuse = |reason: String| Error::Unauthorized(format!("the issuer did not complete the login: {reason}"));
        let answer: Value = ask(endpoint, Some(&form)).await.map_err(refuse)?;
        let token = answer["id_token"].as_str().ok_or_else(|| refuse("it sent no ID token".into()))?;
        self.verify(token).await?;
        Ok(token.to_owned())
    }

    /// The issuer's keys, fetched anew if they are old or lack what is wanted. While it is down the last ones hold.
    async fn published(&self, suffices: impl Fn(&Published) -> bool) -> Result<Arc<Published>> {
        let known = self.known.read().clone();
        // Only one caller waits for an issuer that is slow.
        let is_usable = |known: &Published| known.fetched.elapsed() < KEYS_LAST || self.last_fetch.try_lock().is_err();
        if let Some(known) = known.filter(|known| suffices(known) && is_usable(known)) {
            return Ok(known);
        }
        let mut last_fetch = self.last_fetch.lock().await;
        if last_fetch.0.is_none_or(|time| time.elapsed() >= BETWEEN_FETCHES) {
            last_fetch.0 = Some(Instant::now());
            match self.fetch().await {
                Ok(published) => *self.known.write() = Some(Arc::new(published)),
                Err(reason) => *last_fetch = (Some(Instant::now()), reason),
            }
        }
        let known = self.known.read().clone();
        known.ok_or_else(|| Error::Unavailable(format!("cannot get the OIDC issuer's keys: {}", last_fetch.1)))
    }

    async fn fetch(&self) -> Result<Published, String> {
        let issuer = self.settings.issuer.trim_end_matches('/');
        let discovery: Discovery = ask(&format!("{issuer}/.well-known/openid-configuration"), None).await?;
        if discovery.issuer.trim_end_matches('/') != issuer {
            return Err(format!("it calls itself {}, not {issuer}", discovery.issuer));
        }
        let set: Value = ask(&discovery.jwks_uri, None).await?;
        let for_signing = |written: &Value| {
            let jwk = Jwk::deserialize(written).ok().filter(|_| written["use"] != "enc")?;
            // A secret that is published proves nothing.
            let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((jwk.common.key_id, key))
        };
        let keys = set["keys"].as_array().into_iter().flatten().filter_map(for_signing).collect();
        Ok(Published { discovery, keys, fetched: Instant::now() })
    }
}

async fn ask<T: DeserializeOwned>(url: &str, form: Option<&[(&str, &str)]>) -> Result<T, String> {
    if !is_protected(url) {
        return Err(format!("{url} is not an https:// URL"));
    }
    let answer = async {
        let client = reqwest::Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
        let client = if url.starts_with("https:") { client } else { client.no_proxy() }.build()?;
        let request = form.map_or_else(|| client.get(url), |form| client.post(url).form(form));
        request.send().await?.error_for_status()?.json().await
    };
    answer.await.map_err(|error: reqwest::Error| error.to_string())
}
