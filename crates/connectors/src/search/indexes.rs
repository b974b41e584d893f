//! The indexes behind an alias. A generation is `ALIAS-NUMBER` and its days, `ALIAS-NUMBER-DAY`, with one template.

use std::collections::HashMap;
use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};

use super::SearchOptions;
use super::client::Client;
use super::documents::{Nesting, mapping, vector_mapping};
use crate::rows::failed;
use crate::target::{Table, TargetResult};

const SHARD_BYTES: u64 = 20_000_000_000;
/// A generous guess at how much larger an index is than the dataset's compressed columns.
const GROWTH: u64 = 5;
/// Above that of the templates that the engines come with.
const PRIORITY: u32 = 500;

pub struct Indexes {
    pub client: Arc<Client>,
    pub alias: String,
}

fn names(object: &Value) -> impl Iterator<Item = &String> {
    object.as_object().into_iter().flat_map(|members| members.keys())
}

fn shard_count(table: &Table, by_day: bool) -> u64 {
    (table.bytes.saturating_mul(GROWTH) / if by_day { table.days } else { 1 }).div_ceil(SHARD_BYTES).max(1)
}

impl Indexes {
    fn is_generation(&self, name: &str) -> bool {
        let number = name.strip_prefix(&self.alias).and_then(|rest| rest.strip_prefix('-'));
        number.is_some_and(|number| number.len() >= 16 && number.bytes().all(|digit| digit.is_ascii_digit()))
    }

    /// The generation that the alias names. It fails if the name is another's, whose documents a sync would remove.
    pub fn live(&self, dataset: &str) -> TargetResult<Option<String>> {
        let alias = &self.alias;
        let found = self.client.find(Method::GET, &format!("/{alias}/_mapping?filter_path=*.mappings._meta"))?;
        let is_ours =
            |name: &&String| self.is_generation(name) && found[*name]["mappings"]["_meta"]["shardmill"] == dataset;
        match names(&found).find(is_ours) {
            None if !found.is_null() => Err(failed(format!(
                "the index {alias} exists, and was not made by a sync of {dataset}; delete it, or choose another name"
            ))),
            generation => Ok(generation.cloned()),
        }
    }

    /// Writes the template, and creates the generation or adds the fields that it lacks.
    pub fn prepare(&self, generation: &str, plan: &Plan, is_live: bool) -> TargetResult<()> {
        let Plan { table, options, .. } = plan;
        let existing = self.client.find(Method::GET, &format!("/{generation}/_mapping"))?;
        let mut template = match &options.template {
            Some(path) => {
                let unreadable = |cause: String| failed(format!("cannot read {}: {cause}", path.display()));
                let text = std::fs::read_to_string(path).map_err(|cause| unreadable(cause.to_string()))?;
                let own = serde_json::from_str(text.trim_start_matches('\u{feff}'));
                let own: Value = own.map_err(|cause| unreadable(cause.to_string()))?;
                let own = own.get("template").unwrap_or(&own);
                let part = |name| own.get(name).filter(|part| part.is_object()).cloned();
                if part("settings").or(part("mappings")).is_none() {
                    return Err(unreadable("it has neither settings nor mappings".into()));
                }
                json!({ "settings": part("settings").unwrap_or(json!({})), "mappings": part("mappings").unwrap_or(json!({})) })
            }
            None => self.template(plan, &existing[generation]["mappings"]["properties"])?,
        };
        let nodes = self.client.call(Method::GET, "/_cluster/health", &Value::Null)?["number_of_data_nodes"].as_u64();
        let counts = [
            ("number_of_shards", options.shards, shard_count(table, options.by_day)),
            ("number_of_replicas", options.replicas, u64::from(nodes > Some(1))),
        ];
        for (name, given, usual) in counts {
            let (settings, dotted) = (&mut template["settings"], format!("index.{name}"));
            let take = |from: Option<&mut Value>, name: &str| from?.as_object_mut()?.remove(name);
            let own =
                [take(Some(settings), name), take(Some(settings), &dotted), take(settings.get_mut("index"), name)];
            settings[&dotted] = given.map(Value::from).or(own.into_iter().flatten().next()).unwrap_or(usual.into());
        }
        let meta = &mut template["mappings"]["_meta"];
        if !meta.is_object() {
            *meta = json!({});
        }
        meta["shardmill"] = table.name.as_str().into();
        if is_live {
            template["aliases"] = json!({ &self.alias: {} });
        }
        let patterns = [generation.to_owned(), format!("{generation}-*")];
        let body = json!({ "index_patterns": patterns, "priority": PRIORITY, "template": template });
        self.client.call(Method::PUT, &format!("/_index_template/{generation}"), &body)?;
        match existing.is_null() {
            true => self.client.call(Method::PUT, &format!("/{generation}"), &Value::Null),
            false => self.client.call(Method::PUT, &format!("/{generation}*/_mapping"), &template["mappings"]),
        }
        .map(drop)
    }

