use serde_json::{Value, json};

use crate::support::Sandbox;

#[test]
fn renaming_and_dropping_write_no_layer() {
    let sandbox = Sandbox::with_table("a.csv", "a,b,c\n1,x,true\n");
    let layers = sandbox.names("shardmill-data/t/layers");
    sandbox.ok(&["alter", "t", "--rename", "a=b", "--drop", "b"]);
    assert_eq!(sandbox.ok(&["query", "select * from t", "--format", "csv"]), "b,c\n1,true\n");
    assert_eq!(sandbox.names("shardmill-data/t/layers"), layers);

    // A name that comes back does not bring the old values with it.
    sandbox.ok(&["alter", "t", "--drop", "c"]);
    sandbox.load("t", "b.csv", "b,c\n2,y\n");
    assert_eq!(sandbox.rows("select * from t"), json!([[1, null], [2, "y"]]));
    assert_eq!(sandbox.json(&["alter", "t", "--type", "b=integer", "--json"])["altered"], false);
}

#[test]
fn what_makes_no_sense_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "at,name\n2026-01-01,x\n");
    sandbox.ok(&["load", "t", "a.csv", "--time", "at"]);
    let faults: [(&[&str], _, _); 9] = [
        (&[], 2, "required"),
        (&["--drop", "Name"], 1, "did you mean \"name\""),
        (&["--rename", "name=at"], 1, "already a column"),
        (&["--rename", "name="], 2, "COL=NAME"),
        (&["--drop", "name", "--type", "name=json"], 1, "two changes"),
        (&["--drop", "name", "--drop", "at"], 1, "must keep a column"),
        (&["--type", "at=text"], 1, "time column"),
        (&["--drop", "at", "--retain", "30d"], 1, "time column"),
        (&["--retain", "6m"], 2, "minutes or months"),
    ];
    for (flags, status, message) in faults {
        sandbox.fails(&[&["alter", "t"], flags].concat(), status, message);
    }
    assert_eq!(sandbox.json(&["list", "--json"])[0]["version"], 1);
}

