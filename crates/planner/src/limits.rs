//! The limits on a statement. They bound the time and memory of planning, on every interface.

use shardmill_expr::{Error, Result};

#[derive(Clone, Copy)]
pub struct Limit {
    pub maximum: usize,
    unit: &'static str,
    advice: &'static str,
}

const SPLIT: &str = "split it, or load an intermediate result as a dataset";

pub const TOKENS: Limit =
    Limit { maximum: 1_000_000, unit: "tokens", advice: "load a long list of values as a dataset, and join it" };
pub const NESTING: Limit = Limit { maximum: 200, unit: "levels of nesting", advice: SPLIT };
/// AND and OR do not count, since they are bound in a loop.
pub const CHAINED_OPERATORS: Limit = Limit { maximum: 10_000, unit: "chained operators", advice: SPLIT };
pub const GROUPING_SETS: Limit =
    Limit { maximum: 512, unit: "grouping sets", advice: "list the sets that you need with GROUPING SETS" };
pub const JOINS: Limit = Limit { maximum: 200, unit: "joins and correlated subqueries", advice: SPLIT };
pub const PLAN_DEPTH: Limit = Limit { maximum: 500, unit: "levels of operators in its plan", advice: SPLIT };
pub const PLAN_OPERATORS: Limit = Limit { maximum: 5_000, unit: "operators in its plan", advice: SPLIT };
pub const UNION_BRANCHES: Limit =
    Limit { maximum: 5_000, unit: "branches of UNION ALL, counting each use of a WITH table", advice: SPLIT };
pub const PLAN_EXPRESSIONS: Limit = Limit { maximum: 2_000_000, unit: "expression nodes in its plan", advice: SPLIT };
/// As many as the Postgres protocol can carry.
pub const PARAMETERS: Limit = Limit { maximum: 65_535, unit: "parameters", advice: "pass a list as one array" };

impl Limit {
    /// Every loop of the planner checks some limit, so this is also where a cancelled statement stops.
    pub fn check(self, count: usize) -> Result<()> {
        shardmill_expr::check_cancellation()?;
        if count <= self.maximum { Ok(()) } else { Err(self.to_error()) }
    }

    pub fn to_error(self) -> Error {
        Error::Limit(format!("the statement exceeds the limit of {} {}; {}", self.maximum, self.unit, self.advice))
    }
}

/// Runs `work` on a stack that is large enough for any tree made of `token_count` tokens. Only used pages are touched.
pub fn run_with_stack<T>(token_count: usize, work: impl FnOnce() -> T) -> T {
    const BASE_BYTES: usize = 1 << 20;
    const BYTES_PER_TOKEN: usize = 16 << 10;
    const MAX_BYTES: usize = 512 << 20;
    let bytes = BASE_BYTES + token_count.saturating_mul(BYTES_PER_TOKEN).min(MAX_BYTES);
    stacker::maybe_grow(bytes, bytes, work)
}
