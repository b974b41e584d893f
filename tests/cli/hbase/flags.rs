//! The flags that earlier runs have left in a table keep their meaning.

use super::Site;

/// Format 1: a table, a row, a flag and its value.
const FLAGS: [(&str, &str, &str, &str); 7] = [
    ("transactions", "done", "transaction:new", "true"),
    ("transactions", "done", "transaction:new.finger", "true"),
    ("transactions", "done-by-gbds", "transaction:new", "true"),
    ("people", "lacking", "transaction:new.finger.none-b9ea5ee0", "true"),
    ("people", "xml-due", "transaction:new", "true"),
    ("people", "xml-due", "transaction:new.finger", "true"),
    ("people", "xml-due", "transaction:new.finger.xml", "c434537bf3be2545 1"),
];

#[test]
fn flags_of_format_1_are_understood() {
    let site = Site::new("");
    for (table, key, flag, value) in FLAGS {
        site.gateway.put(table, key, flag, value);
    }
    for key in ["done", "done-by-gbds", "due"] {
        site.gateway.put("transactions", key, "transaction:finger-1", key);
    }
    for key in ["lacking", "xml-due"] {
        site.gateway.put("people", key, "person:transactions", "done");
    }
    site.gateway.put("people", "xml-due", "new:finger-1", "small");
    site.gateway.put("people", "xml-due", "person:xml", "<p><finger><template/></finger></p>");
    site.backfill(0);
    assert_eq!(site.calls(), ["full due"]);
    assert_eq!(site.column("people", "person:xml"), ["xml-due=<p><finger></finger></p>"]);
}
