//! Rewrites of the relations of a statement.

mod decorrelate;
mod domain;
mod filters;
mod inline;
mod inner_joins;
mod predicates;

use shardmill_expr::Result;

pub use self::inner_joins::split_join_key;

use crate::graph::{DefinitionId, QueryGraph, sort_definitions};
use crate::limits;
use crate::relation::{Branch, Relation, Source};

/// Returns the definitions that `root` still needs, each after those that it reads.
pub fn optimize(graph: &mut QueryGraph, root: &mut Branch) -> Result<Vec<DefinitionId>> {
    check_size(root, graph, &[])?;
    root.relation = decorrelate::decorrelate(graph, std::mem::take(&mut root.relation))?;
    for DefinitionId(index) in sort_definitions(root, &graph.definitions) {
        let relation = std::mem::take(&mut graph.definitions[index].relation);
        graph.definitions[index].relation = decorrelate::decorrelate(graph, relation)?;
    }
    inline::inline_definitions(graph, root)?;
    let needed = sort_definitions(root, &graph.definitions);
    check_size(root, graph, &needed)?;
    root.relation = filters::push_filters(std::mem::take(&mut root.relation), Vec::new());
    for DefinitionId(index) in &needed {
        let relation = &mut graph.definitions[*index].relation;
        *relation = filters::push_filters(std::mem::take(relation), Vec::new());
    }
    Ok(needed)
}

fn check_size(root: &Branch, graph: &QueryGraph, needed: &[DefinitionId]) -> Result<()> {
    let relations =
        || std::iter::once(root).chain(needed.iter().map(|id| &graph.definitions[id.0])).map(|branch| &branch.relation);
    let operators = || relations().flat_map(Relation::descendants);
    limits::PLAN_OPERATORS.check(operators().count())?;
    limits::JOINS.check(operators().filter(|operator| matches!(operator, Relation::Join { .. })).count())?;
    let mut copy_counts = vec![0; graph.definitions.len()];
    for DefinitionId(index) in needed {
        copy_counts[*index] = count_copies(&graph.definitions[*index].relation, &copy_counts)?;
    }
    count_copies(&root.relation, &copy_counts)?;
    limits::PLAN_DEPTH.check(relations().map(Relation::measure_depth).max().unwrap_or(0))
}

/// How many times one row of a table can be in the result through UNION ALL. Shared relations can double that at each
/// level, in a plan that stays small.
fn count_copies(relation: &Relation, definition_copy_counts: &[usize]) -> Result<usize> {
    let inputs = relation.inputs().into_iter().map(|input| count_copies(input, definition_copy_counts));
    let input_counts = inputs.collect::<Result<Vec<_>>>()?;
    let count = match relation {
        Relation::Scan { source: Source::Shared(id), .. } => definition_copy_counts[id.0],
        Relation::Union { .. } => input_counts.iter().sum(),
        Relation::Aggregate { .. } | Relation::Slice { limit: Some(_), .. } => 1,
        _ => input_counts.into_iter().max().unwrap_or(1),
    };
    limits::UNION_BRANCHES.check(count).map(|()| count)
}