#[test]
fn a_type_changes_only_if_no_value_is_lost() {
    // The stored type, a value in JSON, the new type, and what the value becomes or how the refusal shows it.
    let cases: [(&str, &str, &str, Result<Value, &str>); 24] = [
        ("integer", "7", "text", Ok(json!("7"))),
        ("integer", "7", "float", Ok(json!(7.0))),
        ("integer", "7", "text[]", Ok(json!(["7"]))),
        ("integer", "1767225600", "timestamp", Ok(json!("2026-01-01T00:00:00Z"))),
        ("integer", "9007199254740993", "float", Err("9007199254740993")),
        ("integer", "2", "boolean", Err("2")),
        ("integer", "1000", "decimal(4,2)", Err("1000")),
        ("float", "2.0", "integer", Ok(json!(2))),
        ("float", "2.5", "integer", Err("2.5")),
        ("float", "0.125", "decimal(9,2)", Err("0.125")),
        ("text", r#""1.50""#, "float", Ok(json!(1.5))),
        ("text", r#""2026-01-31""#, "date", Ok(json!("2026-01-31"))),
        ("text", r#""a""#, "json", Ok(json!("a"))),
        ("text", r#""007""#, "integer", Err("007")),
        ("text", r#""""#, "integer", Err("")),
        ("text", r#""2023-02-30""#, "date", Err("2023-02-30")),
        ("text", r#""2026-01-31T09:00:00Z""#, "date", Err("2026-01-31T09:00:00Z")),
        ("date", r#""2026-01-31""#, "text", Ok(json!("2026-01-31"))),
        ("timestamp", r#""2026-01-31T09:00:00Z""#, "text", Ok(json!("2026-01-31T09:00:00Z"))),
        ("timestamp", r#""2026-01-31T09:00:00Z""#, "date", Err("2026-01-31T09:00:00Z")),
        ("text[]", r#"["1","2"]"#, "integer[]", Ok(json!([1, 2]))),
        ("text[]", r#"["1","x"]"#, "integer[]", Err(r#"["1","x"]"#)),
        ("integer[]", "[1,2]", "integer", Err("[1,2]")),
        ("binary", r#""/w==""#, "text", Err(r#""/w==""#)),
    ];
    let sandbox = Sandbox::new();
    let members: Vec<_> = cases.iter().zip(0..).map(|(case, n)| format!(r#""c{n}":{}"#, case.1)).collect();
    sandbox.write("a.jsonl", format!("{{\"id\":1}}\n{{\"id\":2,{}}}\n", members.join(",")));
    let types: Vec<_> = cases.iter().zip(0..).map(|(case, n)| format!("--type=c{n}={}", case.0)).collect();
    sandbox.ok(&["load", "t", "a.jsonl"].into_iter().chain(types.iter().map(String::as_str)).collect::<Vec<_>>());
    for ((_, _, wanted, outcome), n) in cases.into_iter().zip(0..) {
        let (command, layers) =
            (["alter", "t", "--type", &format!("c{n}={wanted}")], sandbox.names("shardmill-data/t/layers"));
        match outcome {
            Ok(value) => {
                sandbox.ok(&command);
                assert_eq!(sandbox.rows(&format!("select c{n} from t")), json!([[null], [value]]), "{command:?}");
            }
            Err(value) => {
                sandbox.fails(&command, 1, &format!("holds {value:?}, which {wanted} cannot hold"));
                assert_eq!(sandbox.names("shardmill-data/t/layers"), layers);
            }
        }
    }
}

#[test]
fn a_retyped_column_keeps_its_place_and_ignores_deleted_rows() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "n,other\n1,a\nNA,b\n3,c\n");
    sandbox.ok(&["load", "t", "a.csv", "--text", "n"]);
    sandbox.ok(&["delete", "t", "--where", "n = 'NA'"]);
    sandbox.ok(&["alter", "t", "--type", "n=integer", "--rename", "n=m"]);
    sandbox.load("t", "b.csv", "m,other\n4,d\n");
    for _ in 0..2 {
        assert_eq!(sandbox.rows("select * from t where m > 1"), json!([[3, "c"], [4, "d"]]));
        sandbox.ok(&["compact", "t"]);
    }
}

#[test]
fn a_retention_removes_old_rows_and_shows_in_describe() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "at,n\n2001-01-01,1\n2999-01-01,2\n");
    sandbox.ok(&["load", "t", "a.csv", "--time", "at"]);
    sandbox.ok(&["alter", "t", "--retain", "90d"]);
    assert_eq!(sandbox.rows("select n from t"), json!([[2]]));
    assert!(sandbox.ok(&["describe", "t"]).contains("rows are kept for 90 days"));
    sandbox.ok(&["alter", "t", "--retain", "forever"]);
    assert_eq!(sandbox.json(&["describe", "t", "--json"])["retention_seconds"], json!(null));
}

#[test]
fn a_key_can_only_be_renamed() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", "id,seq,n\n1,1,1\n");
    sandbox.ok(&["load", "t", "a.csv", "--key", "id", "--order-by", "seq"]);
    for flag in ["--drop=id", "--type=id=text", "--drop=seq", "--type=seq=float"] {
        sandbox.fails(&["alter", "t", flag], 1, "can only be renamed");
    }
    sandbox.ok(&["alter", "t", "--rename", "id=sku"]);
    sandbox.write("b.csv", "sku,seq,n\n1,2,7\n");
    sandbox.ok(&["update", "t", "b.csv"]);
    assert_eq!(sandbox.rows("select * from t"), json!([[1, 2, 7]]));
    let described = sandbox.json(&["describe", "t", "--json"]);
    assert_eq!(json!([described["key"], described["order_column"]]), json!([["sku"], "seq"]));
    assert!(sandbox.ok(&["describe", "t"]).contains("integer (key)"));
}
