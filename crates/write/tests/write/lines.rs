//! Access logs, and lines that a pattern describes.

use crate::support::*;

#[test]
fn access_logs_are_known_by_their_lines() {
    let lines = [
        r#"10.0.0.1 - ann lee [19/May/2015:02:05:11 +0200] "GET /a b?q=\"x\" HTTP/1.1" 200 48 "-" "curl \"8\"""#,
        r#"10.0.0.2 - - [19/May/2015:00:05:12 +0000] "\x16\x03" 400 - "http://r" "cut off"#,
        r#"10.0.0.3 - - [19/May/2015:00:05:13 +0000] "GET /" 304 0"#,
    ];
    let bench = loaded("access.log.1", lines.join("\n"));
    let columns = "host text, ident text, user text, time timestamp, method text, url text, protocol text, status integer, bytes integer";
    assert_eq!(bench.columns(), format!("{columns}, referer text, useragent text"));
    assert_eq!(
        bench.rows(),
        [
            r#"10.0.0.1|-|ann lee|2015-05-19T00:05:11|GET|/a b?q=\"x\"|HTTP/1.1|200|48|-|curl \"8\""#,
            r#"10.0.0.2|-|-|2015-05-19T00:05:12|∅|\x16\x03|∅|400|∅|http://r|cut off"#,
            "10.0.0.3|-|-|2015-05-19T00:05:13|GET|/|∅|304|0|∅|∅",
        ]
    );
    assert_eq!(loaded("common", lines[2]).columns(), columns);
    assert_mentions(&Bench::new().refusal("vhosts.log", format!("example.org:80 {}\n", lines[2])), &["--pattern"]);
    assert!(loaded("main.log", format!("{} \"1.2.3.4\" 0.5\n", lines[0])).rows()[0].ends_with("|\"1.2.3.4\" 0.5"));
    assert_mentions(&Bench::new().refusal("a.log", format!("{}\nnoise\n", lines[0])), &["line 2", "--pattern"]);
}

#[test]
fn other_lines_need_a_pattern() {
    let log = "2024-01-31 10:00:00,250 INFO up\n2024-01-31 10:00:01,000 WARN\n  at Main.java\n";
    assert_mentions(&Bench::new().refusal("app.log", log), &["--pattern"]);
    let mut request =
        reading(|options| options.pattern = Some(r"^(?<at>\S+ \S+) (?<level>[A-Z]+)( (?<message>.*))?$".into()));
    request.max_rejects = 1;
    let bench = loaded_with("app.log", log, &request);
    assert_eq!(bench.rows(), ["2024-01-31T10:00:00.250|INFO|up", "2024-01-31T10:00:01|WARN|∅"]);
    assert_eq!(bench.rejects(), ["3|  at Main.java"]);
    let unnamed = reading(|options| options.pattern = Some("(.*)".into()));
    assert_mentions(&Bench::new().refusal_with("app.log", log, &unnamed), &["named group"]);
}
