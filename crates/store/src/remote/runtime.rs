//! Runs the asynchronous clients for callers that block.

use std::io;
use std::sync::{LazyLock, mpsc};

use tokio::runtime::{Builder, Runtime};

/// Threads of its own, so that a caller may itself be on a thread of another runtime. A local store never starts them.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().thread_name("store").enable_all().build());

/// Blocks until `work` is done.
pub fn wait<T: Send + 'static>(work: impl Future<Output = object_store::Result<T>> + Send + 'static) -> io::Result<T> {
    let runtime = RUNTIME.as_ref().map_err(|cause| io::Error::other(format!("cannot start threads: {cause}")))?;
    let (sender, receiver) = mpsc::sync_channel(1);
    runtime.spawn(async move { sender.send(work.await).is_ok() });
    receiver.recv().map_err(|_| io::Error::other("the client failed"))?.map_err(explain)
}

fn explain(error: object_store::Error) -> io::Error {
    use io::ErrorKind::{AlreadyExists, NotFound, PermissionDenied};
    use object_store::Error as Client;

    let text = error.to_string();
    // S3 gives its reason in XML, at the end of a long account of the request.
    let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let advice = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do";
    match (&error, element("Code"), element("Message").unwrap_or_default()) {
        (_, Some("NoSuchBucket"), _) => io::Error::other("the bucket does not exist; create it first"),
        (Client::NotFound { .. }, ..) => io::Error::new(NotFound, "it does not exist"),
        (Client::AlreadyExists { .. }, ..) => io::Error::new(AlreadyExists, "it exists"),
        (Client::Precondition { .. }, ..) => io::Error::other("it changed while it was being read"),
        (_, Some(code @ ("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken")), _) => {
            io::Error::new(PermissionDenied, format!("the server refuses access ({code}); {advice}"))
        }
        (Client::PermissionDenied { .. } | Client::Unauthenticated { .. }, None, _) => {
            io::Error::new(PermissionDenied, format!("the server refuses access; {advice}"))
        }
        (_, Some(code), message) => io::Error::other(format!("{message} ({code})")),
        _ => {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let root = causes.last().map(ToString::to_string).filter(|root| !text.contains(root));
            // HDFS adds the Java stack.
            let line = text.lines().next().unwrap_or_default();
            io::Error::other(root.map_or_else(|| line.to_owned(), |root| format!("{line}: {root}")))
        }
    }
}
