//! Three replicas in two groups on S3, under load.

use serde_json::json;

use super::cache::count_traffic;
use super::{S3, on};
use crate::rollout::Fleet;
use crate::support::numbered_csv;

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn no_request_fails_during_rollouts_and_a_replica_that_was_down_fetches_only_what_it_lacks() {
    let (mut sandbox, url) = on(S3);
    sandbox.set("SHARDMILL_STORE", &url);
    sandbox.load("large", "large.csv", &numbered_csv(0, 300_000));
    let size = sandbox.json(&["describe", "large", "--json"])["bytes"].as_u64().unwrap();
    let mut fleet = Fleet::start(sandbox);
    fleet.under_load(|| {
        for (price, succeeds) in [(2, true), (3, true), (-4, false)] {
            fleet.set_price(price);
            assert_eq!(fleet.roll_out(&[]).wait().unwrap().success(), succeeds);
        }
    });
    assert_eq!(fleet.prices(), json!([3, 3, 3]));

    fleet.replicas.pop();
    fleet.set_price(5);
    assert!(fleet.roll_out(&["--force"]).wait().unwrap().success());
    let traffic = count_traffic(&mut fleet.sandbox);
    fleet.add("main");
    let fetched = traffic.load(std::sync::atomic::Ordering::SeqCst);
    assert_eq!(fleet.prices(), json!([5, 5, 5]));
    assert!(fetched < size / 10, "{fetched} of {size} bytes");
}
