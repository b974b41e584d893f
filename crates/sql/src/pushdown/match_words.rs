//! `match(text, 'words')`: whether the text has all these words, in any order and letter case.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray};
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use shardmill_shard::for_each_token;

pub const NAME: &str = "match";

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct MatchWords(Signature);

impl Default for MatchWords {
    fn default() -> Self {
        Self(Signature::exact(vec![DataType::Utf8View; 2], Volatility::Immutable))
    }
}

pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    for_each_token(text, |word| words.push(word.to_owned()));
    words
}

impl ScalarUDFImpl for MatchWords {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&arguments.args)?;
        let (mut asked, mut wanted, mut seen) = ("", Vec::new(), Vec::new());
        let matches = arrays[0].as_string_view().iter().zip(arrays[1].as_string_view()).map(|(text, query)| {
            let (text, query) = (text?, query?);
            if query != asked {
                (asked, wanted) = (query, words(query));
            }
            seen.clear();
            seen.resize(wanted.len(), false);
            for_each_token(text, |word| {
                seen.iter_mut().zip(&wanted).for_each(|(seen, wanted)| *seen |= wanted == word)
            });
            Some(!seen.is_empty() && !seen.contains(&false))
        });
        Ok(ColumnarValue::Array(Arc::new(matches.collect::<BooleanArray>())))
    }
}
