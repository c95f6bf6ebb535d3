//! The names that one `SELECT` can see, and what its expressions have asked for so far.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use itertools::Itertools;
use pando_sql::{self as ast, ExprKind, With};
use pando_types::{Result, Value, fail};

use crate::plan::{Expr, Frame, Id, Slot};

#[derive(Default)]
pub(super) struct Scope {
    /// A bare name means the first column that has it.
    pub columns: Vec<ScopeColumn>,
    pub aliases: HashMap<String, Rc<ast::Expr>>,
    /// Aliases from enclosing queries, which this one may define again.
    inherited: BTreeSet<String>,
    pub bound_aliases: HashMap<String, Expr>,
    /// The aliases being expanded. Inside its own definition, an alias's name means the column.
    pub expanding: Vec<String>,
    /// Whether aliases refer to each other in a circle, so that what each means depends on which was named first.
    pub is_tangled: bool,
    pub tables: usize,
    /// Lambda parameters, innermost last.
    pub parameters: Vec<(String, Expr)>,
    /// The columns that stand for arrays' members inside those lambdas.
    pub members: Vec<Id>,
    /// Aliases that `ARRAY JOIN` names, and that now mean a member of their array.
    pub unnested: HashMap<String, Expr>,
    pub named_windows: Vec<(String, ast::Window)>,
    /// Whether the first table is Distributed, which makes a local table in `IN` or `JOIN` mean each shard's own.
    pub runs_on_shards: bool,
    pub shard_count: usize,
    /// Calls that need an operator of their own, each after those that it reads. A column stands for each meanwhile.
    pub pending: Vec<(Slot, Pending)>,
}

#[derive(Clone)]
pub(super) struct ScopeColumn {
    /// The ways to name its table: `[alias]`, `[table]`, `[database, table]`.
    pub qualifiers: Rc<[Vec<String>]>,
    pub name: String,
    pub definition: Definition,
    pub shown: Shown,
}

#[derive(Clone)]
pub(super) enum Definition {
    Bound(Expr),
    /// An `ALIAS` column: its SQL and type.
    Computed(String, pando_types::DataType),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shown {
    /// By `*` and by `table.*`.
    Always,
    /// Only by `table.*`: one side's own copy of a `USING` column.
    Qualified,
    Never,
}

#[derive(Clone, PartialEq)]
pub(super) enum Pending {
    Aggregate(CallOf),
    Window {
        call: CallOf,
        partition_by: Vec<Expr>,
        order_by: Vec<OrderExpr>,
        frame: Frame,
    },
    /// `arrayJoin`.
    Unnest(Expr),
    /// `grouping`.
    Grouping(Vec<Expr>),
}

#[derive(Clone, PartialEq)]
pub(super) struct CallOf {
    pub function: String,
    pub parameters: Vec<Value>,
    pub arguments: Vec<Expr>,
}

#[derive(Clone, PartialEq)]
pub(super) struct OrderExpr {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Pending {
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Self::Aggregate(CallOf { arguments, .. }) | Self::Grouping(arguments) => arguments.iter_mut().collect(),
            Self::Window { call, partition_by, order_by, .. } => call
                .arguments
                .iter_mut()
                .chain(partition_by)
                .chain(order_by.iter_mut().map(|key| &mut key.expr))
                .collect(),
            Self::Unnest(array) => vec![array],
        }
    }

    pub fn columns(&self) -> BTreeSet<Id> {
        self.clone().exprs_mut().into_iter().flat_map(|expr| expr.columns()).collect()
    }
}

impl ScopeColumn {
    pub fn new(qualifiers: &Rc<[Vec<String>]>, name: &str, expr: Expr, shown: Shown) -> Self {
        Self { qualifiers: qualifiers.clone(), name: name.to_owned(), definition: Definition::Bound(expr), shown }
    }

    pub fn is_of(&self, qualifier: &[String]) -> bool {
        qualifier.is_empty() || self.qualifiers.iter().any(|own| own == qualifier)
    }
}

impl Scope {
    pub fn of(columns: Vec<ScopeColumn>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn inherit_aliases(&mut self, with: &[With]) {
        for definition in with {
            if let With::Expr(expr @ ast::Expr { alias: Some(alias), .. }) = definition {
                self.aliases.insert(alias.clone(), Rc::new(expr.clone()));
                self.inherited.insert(alias.clone());
            }
        }
    }

    /// An alias is visible in every clause of its `SELECT`, wherever it is defined.
    pub fn collect_aliases<'a>(&mut self, exprs: impl IntoIterator<Item = &'a ast::Expr>) -> Result<()> {
        for expr in exprs {
            if let Some(alias) = &expr.alias {
                let earlier = self.aliases.insert(alias.clone(), Rc::new(expr.clone()));
                if !self.inherited.remove(alias) && earlier.is_some_and(|earlier| *earlier != *expr) {
                    fail!(
                        MULTIPLE_EXPRESSIONS_FOR_ALIAS,
                        "The alias {alias} names two different expressions ({})",
                        expr.position
                    );
                }
            }
            match &expr.kind {
                ExprKind::Function(function) => {
                    self.collect_aliases(function.parameters.iter().chain(&function.arguments))?
                }
                ExprKind::Lambda { body, .. } => self.collect_aliases([&**body])?,
                _ => {}
            }
        }
        Ok(())
    }

