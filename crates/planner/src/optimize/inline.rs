//! Replaces the scans of shared relations by the relations themselves, where sharing gains nothing.

use shardmill_expr::{Result, Scalar};

use crate::graph::{DefinitionId, QueryGraph, collect_references, sort_definitions};
use crate::relation::{Branch, Relation, Replacements, Source, substitute_columns};

const MAX_REPEATED_OPERATORS: usize = 6;

pub fn inline_definitions(graph: &mut QueryGraph, root: &mut Branch) -> Result<()> {
    let needed = sort_definitions(root, &graph.definitions);
    let mut reference_counts = vec![0; graph.definitions.len()];
    for branch in needed.iter().map(|id| &graph.definitions[id.0]).chain([&*root]) {
        collect_references(branch).into_iter().for_each(|id| reference_counts[id.0] += 1);
    }
    for DefinitionId(index) in needed {
        let mut branch = std::mem::take(&mut graph.definitions[index]);
        inline_scans(graph, &mut branch, &reference_counts)?;
        graph.definitions[index] = branch;
    }
    inline_scans(graph, root, &reference_counts)
}

/// Whether reading it again gives the same rows, and costs less than keeping them. Each reader can then use the index.
fn is_repeatable(branch: &Branch) -> bool {
    let is_light = |operator: &Relation| {
        matches!(
            operator,
            Relation::Scan { .. } | Relation::Values { .. } | Relation::Filter { .. } | Relation::Map { .. }
        ) && !operator.scalars().into_iter().any(Scalar::is_volatile)
    };
    branch.relation.descendants().nth(MAX_REPEATED_OPERATORS).is_none()
        && branch.relation.descendants().all(is_light)
        && !branch.outputs.iter().any(Scalar::is_volatile)
}

fn inline_scans(graph: &mut QueryGraph, branch: &mut Branch, reference_counts: &[usize]) -> Result<()> {
    let (mut inlined, mut replacements) = (Vec::new(), Replacements::new());
    for scan in collect_shared_scans(&mut branch.relation) {
        let Relation::Scan { source: Source::Shared(DefinitionId(index)), columns } = scan else { continue };
        let definition = match reference_counts[*index] {
            1 => std::mem::take(&mut graph.definitions[*index]),
            _ if is_repeatable(&graph.definitions[*index]) => graph.copy_branch(&graph.definitions[*index].clone())?,
            _ => {
                inlined.push(None);
                continue;
            }
        };
        let mut computed = Vec::new();
        for (position, column) in columns {
            match &definition.outputs[*position] {
                output if output.as_column().is_some() => _ = replacements.insert(column.id, output.clone()),
                output => computed.push((column.clone(), output.clone())),
            }
        }
        inlined.push(Some(definition.relation.map(computed)));
    }
    if !replacements.is_empty() {
        // Before the definitions are put in, so that a long chain of them is not traversed at each link.
        branch.relation.substitute(&replacements);
        branch.outputs.iter_mut().for_each(|output| *output = substitute_columns(output, &replacements));
    }
    for (scan, relation) in collect_shared_scans(&mut branch.relation).into_iter().zip(inlined) {
        relation.into_iter().for_each(|relation| *scan = relation);
    }
    Ok(())
}

fn collect_shared_scans(relation: &mut Relation) -> Vec<&mut Relation> {
    let (mut scans, mut pending) = (Vec::new(), vec![relation]);
    while let Some(relation) = pending.pop() {
        match relation {
            Relation::Scan { source: Source::Shared(_), .. } => scans.push(relation),
            _ => pending.extend(relation.inputs_mut()),
        }
    }
    scans
}
