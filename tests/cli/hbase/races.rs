//! Others change a row while a backfill works on it.

use std::collections::BTreeMap;

use super::Site;
use super::cells::{Table, now};
use super::gateway::Quirk;

const READ: &str = "GET /transactions/a/";
const WRITE: &str = "PUT /transactions/row?check=put";
const WRITE_PERSON: &str = "PUT /people/row?check=put";

impl Site {
    /// Has `change` made to the table just before the next such request.
    fn before(&self, request: &'static str, table: &'static str, change: impl Fn(&mut Table) + Send + 'static) {
        let interfere = move |tables: &mut BTreeMap<String, Table>| change(tables.get_mut(table).unwrap());
        self.gateway.state().interferences.push_back((request, Box::new(interfere)));
    }

    fn with_two_fingers() -> Self {
        let site = Self::extracting("", &[("a", "i")]);
        site.gateway.put("transactions", "a", "transaction:finger-2", "j");
        site
    }

    fn with_person(settings: &str) -> Self {
        let site = Self::new(&format!("gbds.operations.mode.extract = false\n{settings}"));
        site.gateway.put("transactions", "a", "transaction:finger-1", "i");
        site.gateway.put("people", "p", "person:transactions", "a");
        site.gateway.put("people", "p", "person:xml", "<p><finger><template>A</template></finger></p>");
        site
    }
}

#[test]
fn a_changed_image_gets_a_new_template_at_whichever_moment_it_changes() {
    // The first image is the guard; a change to the second is seen only by reading again.
    for (requests, position) in [(&[READ, READ][..], 2), (&[WRITE], 1), (&[WRITE], 2), (&[WRITE, READ], 2)] {
        let site = Site::with_two_fingers();
        let (last, earlier) = requests.split_last().unwrap();
        earlier.iter().for_each(|request| site.before(request, "transactions", |_| {}));
        site.before(last, "transactions", move |table| {
            table.write("a", &format!("transaction:finger-{position}"), "other")
        });
        assert_eq!(site.backfill(0)["templates_saved"], 2);
        assert_eq!(site.column("transactions", &format!("new:finger-{position}")), ["a=full(other)"], "{requests:?}");
        assert_eq!(site.column("transactions", &format!("transaction:finger-{position}")), ["a=other"]);
    }
}

#[test]
fn a_row_that_keeps_changing_is_left_without_template_or_flag() {
    let site = Site::with_two_fingers();
    (0..3).for_each(|round| {
        site.before(WRITE, "transactions", move |table| table.write("a", "transaction:finger-2", [b'x' + round]))
    });
    assert_eq!(site.backfill(3)["rows_changed_by_others"], 1);
    assert_eq!(site.gateway.cells("transactions").len(), 2);
    site.backfill(0);
    assert_eq!(site.column("transactions", "new:finger-2"), ["a=full(z)"]);
}

#[test]
fn a_template_that_someone_else_writes_at_the_last_moment_stands() {
    let site = Site::with_two_fingers();
    site.before(WRITE, "transactions", |table| table.write("a", "new:finger-2", "theirs"));
    site.backfill(0);
    assert_eq!(site.column("transactions", "new:finger-2"), ["a=theirs"]);
}

#[test]
fn a_deleted_row_stays_deleted() {
    let site = Site::with_two_fingers();
    site.before(WRITE, "transactions", |table| table.delete(b"a", b"transaction", now() + 1));
    site.backfill(0);
    assert!(site.gateway.cells("transactions").is_empty());
}

#[test]
fn a_person_follows_a_change_to_a_transaction_and_stays_deactivated() {
    let site = Site::with_person("");
    site.before(WRITE_PERSON, "transactions", |table| table.write("a", "transaction:finger-1", "other"));
    site.before(WRITE_PERSON, "people", |table| table.write("p", "person:active", "false"));
    site.backfill(0);
    assert_eq!(site.column("people", "new:finger-1"), ["p=small(full(other))"]);
    assert_eq!(site.column("people", "person:active"), ["p=false"]);
}

#[test]
fn xml_that_has_changed_keeps_its_templates() {
    const NEWER: &str = "<p><finger><template>B</template></finger></p>";
    let site = Site::with_person("");
    site.before(WRITE_PERSON, "people", |_| {});
    site.before(WRITE_PERSON, "people", |table| table.write("p", "person:xml", NEWER));
    assert_eq!(site.backfill(0)["people_with_xml_kept"], 1);
    assert_eq!(site.column("people", "person:xml"), [format!("p={NEWER}")]);
}

#[test]
fn xml_loses_its_templates_only_once_the_new_ones_are_stored_and_also_after_a_failure() {
    let site = Site::with_person("");
    site.gateway.state().quirks = vec![Quirk::OldCheckAndPut];
    assert_eq!(site.backfill(3)["rows_failed"], 1);
    assert!(site.column("people", "person:xml")[0].contains("<template>") && site.gateway.cells("people").len() == 2);

    site.gateway.state().quirks.clear();
    site.before(WRITE_PERSON, "people", |_| {});
    site.before(WRITE_PERSON, "people", |table| table.families.retain(|family| family != "person"));
    site.sandbox.fails(&super::BACKFILL, 1, "status 404");
    site.gateway.state().tables.get_mut("people").unwrap().families.push("person".into());
    let calls = site.calls();
    site.backfill(0);
    assert_eq!(
        (site.column("people", "person:xml"), site.calls()),
        (vec!["p=<p><finger></finger></p>".to_owned()], calls)
    );
}

#[test]
fn a_template_that_was_overwritten_by_a_stale_one_is_reduced_only_once() {
    let site = Site::with_person("gbds.operations.cf.write.finger = old\nshardmill.overwrite-templates = true");
    site.gateway.put("people", "p", "old:finger-7", "own");
    site.before(WRITE_PERSON, "transactions", |table| table.write("a", "transaction:finger-1", "other"));
    site.backfill(0);
    site.backfill(0);
    assert_eq!(site.column("people", "old:finger-7"), ["p=small(own)"]);
    assert_eq!(site.column("people", "old:finger-1"), ["p=small(full(other))"]);
}
