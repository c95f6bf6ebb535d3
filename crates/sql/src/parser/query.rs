//! `SELECT` and its set operations.

use pando_types::Result;

use super::Parser;
use crate::lexer::TokenKind;
use crate::{Expr, ExprKind, Fill, GroupBy, LimitBy, Literal, OrderBy, Quantifier, Query, Select, SetOperator, With};

/// What a subquery counts for against the depth limit: its rules and nodes are several times an expression's.
const QUERY_LEVELS: usize = 4;

/// From the loosest to the tightest.
const SET_OPERATORS: [&[(&str, SetOperator)]; 2] =
    [&[("UNION", SetOperator::Union), ("EXCEPT", SetOperator::Except)], &[("INTERSECT", SetOperator::Intersect)]];

impl Parser<'_> {
    pub(super) fn at_query(&self) -> bool {
        self.at_any(&["SELECT", "WITH", "FROM", "( SELECT", "( WITH", "( ("])
    }

    pub(super) fn query(&mut self) -> Result<Query> {
        self.nested(QUERY_LEVELS, |p| {
            let first = p.set_operand()?;
            p.set_operations(first)
        })
    }

    /// Any set operations that follow the query `first`.
    pub(super) fn set_operations(&mut self, first: Query) -> Result<Query> {
        self.set_level(first, &SET_OPERATORS)
    }

    fn set_level(&mut self, first: Query, levels: &[&[(&str, SetOperator)]]) -> Result<Query> {
        let [operators, tighter @ ..] = levels else { return Ok(first) };
        let mut left = self.set_level(first, tighter)?;
        let mut previous = None;
        while let Some(operator) = self.choose(operators) {
            let quantifier = self.choose(&[("ALL", Quantifier::All), ("DISTINCT", Quantifier::Distinct)]);
            let right = self.nested(1, |p| {
                let first = p.set_operand()?;
                p.set_level(first, tighter)
            })?;
            match &mut left {
                Query::Set { operands, .. } if previous == Some((operator, quantifier)) => operands.push(right),
                _ => {
                    left = Query::Set { operator, quantifier, operands: vec![left, right] };
                    self.sink()?;
                }
            }
            previous = Some((operator, quantifier));
        }
        Ok(left)
    }

    fn set_operand(&mut self) -> Result<Query> {
        if self.at("(") { self.parenthesized(Self::query) } else { self.select().map(Query::Select) }
    }

    pub(super) fn select(&mut self) -> Result<Box<Select>> {
        let mut select = Box::new(Select { position: self.position(), ..Select::default() });
        self.refuse("", &["WITH RECURSIVE"])?;
        select.with = self.after("WITH", |p| p.list(Self::with))?.unwrap_or_default();
        select.from = self.after("FROM", Self::tables)?;
        self.expect("SELECT")?;
        self.projection(&mut select)?;
        if select.from.is_none() {
            select.from = self.after("FROM", Self::tables)?;
        }
        select.prewhere = self.after("PREWHERE", Self::named_expr)?;
        select.filter = self.after("WHERE", Self::named_expr)?;
        select.group_by = self.after("GROUP BY", Self::group_by)?;
        select.with_totals = self.eat("WITH TOTALS");
        select.having = self.after("HAVING", Self::named_expr)?;
        let window = |p: &mut Self| Ok((p.name()?, p.behind("AS", Self::window)?));
        select.windows = self.after("WINDOW", |p| p.list(window))?.unwrap_or_default();
        select.qualify = self.after("QUALIFY", Self::named_expr)?;
        select.order_by = self.after("ORDER BY", |p| p.list(Self::order_by))?.unwrap_or_default();
        select.interpolate = self.after("INTERPOLATE", Self::interpolate)?;
        self.limits(&mut select)?;
        select.settings = self.settings_clause()?;
        Ok(select)
    }

    fn with(&mut self) -> Result<With> {
        let opens = self.is(2, "(") || self.is(2, "MATERIALIZED") && self.is(3, "(");
        if !self.at_name() || !self.is(1, "AS") || !opens {
            return self.named_expr().map(With::Expr);
        }
        let name = self.name()?;
        // As in ClickHouse, the word means nothing without `enable_materialized_cte`.
        self.eat_any(&["AS MATERIALIZED", "AS"]);
        Ok(With::Query { name, query: self.parenthesized(Self::query)? })
    }

    fn projection(&mut self, select: &mut Select) -> Result<()> {
        if let Some(keys) = self.after("DISTINCT ON", |p| p.parenthesized(|p| p.list(Self::named_expr)))? {
            select.limit_by = Some(LimitBy { limit: Literal::UInt(1).into(), offset: None, keys });
        } else if !self.is(1, ",") && !self.is(1, "FROM") {
            select.distinct = self.choose(&[("DISTINCT", true), ("ALL", false)]).unwrap_or(false);
        }
        if self.peek(1).kind == TokenKind::Number && self.eat("TOP") {
            select.limit = Some(self.number()?.into());
            select.with_ties = self.eat("WITH TIES");
        }
        loop {
            select.projection.push(self.projected_expr()?);
            if !self.eat(",") || self.at("FROM") || self.peek(0).kind == TokenKind::End {
                return Ok(());
            }
        }
    }

    fn group_by(&mut self) -> Result<GroupBy> {
        let keys = |p: &mut Self| p.list_until(")", Self::named_expr);
        if let Some(keys) = self.after("ROLLUP (", keys)? {
            return Ok(GroupBy::Rollup(keys));
        }
        if let Some(keys) = self.after("CUBE (", keys)? {
            return Ok(GroupBy::Cube(keys));
        }
        if let Some(sets) = self.after("GROUPING SETS (", keys)? {
            return Ok(GroupBy::Sets(sets.iter().map(|set| set.tuple_members().to_vec()).collect()));
        }
        if !self.is(1, ",") && self.eat("ALL") {
            self.refuse("GROUP BY ALL ", &["WITH ROLLUP", "WITH CUBE"])?;
            return Ok(GroupBy::All);
        }
        let keys = self.list(Self::named_expr)?;
        Ok(match self.choose(&[("WITH ROLLUP", true), ("WITH CUBE", false)]) {
            Some(true) => GroupBy::Rollup(keys),
            Some(false) => GroupBy::Cube(keys),
            None => GroupBy::Keys(keys),
        })
    }

    pub(super) fn order_by(&mut self) -> Result<OrderBy> {
        let all = self.at("ALL");
        let mut expr = self.named_expr()?;
        if let ExprKind::Identifier(parts) = &mut expr.kind
            && all
        {
            parts[0].make_ascii_uppercase();
        }
        let directions = [("DESC", true), ("DESCENDING", true), ("ASC", false), ("ASCENDING", false)];
        Ok(OrderBy {
            expr,
            descending: self.choose(&directions).unwrap_or(false),
            nulls_first: self.choose(&[("NULLS FIRST", true), ("NULLS LAST", false)]),
            collation: self.after("COLLATE", Self::string)?,
            fill: self.after("WITH FILL", Self::fill)?,
        })
    }

    fn fill(&mut self) -> Result<Box<Fill>> {
        let fill = Fill {
            from: self.after("FROM", Self::named_expr)?,
            to: self.after("TO", Self::named_expr)?,
            step: self.after("STEP", Self::named_expr)?,
        };
        self.refuse("WITH FILL ", &["STALENESS"])?;
        Ok(Box::new(fill))
    }

    fn interpolate(&mut self) -> Result<Vec<(String, Option<Expr>)>> {
        let column = |p: &mut Self| Ok((p.column_name()?, p.after("AS", Self::expr)?));
        Ok(self.after("(", |p| p.list_until(")", column))?.unwrap_or_default())
    }

    /// `LIMIT … BY`, `LIMIT`, `OFFSET` and `FETCH`.
    fn limits(&mut self, select: &mut Select) -> Result<()> {
        while select.limit.is_none() && self.eat("LIMIT") {
            let first = self.named_expr()?;
            let (limit, offset) = match self.after(",", Self::named_expr)? {
                Some(limit) => (limit, Some(first)),
                None => (first, self.after("OFFSET", Self::named_expr)?),
            };
            if select.limit_by.is_none() && self.eat("BY") {
                select.limit_by = Some(LimitBy { limit, offset, keys: self.list(Self::named_expr)? });
            } else {
                (select.limit, select.offset, select.with_ties) = (Some(limit), offset, self.eat("WITH TIES"));
            }
        }
        if select.offset.is_none() && self.eat("OFFSET") {
            select.offset = Some(self.named_expr()?);
            self.eat_any(&["ROW", "ROWS"]);
        }
        if select.limit.is_none() && self.eat_any(&["FETCH FIRST", "FETCH NEXT"]) {
            select.limit = Some(self.expr()?);
            self.eat_any(&["ROW", "ROWS"]);
            let ties = self.choose(&[("WITH TIES", true), ("ONLY", false)]);
            select.with_ties = ties.ok_or_else(|| self.expected("ONLY or WITH TIES"))?;
        }
        Ok(())
    }
}
