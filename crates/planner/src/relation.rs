//! The relational operators between binding and lowering.
//!
//! Each column is defined by one operator and has an id that is unique in the statement, so no operator needs to hide
//! or rename columns. Those that nothing uses are dropped when the tree is lowered.

use std::collections::{BTreeSet, HashMap};

use datafusion::logical_expr::WindowFrame;
use shardmill_expr::{AggregateCall, Column, ColumnId, Operation, Scalar, SortKey};

use crate::TableDefinition;
use crate::graph::DefinitionId;

pub type ColumnSet = BTreeSet<ColumnId>;

#[derive(Clone)]
pub enum Relation {
    /// Each column with its index in the source.
    Scan {
        source: Source,
        columns: Vec<(usize, Column)>,
    },
    /// The scalars have no columns.
    Values {
        columns: Vec<Column>,
        rows: Vec<Vec<Scalar>>,
    },
    Filter {
        input: Box<Self>,
        conditions: Vec<Scalar>,
    },
    /// Adds columns to those of its input.
    Map {
        input: Box<Self>,
        computed: Vec<(Column, Scalar)>,
    },
    /// Until it is decorrelated, `right` may refer to the columns of `left`.
    Join {
        kind: JoinKind,
        left: Box<Self>,
        right: Box<Self>,
        conditions: Vec<Scalar>,
    },
    /// Without keys it has exactly one row.
    Aggregate {
        input: Box<Self>,
        keys: Vec<(Column, Scalar)>,
        calls: Vec<(Column, AggregateCall)>,
    },
    /// Adds columns to those of its input.
    Window {
        input: Box<Self>,
        spec: WindowSpec,
        calls: Vec<(Column, AggregateCall, WindowFrame)>,
    },
    /// ORDER BY, OFFSET and LIMIT.
    Slice {
        input: Box<Self>,
        order_by: Vec<SortKey>,
        offset: usize,
        limit: Option<usize>,
    },
    /// UNION ALL.
    Union {
        columns: Vec<Column>,
        branches: Vec<Branch>,
    },
    /// Repeats each row for the elements of its lists, which are zipped. `keeps_empty` pads an empty list with a NULL.
    Unnest {
        input: Box<Self>,
        lists: Vec<(Column, Scalar)>,
        keeps_empty: bool,
    },
    /// The first branch once, then the second on the rows of the last round until there are none.
    Recursive {
        id: RecursionId,
        is_distinct: bool,
        columns: Vec<Column>,
        branches: Vec<Branch>,
    },
}

#[derive(Clone)]
pub enum Source {
    Table(TableDefinition),
    /// A relation that is evaluated once for all its readers.
    Shared(DefinitionId),
    /// The rows of the last round of a [`Relation::Recursive`].
    WorkTable(RecursionId),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct RecursionId(pub u32);

#[derive(Clone, PartialEq)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
    /// Each left row once, with a column that says whether it has a match.
    Mark(Column),
}

/// The values are keys.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct WindowSpec {
    pub partition_by: Vec<Scalar>,
    pub order_by: Vec<SortKey>,
}

/// A relation, and what to take from each of its rows.
#[derive(Clone, Default)]
pub struct Branch {
    pub relation: Relation,
    pub outputs: Vec<Scalar>,
}

/// No rows and no columns.
impl Default for Relation {
    fn default() -> Self {
        Self::Values { columns: Vec::new(), rows: Vec::new() }
    }
}

impl Relation {
    /// One row and no columns.
    pub fn unit() -> Self {
        Self::Values { columns: Vec::new(), rows: vec![Vec::new()] }
    }

    pub fn is_unit(&self) -> bool {
        matches!(self, Self::Values { columns, rows } if columns.is_empty() && rows.len() == 1)
    }

    pub fn filter(self, conditions: impl IntoIterator<Item = Scalar>) -> Self {
        match split_conditions(conditions) {
            conditions if conditions.is_empty() => self,
            conditions => Self::Filter { input: Box::new(self), conditions },
        }
    }

