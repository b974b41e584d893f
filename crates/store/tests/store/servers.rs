use std::io::{Read, Write};
use std::sync::Barrier;

use shardmill_store::{Child, Remote, Store};

/// An empty store on each server.
fn stores() -> [Remote; 2] {
    ["SHARDMILL_TEST_S3", "SHARDMILL_TEST_HDFS"].map(|variable| {
        let root = std::env::var(variable).expect("scripts/test-servers.sh sets it");
        Remote::open(&format!("{root}/{}", uuid::Uuid::new_v4())).unwrap()
    })
}

fn names(store: &Remote, folder: &str) -> Vec<String> {
    store.list(folder).unwrap().iter().map(|child| child.name().to_owned()).collect()
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn one_of_eight_racing_puts_wins_and_the_others_leave_nothing() {
    const ROUNDS: usize = 20;
    for store in &stores() {
        for round in 0..ROUNDS {
            let (path, length, start) = (&format!("log/{round}"), [200, 256 << 10][round % 2], &Barrier::new(8));
            let winners: Vec<u8> = std::thread::scope(|scope| {
                let put = |writer| {
                    scope.spawn(move || {
                        start.wait();
                        store.put_if_absent(path, &vec![writer; length]).unwrap().then_some(writer)
                    })
                };
                let racers: Vec<_> = (0..8).map(put).collect();
                racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
            });
            assert_eq!(winners.len(), 1, "{}", store.locate(path));
            assert_eq!(store.get(path).unwrap().unwrap(), vec![winners[0]; length]);
        }
        assert_eq!(names(store, "log").len(), ROUNDS);
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_file_of_many_parts_appears_only_when_finished() {
    let content: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(140_000);
    let length = content.len() as u64;
    for store in &stores() {
        let mut upload = store.create("a/kept").unwrap();
        content.chunks(999_999).for_each(|part| upload.write_all(part).unwrap());
        store.create("a/abandoned").unwrap().write_all(&content[..17 << 20]).unwrap();
        assert_eq!(store.get("a/kept").unwrap(), None);
        upload.finish().unwrap();
        assert_eq!(names(store, "a"), ["kept"]);

        let mut read = Vec::new();
        store.download("a/kept").unwrap().read_to_end(&mut read).unwrap();
        assert!(read == content);
        let ranges = [length - 5..length, 7..7, 0..10, (16 << 20) - 3..(16 << 20) + 3];
        for (range, bytes) in ranges.iter().zip(store.read_ranges("a/kept", &ranges).unwrap()) {
            assert_eq!(bytes, content[range.start as usize..range.end as usize]);
        }
        let error = store.read_range("a/kept", length - 1..length + 1).unwrap_err().to_string();
        assert!(error.ends_with("a/kept: the file is cut short"), "{error}");
        assert!(store.read_range("a/kept", length + 1..length + 2).is_err());
    }
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn small_files_behave_as_in_a_folder_even_from_another_runtime() {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        for store in &stores() {
            assert_eq!(store.list("").unwrap(), []);
            for content in ["first", "2nd", ""] {
                store.put_hint("größe/a b+%20#?.txt", content.as_bytes()).unwrap();
                assert_eq!(store.get("größe/a b+%20#?.txt").unwrap().unwrap(), content);
            }
            assert_eq!(store.list("").unwrap(), [Child::Folder { name: "größe".into() }]);
            assert_eq!(names(store, "größe"), ["a b+%20#?.txt"]);
            for _ in 0..2 {
                store.delete("größe/a b+%20#?.txt").unwrap();
                assert_eq!(store.get("größe/a b+%20#?.txt").unwrap(), None);
            }
        }
    });
}
