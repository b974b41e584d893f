use serde_json::json;

use super::{HDFS, S3, on};
use crate::migration::with_rows;

#[test]
#[ignore = "needs servers"]
fn sqars_are_exported_loaded_packed_and_unpacked() {
    for server in [S3, HDFS] {
        let (sandbox, url) = on(server);
        let sandbox = with_rows(sandbox);
        sandbox.fails(&["export", "t", &url, "--format", "flamdex"], 1, "only sqars");
        sandbox.ok(&["export", "t", &format!("{url}/t"), "--format", "sqar"]);
        sandbox.ok(&["export", "t", &format!("{url}/t"), "--format", "sqar", "--force"]);
        sandbox.ok(&["load", "back", &format!("{url}/t")]);
        sandbox.ok(&["load", "back", &format!("{url}/t/index2020*")]);
        assert_eq!(sandbox.rows("select user_id from back order by 1"), json!([[-2], [1]]));

        sandbox.ok(&["export", "t", "plain", "--format", "flamdex"]);
        let name = &sandbox.names("plain")[0];
        sandbox.ok(&["imhotep", "pack", &format!("plain/{name}"), &format!("{url}/packed")]);
        sandbox.ok(&["imhotep", "unpack", &format!("{url}/packed/{name}.sqar")]);
        assert_eq!(sandbox.shell(&format!("diff -r plain/{name} {name}")).status, Some(0));
    }
}
