//! Locations as Hadoop writes them, and the settings for them in `core-site.xml`.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;

use regex::{Captures, Regex};
use serde::Deserialize;
use shardmill_store::{Login, Remote};

use super::Error;
use crate::inbox::Place;

#[derive(Deserialize)]
struct Configuration {
    #[serde(default)]
    property: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    #[serde(default)]
    name: String,
    #[serde(default)]
    value: String,
}

/// It holds secrets, so it has no `Debug`.
#[derive(Default)]
struct Site {
    folder: Option<PathBuf>,
    properties: HashMap<String, String>,
}

impl Site {
    fn find() -> Result<Self, Error> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let homes = ["HADOOP_HOME", "HADOOP_PREFIX"].into_iter().filter_map(variable).map(PathBuf::from);
        let mut folders: Vec<_> = homes.flat_map(|home| [home.join("etc/hadoop"), home.join("conf")]).collect();
        folders.extend(variable("CLASSPATH").iter().flat_map(env::split_paths));
        folders.push("/etc/hadoop/conf".into());
        let folders = variable("HADOOP_CONF_DIR").map_or(folders, |folder| vec![folder.into()]);
        let Some(file) = folders.iter().map(|folder| folder.join("core-site.xml")).find(|file| file.exists()) else {
            return Ok(Self::default());
        };
        let text = std::fs::read_to_string(&file).map_err(|cause| Error::Unreadable { file: file.clone(), cause })?;
        let site: Configuration = quick_xml::de::from_str(&text).map_err(|_| Error::BadSite(file.clone()))?;
        let trimmed = |Property { name, value }| (name.trim().to_owned(), value.trim().to_owned());
        Ok(Self { folder: file.parent().map(Into::into), properties: site.property.into_iter().map(trimmed).collect() })
    }

    /// With `${other.property}` and `${env.NAME}` filled in.
    fn get(&self, name: &str) -> Option<String> {
        let reference = Regex::new(r"\$\{([^}]+)\}").expect("the expression is valid");
        let fill = |found: &Captures| {
            let value = found[1].strip_prefix("env.").and_then(|name| env::var(name).ok());
            value.or_else(|| self.properties.get(&found[1]).cloned()).unwrap_or_else(|| found[0].to_owned())
        };
        let value = self.properties.get(name).filter(|value| !value.is_empty())?;
        Some(reference.replace_all(value, fill).into_owned())
    }

    /// The `AWS_*` variables that say the same.
    fn s3_variables(&self, scheme: &str, bucket: &str) -> HashMap<String, String> {
        let s3a = |name: &str| {
            self.get(&format!("fs.s3a.bucket.{bucket}.{name}")).or_else(|| self.get(&format!("fs.s3a.{name}")))
        };
        let is_off = |name| s3a(name).is_some_and(|value| value.eq_ignore_ascii_case("false"));
        let new_keys = s3a("access.key").map(|key| [Some(key), s3a("secret.key"), s3a("session.token")]);
        let old_keys =
            self.get("fs.s3n.awsAccessKeyId").map(|key| [Some(key), self.get("fs.s3n.awsSecretAccessKey"), None]);
        let keys = if scheme == "s3n" { old_keys.or(new_keys) } else { new_keys.or(old_keys) };

        let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        let mut variables: Vec<_> =
            names.into_iter().zip(keys.into_iter().flatten().map(Option::unwrap_or_default)).collect();
        variables.extend(s3a("endpoint.region").map(|region| ("AWS_REGION", region)));
        if let Some(endpoint) = s3a("endpoint") {
            let usual = if is_off("connection.ssl.enabled") { "http" } else { "https" };
            let (protocol, server) = endpoint.split_once("://").unwrap_or((usual, &endpoint));
            let host = server.split([':', '/']).next().unwrap_or_default();
            let is_named = host.contains('.') && host.parse::<std::net::Ipv4Addr>().is_err();
            let is_virtual = is_off("path.style.access") && is_named;
            let subdomain = if is_virtual { format!("{bucket}.") } else { String::new() };
            variables.push(("AWS_ENDPOINT_URL_S3", format!("{protocol}://{subdomain}{server}")));
            variables.push(("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", is_virtual.to_string()));
        }
        variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
    }
}

/// A location without a scheme is local, whatever `fs.defaultFS` says.
pub fn open(flag: &'static str, location: &str, mut login: Login) -> Result<Place, Error> {
    let (scheme, rest) = location.split_once(':').unwrap_or_default();
    let url = match (scheme, rest.strip_prefix("//")) {
        ("s3" | "s3n" | "s3a", Some(path)) => {
            login.aws_variables = Site::find()?.s3_variables(scheme, path.split('/').next().unwrap_or_default());
            format!("s3://{path}")
        }
        ("hdfs", path) => {
            let site = Site::find()?;
            let default = site.get("fs.defaultFS").or_else(|| site.get("fs.default.name")).unwrap_or_default();
            let server = default.strip_prefix("hdfs://").unwrap_or_default().trim_end_matches('/');
            login.hadoop_folder = site.folder;
            match path {
                Some(path) if !path.starts_with('/') => format!("hdfs://{path}"),
                _ => format!("hdfs://{server}/{}", rest.trim_start_matches('/')),
            }
        }
        ("file", path) => return local(flag, path.unwrap_or(rest)),
        ("s3" | "s3n" | "s3a", None) => return Err(Error::Scheme(flag)),
        _ => return local(flag, location),
    };
    let place = Place::Remote(Remote::open_as(&url, &login)?.into());
    place.store().list("")?;
    Ok(place)
}

fn local(flag: &'static str, folder: &str) -> Result<Place, Error> {
    match folder {
        _ if folder.contains("://") => Err(Error::Scheme(flag)),
        _ if !std::path::Path::new(folder).is_dir() => Err(Error::NoFolder { flag, location: folder.to_owned() }),
        _ => Ok(Place::open(folder)?),
    }
}
