//! A dashboard as it is saved and as a JSON file has it. It holds SQL and never results.

use serde::{Deserialize, Serialize};

use crate::Error;

const MOST_PANELS: usize = 60;
const MOST_TITLE_CHARACTERS: usize = 200;
const GRID_COLUMNS: u8 = 12;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dashboard {
    title: String,
    /// The time range that it opens with.
    #[serde(default = "all_time")]
    range: String,
    panels: Vec<Panel>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Panel {
    title: String,
    sql: String,
    #[serde(default)]
    chart: Chart,
    #[serde(default = "half_width")]
    width: u8,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Chart {
    #[default]
    Table,
    Bar,
    Line,
    Area,
    Ranking,
    Number,
}

fn all_time() -> String {
    "all".to_owned()
}

fn half_width() -> u8 {
    GRID_COLUMNS / 2
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(otherwise())) }
}

fn check_title(title: &str, of: &str) -> Result<(), Error> {
    let fits = !title.trim().is_empty() && title.chars().count() <= MOST_TITLE_CHARACTERS;
    require(fits, || format!("give {of} a title of 1 to {MOST_TITLE_CHARACTERS} characters"))
}

impl Dashboard {
    pub fn check(&self) -> Result<(), Error> {
        check_title(&self.title, "the dashboard")?;
        require(self.panels.len() <= MOST_PANELS, || format!("a dashboard holds {MOST_PANELS} charts; split it"))?;
        for (number, panel) in (1..).zip(&self.panels) {
            check_title(&panel.title, &format!("chart {number}"))?;
            require(!panel.sql.trim().is_empty(), || format!("chart {number} has no SQL"))?;
            require((1..=GRID_COLUMNS).contains(&panel.width), || {
                format!("give chart {number} a width of 1 to {GRID_COLUMNS}")
            })?;
        }
        Ok(())
    }
}
