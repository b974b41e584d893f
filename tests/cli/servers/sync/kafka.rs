use serde_json::json;

use super::{keyed, sync, update};
use crate::servers::kafka::{BROKER, Topic};

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_stream_of_the_events_gives_the_same_rows() {
    let _broker = BROKER.read();
    let (sandbox, topic) = (keyed("id,v\n1,a\n2,b\n3,c\n"), Topic::new(3));
    let copy = || {
        sandbox.ok(&["stream", "copy", &topic.url, "--key", "id", "--until-caught-up"]);
        sandbox.rows("select id, v from copy order by id")
    };
    sync(&sandbox, &topic.url, &[]);
    update(&sandbox, &format!("{}\n{}", json!({"id": 1, "v": null}), json!({"id": 4, "v": "x".repeat(2_000_000)})));
    sandbox.ok(&["delete", "t", "--where", "id = 2"]);
    assert_eq!(sandbox.run(&["sync", "t", &topic.url]).status, Some(3));
    assert_eq!(copy(), json!([[1, null], [3, "c"]]));

    topic.send_keyed(&[(r#"{"id":9}"#, Some(r#"{"before":null,"after":{"id":9,"v":"other"},"op":"c"}"#))]);
    sandbox.ok(&["drop", "t", "--yes"]);
    sandbox.write("new.csv", "id,v\n3,new\n");
    sandbox.ok(&["load", "t", "new.csv", "--key", "id"]);
    sync(&sandbox, &topic.url, &[]);
    assert_eq!(copy(), json!([[3, "new"], [9, "other"]]));
}
