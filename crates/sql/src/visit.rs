//! Walks a tree, changing it in place.

use pando_types::Result;

use crate::{
    ColumnMatcher, ColumnTransformer, Expr, ExprKind, FrameBound, GroupBy, Join, JoinConstraint, OrderBy, Query,
    Select, TableFunction, TableName, TableRef, TableSource, Window, With,
};

/// Each method is called for a node before its children, and by default goes on to them. An implementation does that
/// itself with the node's `walk`, or leaves the subtree out.
pub trait VisitMut: Sized {
    fn expr(&mut self, expr: &mut Expr) -> Result<()> {
        expr.walk(self)
    }

    fn query(&mut self, query: &mut Query) -> Result<()> {
        query.walk(self)
    }

    fn select(&mut self, select: &mut Select) -> Result<()> {
        select.walk(self)
    }

    fn table(&mut self, table: &mut TableRef) -> Result<()> {
        table.walk(self)
    }
}

fn each<'a>(visitor: &mut impl VisitMut, exprs: impl IntoIterator<Item = &'a mut Expr>) -> Result<()> {
    exprs.into_iter().try_for_each(|expr| visitor.expr(expr))
}

impl Expr {
    pub fn walk(&mut self, visitor: &mut impl VisitMut) -> Result<()> {
        match &mut self.kind {
            ExprKind::Literal(_) | ExprKind::Identifier(_) | ExprKind::Parameter { .. } => Ok(()),
            ExprKind::Function(function) => {
                each(visitor, function.parameters.iter_mut().chain(&mut function.arguments))?;
                function.over.iter_mut().try_for_each(|window| window.walk(visitor))
            }
            ExprKind::Lambda { body, .. } => visitor.expr(body),
            ExprKind::Subquery(query) => visitor.query(query),
            ExprKind::Columns(columns) => {
                if let ColumnMatcher::List(listed) = &mut columns.matcher {
                    each(visitor, listed)?;
                }
                columns.transformers.iter_mut().try_for_each(|transformer| match transformer {
                    ColumnTransformer::Replace { replacements, .. } => each(visitor, replacements),
                    ColumnTransformer::Apply(function) => visitor.expr(function),
                    ColumnTransformer::Except { .. } | ColumnTransformer::ExceptPattern(_) => Ok(()),
                })
            }
        }
    }
}

impl Window {
    fn walk(&mut self, visitor: &mut impl VisitMut) -> Result<()> {
        each(visitor, &mut self.partition_by)?;
        self.order_by.iter_mut().try_for_each(|key| key.walk(visitor))?;
        self.frame.iter_mut().flat_map(|frame| [&mut frame.start, &mut frame.end]).try_for_each(|bound| match bound {
            FrameBound::Preceding(offset) | FrameBound::Following(offset) => each(visitor, offset),
            FrameBound::CurrentRow => Ok(()),
        })
    }
}

impl OrderBy {
    fn walk(&mut self, visitor: &mut impl VisitMut) -> Result<()> {
        visitor.expr(&mut self.expr)?;
        each(visitor, self.fill.iter_mut().flat_map(|fill| [&mut fill.from, &mut fill.to, &mut fill.step]).flatten())
    }
}

impl Query {
    /// Puts a table in the place of each `input(…)`, and returns those calls.
    pub fn replace_inputs(&mut self, stand_in: &TableName) -> Vec<TableFunction> {
        struct Replacer<'a>(&'a TableName, Vec<TableFunction>);
        impl VisitMut for Replacer<'_> {
            fn table(&mut self, table: &mut TableRef) -> Result<()> {
                if let TableSource::Function(call) = &table.source
                    && call.name.eq_ignore_ascii_case("input")
                {
                    self.1.push(call.clone());
                    table.source = TableSource::Table(self.0.clone());
                }
                table.walk(self)
            }
        }
        let mut replacer = Replacer(stand_in, Vec::new());
        replacer.query(self).expect("replacing cannot fail");
        replacer.1
    }

    pub fn walk(&mut self, visitor: &mut impl VisitMut) -> Result<()> {
        match self {
            Self::Select(select) => visitor.select(select),
            Self::Set { operands, .. } => operands.iter_mut().try_for_each(|operand| visitor.query(operand)),
        }
    }
}

impl Select {
    pub fn walk(&mut self, visitor: &mut impl VisitMut) -> Result<()> {
        for with in &mut self.with {
            match with {
                With::Expr(expr) => visitor.expr(expr)?,
                With::Query { query, .. } => visitor.query(query)?,
            }
        }
        if let Some(from) = &mut self.from {
            visitor.table(&mut from.table)?;
            from.joins.iter_mut().try_for_each(|join| join.walk(visitor))?;
        }
        each(visitor, self.projection.iter_mut().chain(&mut self.prewhere).chain(&mut self.filter))?;
        match &mut self.group_by {
            Some(GroupBy::Keys(keys) | GroupBy::Rollup(keys) | GroupBy::Cube(keys)) => each(visitor, keys)?,
            Some(GroupBy::Sets(sets)) => each(visitor, sets.iter_mut().flatten())?,
            Some(GroupBy::All) | None => {}
        }
        each(visitor, self.having.iter_mut().chain(&mut self.qualify))?;
        self.windows.iter_mut().try_for_each(|(_, window)| window.walk(visitor))?;
        self.order_by.iter_mut().try_for_each(|key| key.walk(visitor))?;
        each(visitor, self.interpolate.iter_mut().flatten().flat_map(|(_, value)| value))?;
        if let Some(by) = &mut self.limit_by {
            each(visitor, by.keys.iter_mut().chain([&mut by.limit]).chain(&mut by.offset))?;
        }
        each(visitor, self.limit.iter_mut().chain(&mut self.offset))
    }
}

impl Join {
    fn walk(&mut self, visitor: &mut impl VisitMut) -> Result<()> {
        let join = match self {
            Self::Array { arrays, .. } => return each(visitor, arrays),
            Self::Table(join) => join,
        };
        visitor.table(&mut join.table)?;
        match &mut join.constraint {
            JoinConstraint::None => Ok(()),
            JoinConstraint::On(condition) => visitor.expr(condition),
            JoinConstraint::Using(columns) => each(visitor, columns),
        }
    }
}

impl TableRef {
    pub fn walk(&mut self, visitor: &mut impl VisitMut) -> Result<()> {
        match &mut self.source {
            TableSource::Table(_) => Ok(()),
            TableSource::Function(function) => each(visitor, &mut function.arguments),
            TableSource::Subquery(query) => visitor.query(query),
        }
    }
}
