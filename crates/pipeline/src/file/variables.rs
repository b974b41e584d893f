//! `${NAME}` stands for a variable of the environment, and `$${NAME}` for that very text.

use std::sync::LazyLock;

use regex::Regex;

static REFERENCE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_]*)\}").expect("the expression is valid"));

/// Shorter values, such as `.` or `eu`, are no secrets, and hiding them would garble every message.
const SHORTEST_SECRET: usize = 4;

/// The variables that a file has used, so that their values can be kept out of messages.
#[derive(Clone, Default)]
pub struct Variables(Vec<(String, String)>);

impl Variables {
    /// Fails with the name of a variable that is not set. An empty one counts as that: `${DIR}/` must not mean `/`.
    pub(super) fn expand(&mut self, text: &str) -> Result<String, String> {
        substitute(text, |name| {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty())?;
            self.0.extend((value.len() >= SHORTEST_SECRET).then(|| (name.to_owned(), value.clone())));
            self.0.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
            Some(value)
        })
    }

    /// `text` with each value put back as `${NAME}`.
    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, (name, value)| text.replace(value, &format!("${{{name}}}")))
    }
}

/// Fails with the name of the first variable in `text`.
pub(super) fn forbid(text: &str) -> Result<String, String> {
    substitute(text, |_| None)
}

fn substitute(text: &str, mut value_of: impl FnMut(&str) -> Option<String>) -> Result<String, String> {
    if !text.contains("${") {
        return Ok(text.to_owned());
    }
    let mut missing = None;
    let expanded = REFERENCE.replace_all(text, |found: &regex::Captures| match &found[1] {
        "" => value_of(&found[2]).unwrap_or_else(|| missing.get_or_insert(found[2].to_owned()).clone()),
        _ => found[0][1..].to_owned(),
    });
    missing.map_or(Ok(expanded.into_owned()), Err)
}
