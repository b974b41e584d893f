//! A store under an `s3://` or `hdfs://` prefix.

mod download;
mod moving;
mod runtime;
mod s3;
mod upload;

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hdfs_native::ClientBuilder;
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use uuid::Uuid;

pub use self::download::RemoteFile;
use self::runtime::wait;
use self::upload::RemoteUpload;
use crate::{Child, DiskCache, Error, Result, Store, Upload, if_found};

const READS_IN_FLIGHT: usize = 16;

/// By bucket or cluster, so that a load of many files shares its connections.
static CLIENTS: Mutex<BTreeMap<String, Arc<dyn ObjectStore>>> = Mutex::new(BTreeMap::new());

/// Settings that take the place of the environment's. It holds secrets, so it has no `Debug`.
#[derive(Default)]
pub struct Login {
    /// An empty value unsets its variable.
    pub aws_variables: HashMap<String, String>,
    /// Where `core-site.xml` and `hdfs-site.xml` are.
    pub hadoop_folder: Option<PathBuf>,
    pub principal: Option<String>,
    pub keytab: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    S3,
    Hdfs,
}

impl Kind {
    /// Also returns what follows the scheme.
    fn of(location: &str) -> Option<(Self, &str)> {
        let (scheme, rest) = location.split_once("://")?;
        match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => Some((Self::S3, rest)),
            "hdfs" => Some((Self::Hdfs, rest)),
            _ => None,
        }
    }

    fn connect(self, server: &str, login: &Login) -> io::Result<Arc<dyn ObjectStore>> {
        match self {
            Self::S3 if server.is_empty() => Err(io::Error::other("it names no bucket; write s3://BUCKET/PATH")),
            Self::S3 => {
                let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
                    name.into_string().ok().zip(value.into_string().ok())
                };
                let variables = std::env::vars_os().filter_map(text).chain(login.aws_variables.clone()).collect();
                let builder = s3::configure(server, &variables).map_err(io::Error::other)?;
                wait(async move { Ok(Arc::new(builder.build()?) as _) })
            }
            Self::Hdfs => {
                // Without a server it takes fs.defaultFS from the Hadoop configuration.
                let url = (!server.is_empty()).then(|| format!("hdfs://{server}"));
                let folder = login.hadoop_folder.as_ref().map(|folder| folder.to_string_lossy().into_owned());
                let builder = url.into_iter().fold(ClientBuilder::new(), ClientBuilder::with_url);
                let builder = folder.into_iter().fold(builder, ClientBuilder::with_config_dir);
                let builder = login.principal.iter().fold(builder, ClientBuilder::with_kerberos_principal);
                let builder = login.keytab.iter().fold(builder, ClientBuilder::with_kerberos_keytab);
                wait(async move {
                    let failure =
                        |cause| object_store::Error::Generic { store: "HdfsObjectStore", source: Box::new(cause) };
                    Ok(Arc::new(HdfsObjectStore::new(builder.build().map_err(failure)?)) as _)
                })
            }
        }
    }
}

/// Files under a URL. The path `""` is the URL itself, which may name a file.
#[derive(Debug)]
pub struct Remote {
    kind: Kind,
    client: Arc<dyn ObjectStore>,
    /// Such as `s3://bucket`.
    origin: String,
    prefix: String,
    cache: Option<DiskCache>,
}

impl Remote {
    /// Whether this is an `s3://` or `hdfs://` URL.
    pub fn handles(location: &str) -> bool {
        Kind::of(location).is_some()
    }

    /// Checks the URL and the credentials, but contacts nothing. The path is taken as written, without `%` escapes.
    pub fn open(url: &str) -> Result<Self> {
        Self::open_as(url, &Login::default())
    }

