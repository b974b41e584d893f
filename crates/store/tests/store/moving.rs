//! Moves on S3, against a stand-in at which an upload can come at the worst moment.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use shardmill_store::{Login, Remote};

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Honoured,
    Ignored,
    Refused,
}

/// Moves a file that is replaced just before the first request of the method `replaced_before`. Returns what was deleted.
fn deleted_by_move(condition: Condition, replaced_before: &'static str) -> Vec<String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, deleted) = (listener.local_addr().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let log = deleted.clone();
    std::thread::spawn(move || {
        let mut tag = "\"old\"";
        for mut client in listener.incoming().map(Result::unwrap) {
            let head: Vec<_> =
                BufReader::new(&client).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let (method, path) = head[0].trim_end_matches(" HTTP/1.1").split_once(' ').unwrap();
            if method == replaced_before {
                tag = "\"new\"";
            }
            let status = match (head.iter().find_map(|line| line.strip_prefix("if-match: ")), condition) {
                (Some(_), Condition::Refused) => 501,
                (Some(wanted), Condition::Honoured) if wanted != tag => 412,
                _ => 200,
            };
            if (method, status) == ("DELETE", 200) {
                log.lock().unwrap().extend(path.rsplit('/').next().map(str::to_owned));
            }
            let headers = "Content-Length: 0\r\nConnection: close\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT";
            client.write_all(format!("HTTP/1.1 {status} -\r\nETag: {tag}\r\n{headers}\r\n\r\n").as_bytes()).unwrap();
        }
    });
    let variables = [
        ("AWS_ENDPOINT_URL_S3", &*format!("http://{address}")),
        ("AWS_ACCESS_KEY_ID", "key"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
    ]
    .map(|(name, value)| (name.to_owned(), value.to_owned()));
    let login = Login { aws_variables: variables.into(), ..Login::default() };
    let remote = Remote::open_as(&format!("s3://bucket-{}", address.port()), &login).unwrap();
    assert!(remote.rename("waiting", &remote.file("waiting").unwrap(), &remote, "archived").unwrap());
    deleted.lock().unwrap().clone()
}

#[test]
fn an_upload_during_a_move_is_kept() {
    for condition in [Condition::Honoured, Condition::Ignored, Condition::Refused] {
        assert_eq!(deleted_by_move(condition, "none"), ["waiting"]);
        assert_eq!(deleted_by_move(condition, "PUT"), ["archived"]);
    }
    assert_eq!(deleted_by_move(Condition::Honoured, "DELETE"), ["archived"]);
}
