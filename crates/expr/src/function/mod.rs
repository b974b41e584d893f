//! Scalar functions. Each module has a table of those that it binds; all other names go to DataFusion.

mod conditional;
mod datetime;
mod delegated;
mod extract;
mod format;
mod json;
mod like;
mod list;
mod math;
mod pattern;
mod regex;
mod regex_syntax;
mod rounding;
mod series;
mod size_check;
mod text;
mod truncate;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::HigherOrderUDF;

pub(crate) use self::delegated::coerce_to_signature;
pub(crate) use self::extract::EXTRACT_YEAR;
pub use self::format::quote_identifier;
pub(crate) use self::json::{
    JsonOutput, convert_to_json, convert_union_to_json, follow_json_path, get_json_member, unquote_json,
};
pub(crate) use self::like::match_like;
pub(crate) use self::list::{concatenate_lists, test_containment};
pub(crate) use self::regex::match_regex;
pub(crate) use self::text::concatenate_texts;
use crate::{Context, Error, Result, Scalar, SqlType, unsupported};

/// The names of a function, separated by spaces, and the code that binds a call of it.
type Definition = (&'static str, fn(&Call) -> Result<Scalar>);

static DEFINITIONS: LazyLock<HashMap<&str, Definition>> = LazyLock::new(|| {
    let tables = [
        conditional::FUNCTIONS,
        datetime::FUNCTIONS,
        extract::FUNCTIONS,
        format::FUNCTIONS,
        json::FUNCTIONS,
        like::FUNCTIONS,
        list::FUNCTIONS,
        math::FUNCTIONS,
        regex::FUNCTIONS,
        rounding::FUNCTIONS,
        series::FUNCTIONS,
        text::FUNCTIONS,
        pattern::FUNCTIONS,
        truncate::FUNCTIONS,
    ];
    let definitions = tables.into_iter().flatten();
    definitions.flat_map(|definition| definition.0.split(' ').map(|name| (name, *definition))).collect()
});

/// A call that is being bound.
pub(crate) struct Call<'a> {
    pub context: &'a Context,
    /// For a function of DataFusion it is the main name, even if the call uses an alias.
    pub name: &'a str,
    /// They are normalized.
    pub arguments: Vec<Scalar>,
}

impl<'a> Call<'a> {
    pub fn new(context: &'a Context, name: &'a str, arguments: Vec<Scalar>) -> Self {
        Self { context, name, arguments: arguments.into_iter().map(|argument| context.normalize(argument)).collect() }
    }

    fn describe(&self) -> String {
        let types: Vec<_> = self.arguments.iter().map(|argument| argument.sql_type().to_string()).collect();
        format!("{}({})", self.name, types.join(", "))
    }

    /// The error for arguments that fit no form of the function.
    pub fn report_mismatch(&self) -> Error {
        Error::Invalid(format!(
            "there is no function {}; check its arguments, or convert one with cast(... as TYPE)",
            self.describe()
        ))
    }

    /// The error for a name that no function has.
    pub fn report_unknown_name(&self) -> Error {
        let extra_names = self.context.get_extra_functions().iter().map(|function| function.name());
        let built_in_names =
            DEFINITIONS.keys().copied().chain(delegated::list_names()).chain(crate::aggregate::list_names());
        let candidates = built_in_names.map(|name| -> &str { name }).chain(extra_names);
        let hint = match candidates.map(|name| (strsim::damerau_levenshtein(self.name, name), name)).min() {
            Some((distance, name)) if distance <= self.name.len().div_ceil(3).min(3) => format!("did you mean {name}?"),
            _ => "docs/sql-functions.md lists the functions".to_owned(),
        };
        Error::Invalid(format!("there is no function {}; {hint}", self.describe()))
    }

    /// The arguments, of which there must be `N`.
    pub fn get_arguments<const N: usize>(&self) -> Result<[Scalar; N]> {
        self.arguments.clone().try_into().map_err(|_| self.report_mismatch())
    }

    pub fn coerce_argument(&self, argument: &Scalar, target: &SqlType) -> Result<Scalar> {
        match Context::can_coerce(argument, target) {
            true => self.context.convert(argument.clone(), target),
            false => Err(self.report_mismatch()),
        }
    }

