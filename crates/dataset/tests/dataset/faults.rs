//! A store that fails, and files that are damaged or lost.

use std::fs;

use shardmill_dataset::Error;

use crate::support::*;

#[test]
fn a_put_that_only_seems_to_fail_commits_once() {
    for fault in [Fault::FailsAfterWriting, Fault::MeetsItsOwnWrite] {
        let store = TestStore::new();
        *store.fault.lock().unwrap() = Some(fault);
        assert_eq!(commit(&loading(&store.dataset(), "a", &[1])).unwrap().version(), 1, "{fault:?}");
        assert_eq!(newest(&store.dataset()).unwrap(), [1]);
    }
}

#[test]
fn a_put_that_fails_leaves_the_last_version() {
    let store = TestStore::new();
    commit(&loading(&store.dataset(), "a", &[1])).unwrap();
    *store.fault.lock().unwrap() = Some(Fault::FailsBeforeWriting);
    assert!(matches!(commit(&loading(&store.dataset(), "b", &[2])), Err(Error::Uncertain { version: 2, .. })));
    assert_eq!(newest(&store.dataset()).unwrap(), [1]);
}

#[test]
fn a_flipped_byte_is_named_or_harmless() {
    let store = TestStore::new();
    commit(&loading(&store.dataset(), "a", &[1, 2])).unwrap();
    // Long names push the sources into pages.
    commit(&loading(&store.dataset(), &"b".repeat(9_000), &[3])).unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for folder in ["log", "pages", "layers"] {
        for file in fs::read_dir(store.scratch.path().join("d").join(folder)).unwrap() {
            let path = file.unwrap().path();
            let (name, original) = (path.display().to_string(), fs::read(&path).unwrap());
            for _ in 0..20 {
                let mut flipped = original.clone();
                flipped[random.usize(..original.len())] ^= random.u8(1..);
                fs::write(&path, flipped).unwrap();
                match newest(&store.dataset()) {
                    Ok(values) => assert_eq!(values, [1, 2, 3]),
                    Err(error) => assert!(error.to_string().contains(&name), "{error}"),
                }
                let problems = store.dataset().verify().unwrap().unwrap().problems;
                let named = problems.iter().filter(|problem| problem.to_string().contains(&name)).count();
                assert_eq!([problems.len(), named], [usize::from(!name.ends_with("head")); 2], "{name}: {problems:?}");
            }
            fs::write(&path, original).unwrap();
        }
    }
}

#[test]
fn the_hint_may_be_stale_or_gone_but_a_lost_entry_is_an_error() {
    let store = TestStore::new();
    let log = store.scratch.path().join("d/log");
    let hints = ["a", "b", "c"].map(|name| {
        commit(&loading(&store.dataset(), name, &[1])).unwrap();
        fs::read(log.join("head")).unwrap()
    });
    fs::remove_file(log.join("head")).unwrap();
    assert_eq!(newest(&store.dataset()).unwrap(), [1, 1, 1]);
    for hint in &hints {
        fs::write(log.join("head"), hint).unwrap();
        assert_eq!(newest(&store.dataset()).unwrap(), [1, 1, 1]);
    }
    fs::remove_file(log.join("00000000000000000003.entry")).unwrap();
    let error = newest(&store.dataset()).unwrap_err().to_string();
    assert!(error.contains("3.entry is damaged: it is missing"), "{error}");
}
