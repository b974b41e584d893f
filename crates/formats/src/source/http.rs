//! Sources at `http://` and `https://` URLs.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::{Bytes, Spool};

/// How long a server may send nothing. A download as a whole may take any time.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn download(url: &str, patience: Duration, spool: &Spool) -> io::Result<Bytes> {
    let limit = Some(patience);
    let config = ureq::config::Config::builder().timeout_connect(limit).timeout_recv_response(limit);
    let response = config.timeout_per_read(limit).build().new_agent().get(url).call();
    let stored = response.and_then(|response| Ok(spool.store(response.into_body().into_reader())?));
    stored.map_err(|error| match error {
        ureq::Error::BadUri(_) => io::Error::other("it is not a valid URL"),
        ureq::Error::Timeout(_) => {
            io::Error::new(ErrorKind::TimedOut, format!("the server sent nothing for {patience:?}; try again"))
        }
        error => error.into_io(),
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_download_that_stalls_fails() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/a.csv", listener.local_addr().unwrap());
        let server = std::thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            BufReader::new(&client).lines().find(|line| line.as_ref().unwrap().is_empty());
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\nn\n1\n").unwrap();
            client
        });
        let error = download(&url, Duration::from_millis(300), &Spool::new(std::env::temp_dir())).err().unwrap();
        assert_eq!(error.to_string(), "the server sent nothing for 300ms; try again");
        drop(server.join());
    }
}