    /// Converts the arguments to `types`. The last ones may be omitted, and then take the last of `defaults`.
    pub fn coerce_arguments(&self, types: &[SqlType], defaults: &[Scalar]) -> Result<Vec<Scalar>> {
        let omitted_count = types.len().checked_sub(self.arguments.len()).filter(|count| *count <= defaults.len());
        let defaults = &defaults[defaults.len() - omitted_count.ok_or_else(|| self.report_mismatch())?..];
        self.arguments
            .iter()
            .chain(defaults)
            .zip(types)
            .map(|(argument, target)| self.coerce_argument(argument, target))
            .collect()
    }

    /// The text of an argument that must be a literal. `role` names it for an error.
    pub fn get_constant_text<'b>(&self, argument: &'b Scalar, role: &str) -> Result<&'b str> {
        match argument.as_text() {
            Some(text) => Ok(text),
            None => unsupported!("{} with a {role} that is not a constant string", self.name),
        }
    }

    pub fn with_arguments(&self, arguments: impl Into<Vec<Scalar>>) -> Self {
        Self { arguments: arguments.into(), ..*self }
    }
}

impl Context {
    /// A scalar function, by its name in lower case. Special syntax arrives as these calls:
    ///
    /// | Syntax | Call |
    /// | --- | --- |
    /// | `extract(field from x)` | `extract('field', x)` |
    /// | `x at time zone z` | `timezone(z, x)` |
    /// | `substring`, `position`, `overlay`, `trim` | `substring(x, from[, for])`, `strpos`, `overlay`, `btrim`, `ltrim`, `rtrim` |
    /// | `x like p escape e` | the operator `~~` on `like_escape(p, e)` |
    /// | `x similar to p [escape e]` | the operator `~` on `similar_to_escape(p[, e])` |
    /// | `[a, b]`, `x[i]`, `x[i:j]`, `x[i:j:k]` | `make_array`, `subscript(x, i)`, `subscript(x, i, j)`, `array_slice` |
    /// | `(x).f`, `{f: a}`, `(a, b)`, `map {k: v}` | `subscript(x, 'f')`, `named_struct`, `struct`, `make_map(k, v)` |
    /// | `current_date` and the like | a call without arguments |
    pub fn call_function(&self, name: &str, arguments: Vec<Scalar>) -> Result<Scalar> {
        if let Some(function) = self.find_extra_function(name) {
            // A stable function reads the session, so like the clock it holds only for this statement.
            if function.signature().volatility == datafusion::logical_expr::Volatility::Stable {
                self.read_clock();
            }
            return Call::new(self, name, arguments).delegate_to(function);
        }
        // These describe an argument as it is.
        if let ("arrow_typeof" | "pg_typeof", [value]) = (name, &arguments[..]) {
            return Ok(Scalar::text(&match name {
                "arrow_typeof" => value.arrow_type().to_string(),
                _ => value.sql_type().to_string().replace("double", "double precision"),
            }));
        }
        let name = if DEFINITIONS.contains_key(name) {
            name
        } else {
            delegated::find_function(name).map_or(name, |function| function.name())
        };
        let call = Call::new(self, name, arguments);
        match DEFINITIONS.get(name) {
            Some((_, bind)) => bind(&call),
            None => call.delegate(),
        }
    }

    fn find_extra_function(&self, name: &str) -> Option<&Arc<datafusion::logical_expr::ScalarUDF>> {
        self.get_extra_functions()
            .iter()
            .find(|function| function.name() == name || function.aliases().iter().any(|alias| alias == name))
    }

    /// The names of a function's parameters in order, if it can be called with `name => value`.
    pub fn get_parameter_names(&self, function_name: &str) -> Option<Vec<String>> {
        match function_name {
            "make_interval" => Some(datetime::INTERVAL_PARAMETERS.iter().map(|(name, _)| (*name).to_owned()).collect()),
            name => self
                .find_extra_function(name)
                .or_else(|| delegated::find_function(name))?
                .signature()
                .parameter_names
                .clone(),
        }
    }

    /// A function that takes a lambda, such as `array_transform`.
    pub fn find_higher_order_function(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        delegated::HIGHER_ORDER_FUNCTIONS.get(name).cloned()
    }
}