    /// Like [`Self::open`]. The first login for a bucket or cluster holds for all its URLs.
    pub fn open_as(url: &str, login: &Login) -> Result<Self> {
        let (kind, rest) = Kind::of(url).ok_or_else(|| Error::Unsupported(url.to_owned()))?;
        let (server, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if server.contains('@') || (kind == Kind::S3 && server.contains(':')) {
            return Err(Error::NotJustAServer);
        }
        let origin = format!("{}://{server}", if kind == Kind::S3 { "s3" } else { "hdfs" });
        let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
        let client = match clients.get(&origin) {
            Some(client) => client.clone(),
            None => kind.connect(server, login).map_err(|cause| Error::Io {
                action: "open",
                file: url.to_owned(),
                cause,
            })?,
        };
        clients.insert(origin.clone(), client.clone());
        Ok(Self { kind, client, origin, prefix: prefix.trim_matches('/').to_owned(), cache: None })
    }

    /// Keeps the ranges that it reads on local disk.
    pub fn with_cache(self, cache: Option<DiskCache>) -> Self {
        Self { cache, ..self }
    }

    pub fn is_file(&self, path: &str) -> Result<bool> {
        let head = |client: Arc<dyn ObjectStore>, key: Path| async move {
            if key.is_root() { Ok(false) } else { client.head(&key).await.map(|_| true) }
        };
        self.at("read", path, |client, key| Ok(if_found(wait(head(client, key)))? == Some(true)))
    }

    /// Reads a file of any size from start to end.
    pub fn download(&self, path: &str) -> Result<impl Read + use<>> {
        self.file(path)?.read_from(0).map_err(|cause| Error::Io { action: "read", file: self.locate(path), cause })
    }

    /// The file as it is now.
    pub fn file(&self, path: &str) -> Result<RemoteFile> {
        let about = self.at("read", path, |client, key| wait(async move { client.head(&key).await }))?;
        let version = about.e_tag.map_or(download::Version::Modified(about.last_modified), download::Version::Tag);
        Ok(RemoteFile { url: self.locate(path), bytes: about.size, version })
    }

    fn key(&self, path: &str) -> String {
        format!("{}/{path}", self.prefix).trim_matches('/').to_owned()
    }

    /// Runs `work` on the full path, and names that path if it fails.
    fn at<T>(
        &self,
        action: &'static str,
        path: &str,
        work: impl FnOnce(Arc<dyn ObjectStore>, Path) -> io::Result<T>,
    ) -> Result<T> {
        let key = Path::parse(self.key(path)).map_err(io::Error::other);
        let done = key.and_then(|key| work(self.client.clone(), key));
        done.map_err(|cause| Error::Io { action, file: self.locate(path), cause })
    }

    fn put(&self, path: &str, content: &[u8], mode: PutMode) -> Result<bool> {
        let (kind, content) = (self.kind, PutPayload::from(content.to_vec()));
        let put = |client: Arc<dyn ObjectStore>, key: Path| async move {
            if kind == Kind::S3 {
                return client.put_opts(&key, content, mode.into()).await.map(drop);
            }
            // The client's own put stages under a name that racing writers share, and a loser leaves its file behind.
            let staged = key.parent().unwrap_or_default().join(format!(".staged-{}", Uuid::new_v4().simple()));
            client.put(&staged, content).await?;
            let renamed = match mode {
                PutMode::Create => client.rename_if_not_exists(&staged, &key).await,
                _ => client.rename(&staged, &key).await,
            };
            if renamed.is_err() {
                let _ = client.delete(&staged).await;
            }
            renamed
        };
        self.at("write", path, |client, key| match wait(put(client, key)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|()| true),
        })
    }

    fn fetch(&self, path: &str, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        self.at("read", path, |client, key| {
            let fetch = move |range: Range<u64>| {
                let (client, key) = (client.clone(), key.clone());
                async move { if range.is_empty() { Ok(Bytes::new()) } else { client.get_range(&key, range).await } }
            };
            let parts: Vec<Bytes> =
                wait(stream::iter(ranges.clone()).map(fetch).buffered(READS_IN_FLIGHT).try_collect())?;
            match parts
                .iter()
                .zip(ranges)
                .all(|(part, range)| part.len() as u64 == range.end.saturating_sub(range.start))
            {
                true => Ok(parts),
                false => Err(io::Error::new(ErrorKind::UnexpectedEof, "the file is cut short")),
            }
        })
    }
}

impl Store for Remote {
    fn locate(&self, path: &str) -> String {
        format!("{}/{}", self.origin, self.key(path))
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.at("read", path, |client, key| if_found(wait(async move { client.get(&key).await?.bytes().await })))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read_ranges(path, &[range])?.remove(0))
    }

    fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let Some(cache) = &self.cache else { return self.fetch(path, ranges.to_vec()) };
        let url = self.locate(path);
        let mut parts: Vec<_> = ranges.iter().map(|range| cache.get(&url, range)).collect();
        let missing: Vec<_> = (0..ranges.len()).filter(|&index| parts[index].is_none()).collect();
        let fetched = self.fetch(path, missing.iter().map(|&index| ranges[index].clone()).collect())?;
        for (index, bytes) in missing.into_iter().zip(fetched) {
            cache.put(&url, &ranges[index], &bytes);
            parts[index] = Some(bytes);
        }
        Ok(parts.into_iter().flatten().collect())
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn forget(&self, path: &str) {
        if let Some(cache) = &self.cache {
            cache.remove(&self.locate(path));
        }
    }

    fn create(&self, path: &str) -> Result<Box<dyn Upload>> {
        self.at("create", path, |client, key| Ok(Box::new(RemoteUpload::new(client, key, self.locate(path))) as _))
    }

    fn put_if_absent(&self, path: &str, content: &[u8]) -> Result<bool> {
        self.put(path, content, PutMode::Create)
    }

    fn put_hint(&self, path: &str, content: &[u8]) -> Result<()> {
        self.put(path, content, PutMode::Overwrite).map(drop)
    }

    fn list(&self, folder: &str) -> Result<Vec<Child>> {
        self.at("list", folder, |client, key| {
            let prefix = key.clone();
            let listing = wait(async move { client.list_with_delimiter(Some(&prefix)).await })?;
            // Some tools mark a folder by an empty object of its own name.
            let name = |path: &Path| path.filename().filter(|_| *path != key).map(str::to_owned);
            let folders = listing.common_prefixes.iter().filter_map(name).map(|name| Child::Folder { name });
            let files = listing.objects.iter().filter_map(|file| {
                Some(Child::File { name: name(&file.location)?, bytes: file.size, modified: file.last_modified.into() })
            });
            let mut children: Vec<_> = folders.chain(files).collect();
            children.sort_by(|a, b| a.name().cmp(b.name()));
            Ok(children)
        })
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.forget(path);
        self.at("delete", path, |client, key| if_found(wait(async move { client.delete(&key).await })).map(drop))
    }
}