    pub fn map(self, computed: Vec<(Column, Scalar)>) -> Self {
        if computed.is_empty() { self } else { Self::Map { input: Box::new(self), computed } }
    }

    pub fn join(self, kind: JoinKind, right: Self, conditions: impl IntoIterator<Item = Scalar>) -> Self {
        match kind {
            JoinKind::Inner if self.is_unit() => right.filter(conditions),
            JoinKind::Inner if right.is_unit() => self.filter(conditions),
            _ => {
                let conditions = split_conditions(conditions);
                Self::Join { kind, left: Box::new(self), right: Box::new(right), conditions }
            }
        }
    }

    pub fn aggregate(self, keys: Vec<(Column, Scalar)>, calls: Vec<(Column, AggregateCall)>) -> Self {
        Self::Aggregate { input: Box::new(self), keys, calls }
    }

    pub fn slice(self, order_by: Vec<SortKey>, offset: usize, limit: Option<usize>) -> Self {
        Self::Slice { input: Box::new(self), order_by, offset, limit }
    }

    pub fn inputs(&self) -> Vec<&Self> {
        match self {
            Self::Scan { .. } | Self::Values { .. } => Vec::new(),
            Self::Filter { input, .. }
            | Self::Map { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::Slice { input, .. }
            | Self::Unnest { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::Union { branches, .. } | Self::Recursive { branches, .. } => {
                branches.iter().map(|branch| &branch.relation).collect()
            }
        }
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Scan { .. } | Self::Values { .. } => Vec::new(),
            Self::Filter { input, .. }
            | Self::Map { input, .. }
            | Self::Aggregate { input, .. }
            | Self::Window { input, .. }
            | Self::Slice { input, .. }
            | Self::Unnest { input, .. } => vec![input],
            Self::Join { left, right, .. } => vec![left, right],
            Self::Union { branches, .. } | Self::Recursive { branches, .. } => {
                branches.iter_mut().map(|branch| &mut branch.relation).collect()
            }
        }
    }

    /// The scalars of this operator alone.
    pub fn scalars(&self) -> Vec<&Scalar> {
        match self {
            Self::Scan { .. } => Vec::new(),
            Self::Values { rows, .. } => rows.iter().flatten().collect(),
            Self::Filter { conditions, .. } | Self::Join { conditions, .. } => conditions.iter().collect(),
            Self::Map { computed: pairs, .. } | Self::Unnest { lists: pairs, .. } => {
                pairs.iter().map(|(_, value)| value).collect()
            }
            Self::Aggregate { keys, calls, .. } => {
                keys.iter().map(|(_, key)| key).chain(calls.iter().flat_map(|(_, call)| call.inputs())).collect()
            }
            Self::Window { spec, calls, .. } => {
                let keys = spec.partition_by.iter().chain(spec.order_by.iter().map(|key| &key.value));
                keys.chain(calls.iter().flat_map(|(_, call, _)| call.inputs())).collect()
            }
            Self::Slice { order_by, .. } => order_by.iter().map(|key| &key.value).collect(),
            Self::Union { branches, .. } | Self::Recursive { branches, .. } => {
                branches.iter().flat_map(|branch| &branch.outputs).collect()
            }
        }
    }

    pub fn scalars_mut(&mut self) -> Vec<&mut Scalar> {
        match self {
            Self::Scan { .. } => Vec::new(),
            Self::Values { rows, .. } => rows.iter_mut().flatten().collect(),
            Self::Filter { conditions, .. } | Self::Join { conditions, .. } => conditions.iter_mut().collect(),
            Self::Map { computed: pairs, .. } | Self::Unnest { lists: pairs, .. } => {
                pairs.iter_mut().map(|(_, value)| value).collect()
            }
            Self::Aggregate { keys, calls, .. } => {
                let keys = keys.iter_mut().map(|(_, key)| key);
                keys.chain(calls.iter_mut().flat_map(|(_, call)| call.inputs_mut())).collect()
            }
            Self::Window { spec, calls, .. } => {
                let keys = spec.partition_by.iter_mut().chain(spec.order_by.iter_mut().map(|key| &mut key.value));
                keys.chain(calls.iter_mut().flat_map(|(_, call, _)| call.inputs_mut())).collect()
            }
            Self::Slice { order_by, .. } => order_by.iter_mut().map(|key| &mut key.value).collect(),
            Self::Union { branches, .. } | Self::Recursive { branches, .. } => {
                branches.iter_mut().flat_map(|branch| &mut branch.outputs).collect()
            }
        }
    }

    /// The columns that this operator itself defines.
    pub fn defined_columns(&self) -> Vec<&Column> {
        match self {
            Self::Scan { columns, .. } => columns.iter().map(|(_, column)| column).collect(),
            Self::Values { columns, .. } | Self::Union { columns, .. } | Self::Recursive { columns, .. } => {
                columns.iter().collect()
            }
            Self::Join { kind: JoinKind::Mark(mark), .. } => vec![mark],
            Self::Filter { .. } | Self::Slice { .. } | Self::Join { .. } => Vec::new(),
            Self::Map { computed: pairs, .. } | Self::Unnest { lists: pairs, .. } => {
                pairs.iter().map(|(column, _)| column).collect()
            }
            Self::Aggregate { keys, calls, .. } => {
                keys.iter().map(|(column, _)| column).chain(calls.iter().map(|(column, _)| column)).collect()
            }
            Self::Window { calls, .. } => calls.iter().map(|(column, ..)| column).collect(),
        }
    }

    pub fn defined_columns_mut(&mut self) -> Vec<&mut Column> {
        match self {
            Self::Scan { columns, .. } => columns.iter_mut().map(|(_, column)| column).collect(),
            Self::Values { columns, .. } | Self::Union { columns, .. } | Self::Recursive { columns, .. } => {
                columns.iter_mut().collect()
            }
            Self::Join { kind: JoinKind::Mark(mark), .. } => vec![mark],
            Self::Filter { .. } | Self::Slice { .. } | Self::Join { .. } => Vec::new(),
            Self::Map { computed: pairs, .. } | Self::Unnest { lists: pairs, .. } => {
                pairs.iter_mut().map(|(column, _)| column).collect()
            }
            Self::Aggregate { keys, calls, .. } => {
                let keys = keys.iter_mut().map(|(column, _)| column);
                keys.chain(calls.iter_mut().map(|(column, _)| column)).collect()
            }
            Self::Window { calls, .. } => calls.iter_mut().map(|(column, ..)| column).collect(),
        }
    }

    /// This operator and all below it, parents first.
    pub fn descendants(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|relation| pending.extend(relation.inputs())))
    }

    pub fn measure_depth(&self) -> usize {
        let levels = std::iter::successors(Some(vec![self]), |level| {
            Some(level.iter().flat_map(|relation| relation.inputs()).collect::<Vec<_>>())
                .filter(|next| !next.is_empty())
        });
        levels.count()
    }

    pub fn visit_mut(&mut self, visit: &mut dyn FnMut(&mut Self)) {
        visit(self);
        self.inputs_mut().into_iter().for_each(|input| input.visit_mut(visit));
    }

    pub fn collect_output_columns(&self) -> Vec<&Column> {
        let (mut columns, mut pending) = (Vec::new(), vec![self]);
        while let Some(relation) = pending.pop() {
            columns.extend(relation.defined_columns());
            match relation {
                Self::Aggregate { .. } | Self::Union { .. } | Self::Recursive { .. } => {}
                Self::Join { kind: JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_), left, .. } => {
                    pending.push(left)
                }
                _ => pending.extend(relation.inputs()),
            }
        }
        columns
    }

    pub fn collect_output_ids(&self) -> ColumnSet {
        self.collect_output_columns().into_iter().map(|column| column.id).collect()
    }

    /// The columns that it uses and does not define: its references to enclosing queries.
    pub fn collect_free_ids(&self) -> ColumnSet {
        let mut ids = collect_column_ids(self.descendants().flat_map(Self::scalars));
        self.descendants().flat_map(Self::defined_columns).for_each(|column| _ = ids.remove(&column.id));
        ids
    }

    pub fn refers_to(&self, ids: &ColumnSet) -> bool {
        self.descendants().flat_map(Self::scalars).any(|scalar| uses_any(scalar, ids))
    }

    /// Whether it reads the work table of an enclosing recursive query.
    pub fn reads_work_table(&self) -> bool {
        let mut enclosed = Vec::new();
        self.descendants().any(|relation| {
            if let Self::Recursive { id, .. } = relation {
                enclosed.push(*id);
            }
            matches!(relation, Self::Scan { source: Source::WorkTable(id), .. } if !enclosed.contains(id))
        })
    }

    pub fn has_exactly_one_row(&self) -> bool {
        match self {
            Self::Values { rows, .. } => rows.len() == 1,
            Self::Aggregate { keys, .. } => keys.is_empty(),
            Self::Map { input, .. } | Self::Window { input, .. } => input.has_exactly_one_row(),
            Self::Join { kind: JoinKind::Mark(_), left, .. } => left.has_exactly_one_row(),
            Self::Join { kind: JoinKind::Left, left, right, .. } => {
                left.has_exactly_one_row() && right.has_at_most_one_row()
            }
            _ => false,
        }
    }

    pub fn has_at_most_one_row(&self) -> bool {
        match self {
            Self::Slice { limit: Some(0 | 1), .. } => true,
            Self::Filter { input, .. } | Self::Map { input, .. } | Self::Slice { input, .. } => {
                input.has_at_most_one_row()
            }
            _ => self.has_exactly_one_row(),
        }
    }

    /// Replaces columns in the scalars of this operator and all below it.
    pub fn substitute(&mut self, replacements: &Replacements) {
        self.visit_mut(&mut |relation| relation.substitute_locally(replacements));
    }

    pub fn substitute_locally(&mut self, replacements: &Replacements) {
        self.scalars_mut().into_iter().for_each(|scalar| *scalar = substitute_columns(scalar, replacements));
    }
}

