//! Lookup tables of DataFusion's functions.

use std::collections::HashMap;
use std::sync::Arc;

/// Indexes each function under its name and its aliases, which `get_names` returns.
pub(crate) fn index_by_name<T>(
    functions: impl IntoIterator<Item = Arc<T>>,
    get_names: impl Fn(&T) -> (&str, &[String]),
) -> HashMap<String, Arc<T>> {
    let mut index = HashMap::new();
    for function in functions {
        let (name, aliases) = get_names(&function);
        let names = aliases.iter().cloned().chain([name.to_owned()]);
        index.extend(names.map(|name| (name, function.clone())));
    }
    index
}
