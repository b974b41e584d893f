//! The HTTP plumbing of stand-in servers.

use std::io::{BufRead, BufReader, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub type Connection = BufReader<TcpStream>;

/// Calls `serve` for each connection, on a thread of its own. Returns the address, and the state that they share.
pub fn listen<S: Default + Send + 'static>(serve: fn(Connection, &Mutex<S>) -> Option<()>) -> (String, Arc<Mutex<S>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (host, state) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<S>>::default());
    let shared = state.clone();
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            let state = shared.clone();
            std::thread::spawn(move || serve(BufReader::new(connection.ok()?), &state));
        }
    });
    (host, state)
}

/// The lines of the next request's head, and its body.
pub fn read_request(connection: &mut Connection) -> Option<(Vec<String>, Vec<u8>)> {
    let head: Vec<_> = connection.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    connection.read_exact(&mut body).ok()?;
    Some((head, body))
}
