//! What queries fetch from S3, counted on the wire.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::{S3, on};
use crate::support::{Sandbox, numbered_csv};

/// Puts a relay before the server. Returns the count of the bytes that the server sends, headers included.
pub(super) fn count_traffic(sandbox: &mut Sandbox) -> Arc<AtomicU64> {
    let server = std::env::var("AWS_ENDPOINT_URL").unwrap().replace("http://", "");
    let (listener, total) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
    sandbox.set("AWS_ENDPOINT_URL", &format!("http://{}", listener.local_addr().unwrap()));
    let counted = total.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut server, counted) = (TcpStream::connect(&server).unwrap(), counted.clone());
            let (mut requests, mut onward) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || io::copy(&mut requests, &mut onward).and(onward.shutdown(Shutdown::Both)));
            std::thread::spawn(move || {
                let mut buffer = vec![0; 1 << 16];
                while let length @ 1.. = server.read(&mut buffer)? {
                    counted.fetch_add(length as u64, Ordering::SeqCst);
                    client.write_all(&buffer[..length])?;
                }
                client.shutdown(Shutdown::Both)
            });
        }
    });
    total
}

fn cached_files(sandbox: &Sandbox) -> Vec<PathBuf> {
    let folders = fs::read_dir(sandbox.path("cache/ranges")).into_iter().flatten();
    folders.flat_map(|folder| fs::read_dir(folder.unwrap().path())).flatten().map(|file| file.unwrap().path()).collect()
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_selective_query_on_a_cold_dataset_fetches_under_two_percent() {
    const ROWS: u64 = 600_000;
    let (mut sandbox, url) = on(S3);
    sandbox.set("SHARDMILL_STORE", &url);
    // Each thread of a load makes a shard, and each shard costs a query a few requests.
    sandbox.set("RAYON_NUM_THREADS", "2");
    let mix = |n: u64, salt: u8| {
        let mut hasher = DefaultHasher::new();
        (n, salt).hash(&mut hasher);
        hasher.finish()
    };
    let (size, trace) = (|n| mix(n, 0) % 100_000, |n| format!("{:016x}{:016x}", mix(n, 1), mix(n, 2)));
    let status = |n: u64| if n % 100_000 == 7 { 500 } else { [200, 200, 304, 404][mix(n, 3) as usize % 4] };
    let user = |n| mix(n, 4) % 50_000;
    let row = |n: u64| {
        format!(
            "{},user{},/page/{},{},{},{}\n",
            1_767_225_600 + n,
            user(n),
            mix(n, 5) % 5_000,
            status(n),
            size(n),
            trace(n)
        )
    };
    sandbox.write("log.csv", format!("time,user,url,status,size,trace\n{}", (0..ROWS).map(row).collect::<String>()));
    sandbox.ok(&["load", "t", "log.csv", "--time", "time"]);
    let stored = sandbox.json(&["list", "--json"])[0]["bytes"].as_u64().unwrap();

    sandbox.set("SHARDMILL_CACHE_SIZE", "0");
    let traffic = count_traffic(&mut sandbox);
    let hour = "time >= '2026-01-02T00:00:00Z' and time < '2026-01-02T01:00:00Z'";
    let (in_hour, failed) = (86_400..90_000, (0..ROWS).filter(|&n| status(n) == 500));
    let visits = || (0..ROWS).filter(|&n| user(n) == 77);
    let queries: [(String, Value); 6] = [
        ("select count(*) from t where user = 'user77'".into(), visits().count().into()),
        ("select sum(size) from t where user = 'user77'".into(), visits().map(size).sum::<u64>().into()),
        (format!("select sum(size) from t where {hour}"), in_hour.clone().map(size).sum::<u64>().into()),
        (
            format!("select count(*) from t where {hour} and user = 'user{}'", user(86_400)),
            in_hour.filter(|&n| user(n) == user(86_400)).count().into(),
        ),
        ("select trace from t where time = '2026-01-02T00:00:00Z'".into(), trace(86_400).into()),
        ("select sum(size) from t where status = 500".into(), failed.map(size).sum::<u64>().into()),
    ];
    for (sql, answer) in queries {
        assert_eq!(sandbox.rows(&sql), json!([[answer]]));
        let fetched = traffic.swap(0, Ordering::SeqCst);
        println!("{fetched} of {stored} bytes ({:.2}%): {sql}", 100.0 * fetched as f64 / stored as f64);
        assert!(fetched > 0 && fetched * 50 < stored, "{fetched} of {stored} bytes for {sql}");
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn the_cache_saves_fetches_and_recovers_from_damage() {
    let (mut sandbox, url) = on(S3);
    sandbox.set("SHARDMILL_STORE", &url);
    sandbox.load("t", "a.csv", &numbered_csv(0, 100_000));
    let traffic = count_traffic(&mut sandbox);
    let fetched = || {
        assert_eq!(sandbox.ok(&["export", "t", "-", "--format", "csv"]), numbered_csv(0, 100_000));
        traffic.swap(0, Ordering::SeqCst)
    };
    let cold = fetched();
    assert!(fetched() < cold / 10);
    for file in cached_files(&sandbox) {
        let mut content = fs::read(&file).unwrap();
        *content.last_mut().unwrap() ^= 1;
        fs::write(file, content).unwrap();
    }
    assert!(fetched() > cold / 2);
    assert!(fetched() < cold / 10);

    sandbox.ok(&["verify", "t"]);
    assert!(traffic.load(Ordering::SeqCst) > cold / 2, "verify must read the store itself");
    sandbox.ok(&["drop", "t", "--yes"]);
    assert_eq!(cached_files(&sandbox), [] as [PathBuf; 0]);
}