pub type Replacements = HashMap<ColumnId, Scalar>;

pub fn substitute_columns(scalar: &Scalar, replacements: &Replacements) -> Scalar {
    scalar.substitute(&mut |part| match part.as_column() {
        Some(column) => Some(replacements.get(&column.id)?.with_class(part.sql_type().class)),
        None => part.is_constant().then(|| part.clone()),
    })
}

pub fn collect_column_ids<'a>(scalars: impl IntoIterator<Item = &'a Scalar>) -> ColumnSet {
    let mut ids = ColumnSet::new();
    for scalar in scalars {
        scalar.visit_leaves(&mut |leaf| ids.extend(leaf.as_column().map(|column| column.id)));
    }
    ids
}

pub fn uses_any(scalar: &Scalar, ids: &ColumnSet) -> bool {
    let mut is_used = false;
    scalar.visit_leaves(&mut |leaf| is_used |= leaf.as_column().is_some_and(|column| ids.contains(&column.id)));
    is_used
}

pub fn uses_only(scalar: &Scalar, ids: &ColumnSet) -> bool {
    let mut is_covered = true;
    scalar.visit_leaves(&mut |leaf| is_covered &= leaf.as_column().is_none_or(|column| ids.contains(&column.id)));
    is_covered
}

/// The conjuncts of the conditions, without duplicates and without those that are the literal TRUE.
pub fn split_conditions(conditions: impl IntoIterator<Item = Scalar>) -> Vec<Scalar> {
    let conjunction = Scalar::and_all(conditions);
    conjunction.split(&Operation::And).iter().filter(|part| part.as_boolean() != Some(Some(true))).cloned().collect()
}
