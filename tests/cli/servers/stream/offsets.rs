//! Every message takes effect once, or the stream stops and says why.

use rdkafka::Offset;
use rdkafka::producer::Producer;
use serde_json::json;

use super::{Running, await_each_once, begin, catching_up, drain, numbered};
use crate::servers::kafka::{BROKER, PATIENCE, Topic, eventually, variable};
use crate::support::Sandbox;

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn kills_rebalances_and_a_rival_group_neither_repeat_nor_skip() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(4));
    let (mut random, rival) = (fastrand::Rng::with_seed(8), format!("{}-rival", topic.name));
    let start = |member: usize| Running::stream(&sandbox, &topic, if member == 2 { &rival } else { &topic.name }, &[]);
    let mut members: Vec<_> = (0..3).map(start).collect();
    for step in 0..60 {
        topic.send(step as i32 % 4, numbered(step * 50..(step + 1) * 50));
        std::thread::sleep(std::time::Duration::from_millis(random.u64(20..200)));
        if step % 12 == 11 {
            let member = random.usize(..3);
            members[member] = start(member);
        }
    }
    // The one that is left takes all partitions over.
    members.truncate(1);
    (0..4).for_each(|last| topic.send(last as i32, numbered(3_000 + last..3_001 + last)));
    await_each_once(&sandbox, 3_004);
    eventually("the group's offset", || topic.group_offset(&topic.name, 0) == Offset::Offset(751));
    assert_eq!(members[0].interrupt(), Some(0));
    assert_eq!(drain(&sandbox, &topic, &[])["messages"], 0);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_stream_outlives_its_broker() {
    let _alone = BROKER.write().unwrap_or_else(std::sync::PoisonError::into_inner);
    let (sandbox, topic) = (Sandbox::new(), Topic::new(2));
    let _running = Running::stream(&sandbox, &topic, &topic.name, &[]);
    topic.send(0, numbered(0..100));
    await_each_once(&sandbox, 100);
    topic.send(1, numbered(100..200));
    assert_eq!(sandbox.shell(&format!("kill -KILL $(cat '{}')", variable("KAFKA_PID_FILE"))).status, Some(0));
    topic.send(0, numbered(200..300));
    await_each_once(&sandbox, 300);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn only_committed_transactions_are_read_and_their_markers_are_no_lag() {
    let (sandbox, _broker) = begin();
    let topic = Topic::with(1, &[("transactional.id", &format!("x{}", fastrand::u64(..)))]);
    topic.producer.init_transactions(PATIENCE).unwrap();
    let write = |range| {
        topic.producer.begin_transaction().unwrap();
        topic.send(0, numbered(range));
    };
    write(100..105);
    topic.producer.abort_transaction(PATIENCE).unwrap();
    write(0..5);
    topic.producer.commit_transaction(PATIENCE).unwrap();
    write(5..10);
    assert_eq!(drain(&sandbox, &topic, &[])["messages"], 5);
    topic.producer.commit_transaction(PATIENCE).unwrap();
    write(200..205);
    topic.producer.abort_transaction(PATIENCE).unwrap();
    eventually("the markers", || {
        drain(&sandbox, &topic, &[]);
        sandbox.json(&["status", "--json"])[0]["partitions"][0]["offset"] == 24
    });
    assert_eq!(sandbox.json(&["status", "--json"])[0]["partitions"][0]["lag"], 0);
    assert_eq!(sandbox.rows("select count(*), max(n) from t"), json!([[10, 9]]));
    assert_eq!(topic.group_offset(&topic.name, 0), Offset::Offset(24));
    let lag = format!(r#"stream_lag{{dataset="t",topic="{}",partition="0"}} 0"#, topic.name);
    crate::serve::support::Server::start(&sandbox, &[]).await_metric(&lag);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn messages_that_are_gone_stop_it_until_a_reset() {
    let ((sandbox, _broker), topic) = (begin(), Topic::new(1));
    topic.send(0, numbered(0..3));
    drain(&sandbox, &topic, &[]);
    topic.send(0, numbered(3..10));
    topic.delete_before(7);
    sandbox.fails(&catching_up(&topic, &[]), 1, &format!("offsets 3 to 6 of {}/0", topic.name));
    drain(&sandbox, &topic, &["--reset"]);
    drain(&sandbox, &topic, &["--reset"]);
    assert_eq!(sandbox.rows("select n from t order by n"), json!([[0], [1], [2], [7], [8], [9]]));
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_topic_that_was_made_again_stops_it_even_if_it_is_longer() {
    let ((sandbox, _broker), mut topic) = (begin(), Topic::new(1));
    topic.send(0, numbered(0..3));
    let mut running = Running::stream(&sandbox, &topic, &topic.name, &[]);
    await_each_once(&sandbox, 3);
    topic.recreate(1);
    topic.send(0, numbered(3..10));
    assert_eq!(running.status(), Some(1));
    sandbox.fails(&catching_up(&topic, &[]), 1, "deleted and made again");
    await_each_once(&sandbox, 3);
    drain(&sandbox, &topic, &["--reset"]);
    await_each_once(&sandbox, 10);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn latest_holds_across_restarts_and_new_partitions_are_read_whole() {
    let ((sandbox, _broker), mut topic) = (begin(), Topic::new(2));
    topic.send(0, numbered(100..110));
    assert_eq!(drain(&sandbox, &topic, &["--start=latest"])["messages"], 0);
    topic.send(1, numbered(0..5));
    let _running = Running::stream(&sandbox, &topic, &topic.name, &["--start=latest"]);
    await_each_once(&sandbox, 5);
    topic.grow(3);
    topic.send(2, numbered(5..10));
    await_each_once(&sandbox, 10);
}

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn several_topics_start_at_a_time_and_a_rollback_rewinds_none() {
    let ((sandbox, _broker), mut topics) = (begin(), [Topic::new(2), Topic::new(1)]);
    topics[0].send(0, numbered(100..110));
    std::thread::sleep(std::time::Duration::from_millis(5));
    let start = format!("--start={}", chrono::Utc::now().format("%FT%T%.3fZ"));
    topics[0].send(0, numbered(0..2));
    topics[1].send(0, numbered(2..4));
    topics[0].url = format!("{},{}", topics[0].url, topics[1].name);
    let version = drain(&sandbox, &topics[0], &[&start])["version"].to_string();
    topics[1].send(0, numbered(50..60));
    drain(&sandbox, &topics[0], &[]);
    sandbox.ok(&["rollback", "t", &version]);
    drain(&sandbox, &topics[0], &[]);
    await_each_once(&sandbox, 4);
    topics[0].url += ",absent";
    sandbox.fails(&catching_up(&topics[0], &[]), 1, "no Kafka topic absent");
}
