use serde_json::json;

use super::Table;

#[test]
#[ignore = "needs scripts/databases.sh"]
fn a_password_reaches_no_message_log_or_store() {
    for (mut sandbox, table) in Table::on_both() {
        table.sql("create table $T (id int); insert into $T values (1)");
        let wrong = sandbox.run(&["load", "t", &table.url("").replace("testsecret", "hunter2")]);
        assert!(
            wrong.status == Some(1) && wrong.stderr.contains("tester") && !wrong.stderr.contains("hunter2"),
            "{wrong:?}"
        );
        let right = sandbox.run(&["load", "t", &table.url(""), "--key", "id", "--log-file", "load.log"]);
        assert!(right.status == Some(0) && !format!("{right:?}").contains("testsecret"), "{right:?}");
        assert_eq!(sandbox.shell("grep -r testsecret .").status, Some(1));
        sandbox.set(if table.is_postgres() { "PGPASSWORD" } else { "MYSQL_PWD" }, "testsecret");
        sandbox.ok(&["load", "t", &table.url("").replace(":testsecret", "")]);
    }
}

#[test]
#[ignore = "needs scripts/databases.sh"]
fn tls_checks_the_certificate_and_the_name() {
    let trusted = format!("sslrootcert={}", std::env::var("DATABASE_CA_FILE").unwrap());
    for (sandbox, table) in Table::on_both() {
        let is_encrypted = match table.is_postgres() {
            true => "select count(*) n from pg_stat_ssl where ssl and pid = pg_backend_pid()",
            false => {
                "select count(*) n from information_schema.session_status where variable_name = 'SSL_VERSION' and variable_value != ''"
            }
        };
        let url = |parameters: &str| format!("{}?query={is_encrypted}&{parameters}", table.server);
        let other_name = |url: String| url.replace("127.0.0.1", "localhost");
        let any_name = url(&format!("{trusted}&sslmode=verify-ca"));
        let any_name = if table.is_postgres() { other_name(any_name) } else { any_name };
        for (url, expected) in
            [(url(&trusted), 1), (url("sslmode=require"), 1), (any_name, 1), (url("sslmode=disable"), 0)]
        {
            sandbox.ok(&["load", "t", &url, "--replace"]);
            assert_eq!(sandbox.rows("select n from t"), json!([[expected]]), "{url}");
        }
        sandbox.fails(&["load", "t", &url("sslmode=verify-full")], 1, "sslrootcert=FILE");
        sandbox.fails(&["load", "t", &other_name(url(&trusted))], 1, "not valid for name");
    }
}
