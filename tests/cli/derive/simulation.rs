//! Backfills and random writers at once: no version ever shows a stale value.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::support::Sandbox;

const WRONG: &str = "select count(*) from t where x <> n * 10 or y <> n * 10 + other or s is distinct from n + other;";

fn write_at_random(sandbox: &Sandbox, random: &mut fastrand::Rng, defined: u64) {
    match random.u8(..10) {
        0 => _ = sandbox.ok(&["delete", "t", "--where", &format!("id % 17 = {}", random.u8(..17))]),
        1 | 2 => _ = sandbox.ok(&["compact", "t"]),
        3 => _ = sandbox.ok(&["rollback", "t", &random.u64(defined..=sandbox.version()).to_string()]),
        _ => {
            let header = format!("id,{}\n", ["n", "other"][random.usize(..2)]);
            let row = |csv: String, _| csv + &format!("{},{}\n", random.u16(..300), random.u8(..9));
            sandbox.update(&(0..20).fold(header, row));
        }
    }
}

#[test]
fn no_version_shows_a_stale_value() {
    let seeds = std::env::var("SHARDMILL_TEST_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (sandbox, mut random) = (Sandbox::with_numbers(200), fastrand::Rng::with_seed(seed));
        sandbox.program("time.sleep(0.005)\n    return None if row['n'] is None else row['n'] * 10");
        sandbox.derive(&["--part", "1/4"]);
        sandbox.ok(&["derive", "t", "s", "--sql", "n + other"]);
        sandbox.run(&["derive", "t", "y", "--sql", "x + other"]);
        let (defined, is_done) = (sandbox.version(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    assert_eq!(sandbox.derive(&[]).0, 0, "seed {seed}");
                }
            });
            let writer = scope.spawn(|| (0..20).for_each(|_| write_at_random(&sandbox, &mut random, defined)));
            let written = writer.join();
            is_done.store(true, Ordering::Relaxed);
            written.unwrap();
        });
        sandbox.derive(&[]);
        assert_eq!(sandbox.count("x is distinct from n * 10 or y is distinct from x + other"), 0, "seed {seed}");
        for version in defined..=sandbox.version() {
            let wrong: Value = sandbox.json(&["query", WRONG, "--at", &version.to_string(), "--format", "json"]);
            assert_eq!(wrong["rows"][0][0], 0, "seed {seed}, version {version}");
        }
    }
}
