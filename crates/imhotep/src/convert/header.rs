//! Which fields a header asks for.

use std::collections::HashSet;

use super::{Fault, FieldType};
use crate::is_field_name;

#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    Words,
    Pipes,
    WordPairs,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// The whole cell, and its type if the header settles that.
    Value(Option<FieldType>),
    Tokens(Split),
    Time,
    RangeStart,
    AllBit,
}

pub struct Planned {
    pub name: String,
    pub column: u32,
    pub content: Content,
}

#[derive(Default)]
pub struct Plan {
    pub fields: Vec<Planned>,
    pub renamed: Vec<(String, String)>,
}

struct Header<'a> {
    declared: Option<FieldType>,
    name: &'a str,
    suffix: &'static str,
}

fn parse(text: &str, column: usize) -> Result<Header<'_>, Fault> {
    let (declared, rest) = match text.split_once(' ') {
        Some(("int", rest)) => (Some(FieldType::Int), rest),
        Some(("string", rest)) => (Some(FieldType::String), rest),
        _ => (None, text),
    };
    let suffix = ["**", "*|", "*", "+"].into_iter().find(|suffix| rest.ends_with(suffix)).unwrap_or("");
    let name = &rest[..rest.len() - suffix.len()];
    match (declared, suffix) {
        _ if !is_field_name(name) => Err(Fault::Name { column: column + 1, header: super::shown(text.as_bytes()) }),
        (Some(FieldType::Int), "+") => Err(Fault::IntegerTokens(text.to_owned())),
        _ => Ok(Header { declared, name, suffix }),
    }
}

pub fn plan(cells: &[impl AsRef<str>]) -> Result<Plan, Fault> {
    let headers: Vec<_> = cells.iter().zip(0..).map(|(cell, at)| parse(cell.as_ref(), at)).collect::<Result<_, _>>()?;
    let time = headers.iter().rposition(|header| matches!(header.name, "time" | "unixtime")).map(|at| at as u32);
    let field = |name: &str, ending, column, content| Planned { name: format!("{name}{ending}"), column, content };
    let mut fields = vec![
        field("unixtime", "", time.unwrap_or(0), time.map_or(Content::RangeStart, |_| Content::Time)),
        field("allbit", "", 0, Content::AllBit),
    ];
    let mut derived = Vec::new();
    for (&Header { declared, name, suffix }, column) in headers.iter().zip(0..) {
        match suffix {
            "+" => fields.push(field(name, "", column, Content::Tokens(Split::Words))),
            _ if time == Some(column) => {}
            "" => fields.push(field(name, "", column, Content::Value(declared))),
            _ => fields.push(field(name, "", column, Content::Value(declared.or(Some(FieldType::String))))),
        }
        let splits: &[_] = match suffix {
            "*" => &[("tok", Split::Words)],
            "**" => &[("tok", Split::Words), ("bigram", Split::WordPairs)],
            "*|" => &[("tok", Split::Pipes)],
            _ => &[],
        };
        derived.extend(splits.iter().map(|&(ending, split)| field(name, ending, column, Content::Tokens(split))));
    }
    fields.extend(derived);
    Ok(with_distinct_names(fields))
}

/// The first to ask for a name keeps it, and the others get `_2`, `_3` and so on.
fn with_distinct_names(mut fields: Vec<Planned>) -> Plan {
    let mut taken: HashSet<_> = fields.iter().map(|field| field.name.clone()).collect();
    let (mut given, mut renamed) = (HashSet::new(), Vec::new());
    for field in fields.iter_mut().filter(|field| !given.insert(field.name.clone())) {
        let mut names = (2..).map(|number| format!("{}_{number}", field.name));
        let free = names.find(|name| taken.insert(name.clone())).expect("there are numbers enough");
        renamed.push((std::mem::replace(&mut field.name, free.clone()), free));
    }
    Plan { fields, renamed }
}