    /// What `* REPLACE` defines acts as an alias outside the select list. Returns the names that this adds.
    pub fn alias_replacements(&mut self, projection: &[ast::Expr]) -> Vec<String> {
        let mut added = Vec::new();
        for expr in projection {
            let ExprKind::Columns(columns) = &expr.kind else { continue };
            for transformer in &columns.transformers {
                let ast::ColumnTransformer::Replace { replacements, .. } = transformer else { continue };
                for replacement in replacements {
                    let Some(name) = replacement.alias.clone().filter(|name| !self.aliases.contains_key(name)) else {
                        continue;
                    };
                    self.aliases.insert(name.clone(), Rc::new(replacement.clone()));
                    added.push(name);
                }
            }
        }
        added
    }

    pub fn forget_bound_aliases(&mut self) {
        self.bound_aliases.clear();
    }

    /// The column that a dotted name starts with, and the parts that are left over.
    pub fn find<'a>(&self, parts: &'a [String]) -> Option<(usize, &'a [String])> {
        let splits =
            (0..parts.len().min(3)).flat_map(|start| (start + 1..=parts.len()).rev().map(move |end| (start, end)));
        let mut splits: Vec<_> = splits.collect();
        splits.sort_by_key(|&(_, end)| std::cmp::Reverse(end));
        splits.into_iter().find_map(|(start, end)| {
            let name = parts[start..end].join(".");
            Some((
                self.columns.iter().position(|column| column.name == name && column.is_of(&parts[..start]))?,
                &parts[end..],
            ))
        })
    }

    /// The columns of the `Nested` that a name, perhaps with its table's, stands for, and their own names within it.
    pub fn nested_in(&self, parts: &[String]) -> Vec<(usize, String)> {
        let with_qualifier = |length: usize| {
            let (prefix, columns) = (parts[length..].join(".") + ".", self.columns.iter().enumerate());
            let member = |(index, column): (usize, &ScopeColumn)| {
                Some((index, column.name.strip_prefix(&prefix).filter(|_| column.is_of(&parts[..length]))?.to_owned()))
            };
            columns.filter_map(member).unique_by(|(_, name)| name.clone()).collect::<Vec<_>>()
        };
        (0..parts.len()).map(with_qualifier).find(|members| !members.is_empty()).unwrap_or_default()
    }

    /// What a result calls a column: its bare name, unless that would mean another column.
    pub fn result_name(&self, index: usize) -> String {
        let column = &self.columns[index];
        let is_rival = |other: &&ScopeColumn| {
            other.name == column.name
                && !(other.qualifiers.is_empty() && other.shown == Shown::Always && self.has_using(&column.name))
        };
        let first = self.columns.iter().find(is_rival).unwrap_or(column);
        let same = match (&first.definition, &column.definition) {
            (Definition::Bound(a), Definition::Bound(b)) => a == b,
            _ => true,
        };
        let is_shared =
            self.tables > 2 && self.columns.iter().filter(is_rival).count() > 1 && !self.has_using(&column.name);
        let is_hidden = self.aliases.contains_key(&column.name) && !self.expanding.contains(&column.name);
        match column.qualifiers.first().filter(|_| !same || is_shared || is_hidden) {
            Some(qualifier) => format!("{}.{}", qualifier.join("."), column.name),
            None => column.name.clone(),
        }
    }

    fn has_using(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name == name && column.shown == Shown::Qualified)
    }

    /// Whether `expr` reads a pending call that passes `test`, directly or through another.
    pub fn reads(&self, expr: &Expr, test: impl Fn(&Pending) -> bool) -> bool {
        let needed = self.needed_by(expr.columns());
        self.pending.iter().any(|(slot, pending)| needed.contains(&slot.id) && test(pending))
    }

    pub fn reads_aggregate_or_window(&self, expr: &Expr) -> bool {
        self.reads(expr, |pending| !matches!(pending, Pending::Unnest(_)))
    }

    /// `columns`, and all that the pending calls among them read.
    pub fn needed_by(&self, mut columns: BTreeSet<Id>) -> BTreeSet<Id> {
        for (slot, pending) in self.pending.iter().rev() {
            if columns.contains(&slot.id) {
                columns.extend(pending.columns());
            }
        }
        columns
    }
}
