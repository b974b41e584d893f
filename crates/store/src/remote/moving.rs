//! Moves and removes files that someone else may replace at any moment, without losing the replacement.

use std::io::ErrorKind;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::{ClientOptions, HeaderValue, ObjectStoreExt};

use super::download::Version;
use super::runtime::wait;
use super::{Kind, Remote, RemoteFile};
use crate::{Error, Result, Store};

const LARGEST_S3_COPY: u64 = 5 << 30;

tokio::task_local! {
    /// The ETag that a file must have for this task to delete it.
    static DELETABLE: Option<HeaderValue>;
}

impl Remote {
    /// Like [`Self::file`], where there may be none.
    pub fn find_file(&self, path: &str) -> Result<Option<RemoteFile>> {
        match self.file(path) {
            Err(Error::Io { cause, .. }) if cause.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// Moves `file` from `path` over any at `onto`, without reading it. One that has replaced it stays where it is.
    ///
    /// Returns false, and does nothing, if the server cannot make this move.
    pub fn rename(&self, path: &str, file: &RemoteFile, to: &Self, onto: &str) -> Result<bool> {
        if self.origin != to.origin || (self.kind == Kind::S3 && file.bytes > LARGEST_S3_COPY) {
            return Ok(false);
        }
        let target = to.at("write", onto, |_, key| Ok(key))?;
        match self.kind {
            Kind::S3 => {
                self.at("move", path, |client, key| wait(async move { client.copy(&key, &target).await }))?;
                if !self.delete_unless_replaced(path, file)? {
                    to.delete(onto)?;
                }
            }
            Kind::Hdfs => {
                let moved = target.clone();
                self.at("move", path, |client, key| wait(async move { client.rename(&key, &target).await }))?;
                if to.is_replaced(onto, file)? {
                    self.at("move", path, |client, key| {
                        wait(async move { client.rename_if_not_exists(&moved, &key).await })
                    })?;
                }
            }
        }
        Ok(true)
    }

    /// Returns false if another file has taken the place of `file`.
    ///
    /// It looks first, since HDFS and some S3 servers cannot delete on a condition.
    pub fn delete_unless_replaced(&self, path: &str, file: &RemoteFile) -> Result<bool> {
        if self.is_replaced(path, file)? {
            return Ok(false);
        }
        let tag = if let Version::Tag(tag) = &file.version { HeaderValue::from_str(tag).ok() } else { None };
        self.at("delete", path, |client, key| {
            wait(DELETABLE.scope(tag, async move {
                match client.delete(&key).await {
                    Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(true),
                    // S3 answers 409, not 412, while the upload is still under way.
                    Err(object_store::Error::Precondition { .. } | object_store::Error::AlreadyExists { .. }) => {
                        Ok(false)
                    }
                    Err(error) => Err(error),
                }
            }))
        })
    }

    fn is_replaced(&self, path: &str, file: &RemoteFile) -> Result<bool> {
        Ok(self.find_file(path)?.is_some_and(|found| found.version != file.version))
    }
}

/// Gives an S3 client's deletes the `If-Match` header, for which `object_store` has no option.
#[derive(Debug)]
pub(super) struct ConditionalDeletes;

impl HttpConnector for ConditionalDeletes {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Conditional(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Conditional(HttpClient);

#[async_trait]
impl HttpService for Conditional {
    async fn call(&self, request: HttpRequest) -> std::result::Result<HttpResponse, HttpError> {
        const NOT_IMPLEMENTED: u16 = 501;
        if let (Ok(Some(tag)), "DELETE") = (DELETABLE.try_with(Clone::clone), request.method().as_str()) {
            let mut conditional = request.clone();
            conditional.headers_mut().insert("if-match", tag);
            let response = self.0.execute(conditional).await?;
            if response.status() != NOT_IMPLEMENTED {
                return Ok(response);
            }
        }
        self.0.execute(request).await
    }
}
