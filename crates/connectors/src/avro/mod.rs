//! Messages that begin with the id of a schema in a registry, turned into JSON.

mod json;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use shardmill_schema::ColumnType;

const SCHEMA_NOT_FOUND: u32 = 40403;
const MOST_REFERENCES: usize = 1_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The fault is this message's alone.
    #[error("{0}")]
    Message(String),
    #[error("cannot reach the schema registry: {0}")]
    Unreachable(String),
    #[error("the schema registry {0}; check --schema-registry")]
    Registry(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
}

struct Avro {
    schema: &'static Schema,
    names: ResolvedSchema<'static>,
    reader: GenericDatumReader<'static>,
}

impl Avro {
    fn new(own: &str, needed: &[String]) -> apache_avro::AvroResult<Self> {
        let (own, mut all) = Schema::parse_str_with_list(own, needed)?;
        all.push(own);
        // A reader borrows its schemas. A topic has few, and they are used until the process ends.
        let all: &'static [Schema] = all.leak();
        let (schema, resolve) = (&all[all.len() - 1], || ResolvedSchema::new_with_schemata(all.iter().collect()));
        let reader = GenericDatumReader::builder(schema).resolved_writer_schemata(resolve()?).build()?;
        Ok(Self { schema, names: resolve()?, reader })
    }
}

enum Writer {
    Avro(Box<Avro>),
    Json,
    Unusable(String),
}

pub struct Registry {
    url: String,
    agent: ureq::Agent,
    writers: HashMap<u32, Writer>,
    /// The types that JSON cannot show, of the fields that have had a value, by their dotted names.
    pub types: BTreeMap<String, ColumnType>,
}

impl Registry {
    /// A user and password in the URL are its login.
    pub fn new(url: &str) -> Self {
        let config = ureq::config::Config::builder().timeout_global(Some(Duration::from_secs(10)));
        let agent = config.http_status_as_error(false).build().new_agent();
        Self { url: url.trim_end_matches('/').to_owned(), agent, writers: HashMap::new(), types: BTreeMap::new() }
    }

    pub fn is_framed(message: &[u8]) -> bool {
        matches!(message, [0, _, _, _, _, ..])
    }

    /// Replaces `json` with a framed message's value.
    pub fn decode(&mut self, message: &[u8], json: &mut Vec<u8>) -> Result<(), Error> {
        let [0, a, b, c, d, ref body @ ..] = *message else {
            return Err(Error::Message("it does not begin with a schema's id".into()));
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        if !self.writers.contains_key(&id) {
            self.writers.insert(id, self.fetch(id)?);
        }
        json.clear();
        let Avro { schema, names, reader } = match &self.writers[&id] {
            Writer::Avro(avro) => &**avro,
            Writer::Json => {
                json.extend_from_slice(body);
                return Ok(());
            }
            Writer::Unusable(why) => return Err(Error::Message(format!("its schema, {id}, {why}"))),
        };
        let misfit = |problem: String| Error::Message(format!("it does not fit its Avro schema, {id}: {problem}"));
        let mut rest = body;
        let value = reader.read_value(&mut rest).map_err(|error| misfit(error.to_string()))?;
        if !rest.is_empty() {
            return Err(misfit(format!("{} bytes are left over", rest.len())));
        }
        let mut writer = json::Writer { json, names, path: String::new(), types: &mut self.types };
        writer.value(&value, schema).map_err(misfit)
    }

    fn fetch(&self, id: u32) -> Result<Writer, Error> {
        let Some(own) = self.get(&format!("schemas/ids/{id}"))? else {
            return Ok(Writer::Unusable("is not in the registry".into()));
        };
        match own.schema_type.as_deref() {
            None | Some("AVRO") => {}
            Some("JSON") => return Ok(Writer::Json),
            Some(other) => return Ok(Writer::Unusable(format!("is {other}, but only Avro and JSON are read"))),
        }
        let mut texts = Vec::new();
        self.gather(own, &mut Vec::new(), &mut texts)?;
        let own = texts.pop().unwrap_or_default();
        Ok(match Avro::new(&own, &texts) {
            Ok(avro) => Writer::Avro(avro.into()),
            Err(error) => Writer::Unusable(format!("is not valid: {error}")),
        })
    }

    /// Adds a schema to `texts`, after those that it needs.
    fn gather(&self, schema: Registered, met: &mut Vec<Reference>, texts: &mut Vec<String>) -> Result<(), Error> {
        for reference in schema.references {
            if !met.contains(&reference) && met.len() < MOST_REFERENCES {
                met.push(reference.clone());
                let subject = utf8_percent_encode(&reference.subject, NON_ALPHANUMERIC);
                let found = self.get(&format!("subjects/{subject}/versions/{}", reference.version))?;
                found.map_or(Ok(()), |needed| self.gather(needed, met, texts))?;
            }
        }
        texts.push(schema.schema);
        Ok(())
    }

    fn get(&self, path: &str) -> Result<Option<Registered>, Error> {
        let failed = |error| match error {
            // These quote the URL, with its password.
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => Error::Registry("has no valid http(s) URL".into()),
            other => Error::Unreachable(other.to_string()),
        };
        let mut response = self.agent.get(format!("{}/{path}", self.url)).call().map_err(failed)?;
        let (status, body) = (response.status(), response.body_mut().read_to_vec().map_err(failed)?);
        let answer: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        match status.as_u16() {
            404 if answer["error_code"] == SCHEMA_NOT_FOUND => Ok(None),
            408 | 429 | 500.. => Err(Error::Unreachable(format!("it answers {status}"))),
            _ => match serde_json::from_value(answer) {
                Ok(schema) if status.is_success() => Ok(Some(schema)),
                _ => Err(Error::Registry(format!("answers {status} and no schema for /{path}"))),
            },
        }
    }
}