    fn template(&self, plan: &Plan, existing: &Value) -> TargetResult<Value> {
        let Plan { table, nesting, options, vectors } = plan;
        let mut wanted: Vec<_> = table.columns.iter().map(mapping).collect();
        let mut settings = json!({ "index.mapping.total_fields.limit": 3 * shardmill_schema::MAX_COLUMNS });
        if !vectors.is_empty() {
            let about = self.client.call(Method::GET, "/", &Value::Null)?;
            let is_opensearch = about["version"]["distribution"] == "opensearch";
            let plugins = self.client.call(Method::GET, "/_cat/plugins?format=json", &Value::Null)?;
            let has_knn = plugins.as_array().into_iter().flatten().any(|each| each["component"] == "opensearch-knn");
            if is_opensearch && !has_knn && !options.vector.is_empty() {
                return Err(failed("the cluster lacks the k-NN plugin; install it, or leave out --vector"));
            }
            for (column, wanted) in table.columns.iter().zip(&mut wanted).filter(|_| has_knn || !is_opensearch) {
                vectors.get(&column.name).inspect(|&&dimension| *wanted = vector_mapping(is_opensearch, dimension));
            }
            if has_knn {
                settings["index.knn"] = true.into();
            }
        }
        let properties = nesting.properties(&table.columns, &wanted, existing)?;
        Ok(json!({ "settings": settings, "mappings": { "dynamic": false, "properties": properties } }))
    }

    fn of(&self, generation: &str) -> TargetResult<Vec<String>> {
        Ok(names(&self.client.find(Method::GET, &format!("/{generation}*/_alias"))?).cloned().collect())
    }

    pub fn refresh(&self, generation: &str) -> TargetResult<()> {
        self.client.call(Method::POST, &format!("/{generation}*/_refresh"), &Value::Null).map(drop)
    }

    pub fn count(&self, generation: &str) -> TargetResult<u64> {
        self.refresh(generation)?;
        let counted = self.client.call(Method::GET, &format!("/{generation}*/_count"), &Value::Null)?;
        Ok(counted["count"].as_u64().unwrap_or(0))
    }

    /// Moves the alias in one step.
    pub fn swap(&self, old: Option<&str>, new: &str) -> TargetResult<()> {
        let action =
            |name: &str, generation| json!({ name: { "index": format!("{generation}*"), "alias": self.alias } });
        let actions = Vec::from_iter(old.map(|old| action("remove", old)).into_iter().chain([action("add", new)]));
        self.client.call(Method::POST, "/_aliases", &json!({ "actions": actions })).map(drop)
    }

    /// Removes the dataset's other generations: a replaced one, and those of rebuilds that failed.
    pub fn remove_all_but(&self, kept: Option<&str>, dataset: &str) -> TargetResult<()> {
        let found = self.client.find(Method::GET, &format!("/_index_template/{}-*", self.alias))?;
        for template in found["index_templates"].as_array().into_iter().flatten() {
            let name = template["name"].as_str().unwrap_or_default();
            let is_ours = template["index_template"]["template"]["mappings"]["_meta"]["shardmill"] == dataset;
            if is_ours && self.is_generation(name) && Some(name) != kept {
                for index in self.of(name)? {
                    self.client.find(Method::DELETE, &format!("/{index}"))?;
                }
                self.client.find(Method::DELETE, &format!("/_index_template/{name}"))?;
            }
        }
        Ok(())
    }
}

/// What a template is made from.
pub struct Plan<'a> {
    pub table: &'a Table,
    pub nesting: &'a Nesting,
    pub options: &'a SearchOptions,
    /// The dimension of each column that holds vectors.
    pub vectors: &'a HashMap<String, usize>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_shard_is_planned_above_20_gb() {
        let table =
            |bytes| Table { name: "t".into(), columns: vec![], key: vec![], time: None, rows: 0, bytes, days: 10 };
        let counts = [(0, false), (4_000_000_001, false), (100_000_000_000, false), (100_000_000_000, true)];
        assert_eq!(counts.map(|(bytes, by_day)| shard_count(&table(bytes), by_day)), [1, 2, 25, 3]);
    }
}
