//! Inboxes on S3 and HDFS.

use shardmill_store::{Remote, Store};

use super::{HDFS, S3, on};
use crate::watch::kill_two_watchers_again_and_again;

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn each_file_of_a_remote_inbox_takes_effect_once_and_is_archived() {
    for server in [S3, HDFS] {
        let (sandbox, url) = on(server);
        let inbox = Remote::open(&url).unwrap();
        let put =
            |name: &str, content: String| inbox.put_hint(&format!("incoming/t/{name}"), content.as_bytes()).unwrap();
        kill_two_watchers_again_and_again(&sandbox, &url, put, || inbox.list("incoming/t").unwrap().is_empty());
        assert!(inbox.list("done/t").unwrap().len() == 16 && inbox.list("failed").unwrap().is_empty(), "{server}");

        put("bad.csv", "n\n1\n".into());
        assert_eq!(sandbox.run(&["watch", &url, "--once", "--quiet", "0s", "--failed", "failed"]).status, Some(3));
        assert_eq!(sandbox.names("failed/t"), ["bad.csv", "bad.csv.error.txt"]);
        assert!(inbox.list("incoming/t").unwrap().is_empty());
    }
}
