//! Tokens. They are long and random, so a plain hash is all that they need.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer};
use sha2::{Digest as _, Sha256};
use toml::Value;

use super::file::AccessFile;
use crate::{Error, Result};

pub type Digest = [u8; 32];

pub fn digest(token: &str) -> Digest {
    Sha256::digest(token).into()
}

pub fn parse_digest<'de, D: Deserializer<'de>>(source: D) -> Result<Digest, D::Error> {
    let text = String::deserialize(source)?;
    let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
    let bytes: Option<Vec<u8>> = (0..text.len()).step_by(2).map(byte).collect();
    let advice = "expected 64 hex digits, as `shardmill token` writes them";
    bytes.and_then(|bytes| bytes.try_into().ok()).ok_or_else(|| serde::de::Error::custom(advice))
}

/// Makes a token, and adds its hash to the end of an access file.
pub fn add_token(path: &Path, name: &str, teams: &[String], expires: Option<DateTime<Utc>>) -> Result<String> {
    let mut random = [0; 32];
    let source = rustls::crypto::aws_lc_rs::default_provider().secure_random;
    source.fill(&mut random).map_err(|_| Error::Internal("the system gives no random numbers".into()))?;
    let token = format!("smt_{}", URL_SAFE_NO_PAD.encode(random));
    let hex: String = digest(&token).iter().map(|byte| format!("{byte:02x}")).collect();
    let (name, teams) = (Value::from(name), Value::from(teams.to_vec()));
    let mut entry = format!("\n[[tokens]]\nname = {name}\nteams = {teams}\nsha256 = \"{hex}\"\n");
    entry.extend(expires.map(|time| format!("expires = \"{}\"\n", time.to_rfc3339_opts(SecondsFormat::Secs, true))));

    let failed = |cause| Error::Invalid(format!("cannot add to the access file {}: {cause}", path.display()));
    let (mut file, mut text) = (OpenOptions::new().read(true).append(true).open(path).map_err(failed)?, String::new());
    file.lock().and_then(|()| file.read_to_string(&mut text)).map_err(failed)?;
    AccessFile::parse(path, &(text + &entry))?;
    file.write_all(entry.as_bytes()).and_then(|()| file.sync_all()).map_err(failed)?;
    Ok(token)
}
