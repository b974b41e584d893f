//! The manual: its commands do what it shows, and its links lead somewhere.

mod links;
mod page;
mod terminal;

use page::Page;
use terminal::follow;

#[test]
fn the_readme_runs() {
    follow("README.md");
}

#[test]
fn the_guide_to_access_logs_runs() {
    follow("docs/guides/access-logs.md");
}

#[test]
fn the_guide_to_a_catalog_runs() {
    follow("docs/guides/catalog.md");
}

mod servers {
    use crate::servers::kafka::BROKER;

    #[test]
    #[ignore = "needs scripts/kafka.sh and scripts/opensearch.sh"]
    fn the_guide_from_kafka_to_opensearch_runs() {
        let _broker = BROKER.read().unwrap_or_else(std::sync::PoisonError::into_inner);
        super::follow("docs/guides/kafka-to-opensearch.md");
    }
}
