//! `imhotep convert` from and to S3 and HDFS.

use shardmill_store::{Remote, Store};

use super::{HDFS, S3, on};
use crate::convert::Site;

#[test]
#[ignore = "needs scripts/test-servers.sh"]
fn a_remote_location_gets_sqars_by_the_settings_in_core_site() {
    for (server, scheme) in [(S3, "s3n"), (S3, "s3a"), (HDFS, "hdfs")] {
        let (mut sandbox, url) = on(server);
        let key_names = match scheme {
            "s3n" => ["fs.s3n.awsAccessKeyId", "fs.s3n.awsSecretAccessKey"],
            _ => ["fs.s3a.access.key", "fs.s3a.secret.key"],
        };
        let names = [key_names[0], key_names[1], "fs.s3a.endpoint", "fs.defaultFS"];
        let values = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_ENDPOINT_URL", HDFS].map(std::env::var);
        let property = |(name, value)| format!("<property><name>{name}</name><value>{value}</value></property>");
        let properties: String = names.into_iter().zip(values.map(Result::unwrap)).map(property).collect();
        sandbox.write("core-site.xml", format!("<?xml version=\"1.0\"?>\n<configuration>{properties}</configuration>"));
        sandbox.set("HADOOP_CONF_DIR", ".");
        sandbox.set("AWS_SECRET_ACCESS_KEY", "wrong");
        let root = match scheme {
            "hdfs" => format!("hdfs:/{}", url.rsplit('/').next().unwrap()),
            _ => url.replacen("s3", scheme, 1),
        };

        let (mut site, remote, content) = (Site::new(sandbox), Remote::open(&url).unwrap(), "n\tq*\n1\ta b\n");
        let [index, success, failure, data] = ["in", "ok", "bad", "data"].map(|folder| format!("{root}/{folder}"));
        let flags = ["imhotep", "convert", "--quiet", "0s", "-i", &index, "-s", &success, "-f", &failure, "-d", &data];
        for names in [["a_20200101.tsv"; 2], ["a_20200101.tsv", "b_20200101.tsv"]] {
            names.iter().for_each(|name| remote.put_hint(&format!("in/t/{name}"), content.as_bytes()).unwrap());
            let outcome = site.0.run(&flags);
            assert_eq!(outcome.status, Some(if names[0] == names[1] { 0 } else { 3 }), "{outcome:?}");
        }
        let counts = ["in/t", "ok/t", "bad/t", "data/t"].map(|folder| remote.list(folder).unwrap().len());
        assert_eq!(counts, [0, 1, 2, 2], "{scheme}");

        site.send("t/20200101.tsv", content);
        site.run(&[], 0);
        let sqar = format!("{url}/data/t/{}", remote.list("data/t").unwrap()[1].name());
        site.0.set("AWS_SECRET_ACCESS_KEY", &std::env::var("AWS_SECRET_ACCESS_KEY").unwrap());
        site.0.ok(&["imhotep", "unpack", &sqar, "data/unpacked"]);
        assert!(site.shard("unpacked") == site.shard("t"), "{scheme}");
    }
}
