//! Queries as SQL.

use std::fmt::{self, Display, Formatter};

use super::expr::{bare, operand, window_text};
use super::{Name, Quoted, clause, commas, joined, when};
use crate::{
    Expr, FromClause, GroupBy, Join, JoinConstraint, JoinKind, LimitBy, OrderBy, Quantifier, Query, Select,
    SetOperator, Strictness, TableFunction, TableJoin, TableRef, TableSource, With,
};

impl Display for Query {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (operator, quantifier, operands) = match self {
            Self::Select(select) => return select.fmt(f),
            Self::Set { operator, quantifier, operands } => (operator, quantifier, operands),
        };
        let operator = match operator {
            SetOperator::Union => "UNION",
            SetOperator::Intersect => "INTERSECT",
            SetOperator::Except => "EXCEPT",
        };
        let quantifier = match quantifier {
            Some(Quantifier::All) => " ALL",
            Some(Quantifier::Distinct) => " DISTINCT",
            None => "",
        };
        let operands = operands.iter().map(|query| match query {
            Self::Select(select) => select.to_string(),
            Self::Set { .. } => format!("({query})"),
        });
        joined(operands, &format!(" {operator}{quantifier} ")).fmt(f)
    }
}

impl Display for Select {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if !self.with.is_empty() {
            write!(f, "WITH {} ", commas(&self.with))?;
        }
        write!(f, "SELECT {}{}", when(self.distinct, "DISTINCT "), commas(&self.projection))?;
        clause(" FROM ", &self.from).fmt(f)?;
        clause(" PREWHERE ", &self.prewhere).fmt(f)?;
        clause(" WHERE ", &self.filter).fmt(f)?;
        clause(" GROUP BY ", &self.group_by).fmt(f)?;
        f.write_str(when(self.with_totals, " WITH TOTALS"))?;
        clause(" HAVING ", &self.having).fmt(f)?;
        let windows = self
            .windows
            .iter()
            .map(|(name, window)| format!("{} AS {}", Name(name), window_text(window, &|expr, f| bare(expr).fmt(f))));
        clause(" WINDOW ", windows).fmt(f)?;
        clause(" QUALIFY ", &self.qualify).fmt(f)?;
        clause(" ORDER BY ", &self.order_by).fmt(f)?;
        if let Some(columns) = &self.interpolate {
            let columns = columns.iter().map(|(name, value)| format!("{}{}", Name(name), clause(" AS ", value)));
            write!(f, " INTERPOLATE ({})", commas(columns))?;
        }
        if let Some(LimitBy { limit, offset, keys }) = &self.limit_by {
            write!(f, " LIMIT {limit}{} BY {}", clause(" OFFSET ", offset), commas(keys))?;
        }
        write!(f, "{}{}", clause(" LIMIT ", &self.limit), clause(" OFFSET ", &self.offset))?;
        write!(f, "{}{}", when(self.with_ties, " WITH TIES"), clause(" SETTINGS ", &self.settings))
    }
}

impl Display for With {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expr(expr) => expr.fmt(f),
            Self::Query { name, query } => write!(f, "{} AS ({query})", Name(name)),
        }
    }
}

impl Display for FromClause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)?;
        self.joins.iter().try_for_each(|join| match join {
            Join::Table(join) => write!(f, " {join}"),
            Join::Array { left, arrays } => write!(f, " {}ARRAY JOIN {}", when(*left, "LEFT "), commas(arrays)),
        })
    }
}

impl Display for TableJoin {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let strictness = match self.strictness {
            Some(Strictness::All) => "ALL ",
            Some(Strictness::Any) => "ANY ",
            Some(Strictness::Semi) => "SEMI ",
            Some(Strictness::Anti) => "ANTI ",
            Some(Strictness::Asof) => "ASOF ",
            None => "",
        };
        let kind = match self.kind {
            JoinKind::Inner => "INNER",
            JoinKind::Left => "LEFT",
            JoinKind::Right => "RIGHT",
            JoinKind::Full => "FULL",
            JoinKind::Cross => "CROSS",
            JoinKind::Paste => "PASTE",
        };
        write!(f, "{}{strictness}{kind} JOIN {}", when(self.global, "GLOBAL "), self.table)?;
        match &self.constraint {
            JoinConstraint::None => Ok(()),
            JoinConstraint::On(condition) => write!(f, " ON {condition}"),
            JoinConstraint::Using(columns) => write!(f, " USING ({})", commas(columns)),
        }
    }
}

impl Display for TableRef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let alias = clause(" AS ", self.alias.iter().map(|alias| Name(alias)));
        write!(f, "{}{alias}{}", self.source, when(self.is_final, " FINAL"))?;
        let Some(sample) = &self.sample else { return Ok(()) };
        write!(f, " SAMPLE {}{}", bare(&sample.size), clause(" OFFSET ", sample.offset.as_ref().map(bare)))
    }
}

impl Display for TableSource {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(name) => name.fmt(f),
            Self::Function(function) => write!(f, "{function}{}", when(function.arguments.is_empty(), "()")),
            Self::Subquery(query) => write!(f, "({query})"),
        }
    }
}

/// Leaves out an empty list of arguments, as an engine is written.
impl Display for TableFunction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if super::is_word(&self.name) { f.write_str(&self.name) } else { Name(&self.name).fmt(f) }?;
        if self.arguments.is_empty() { Ok(()) } else { write!(f, "({})", commas(&self.arguments)) }
    }
}

impl Display for GroupBy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Keys(keys) => commas(keys).fmt(f),
            Self::Rollup(keys) => write!(f, "ROLLUP({})", commas(keys)),
            Self::Cube(keys) => write!(f, "CUBE({})", commas(keys)),
            Self::Sets(sets) => {
                let set = |keys: &Vec<Expr>| format!("({})", commas(keys));
                write!(f, "GROUPING SETS ({})", commas(sets.iter().map(set)))
            }
            Self::All => f.write_str("ALL"),
        }
    }
}

/// What follows the expression of an `ORDER BY` element.
pub(super) fn ordering(key: &OrderBy) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_str(if key.descending { " DESC" } else { " ASC" })?;
        clause(" NULLS ", key.nulls_first.map(|first| if first { "FIRST" } else { "LAST" })).fmt(f)?;
        clause(" COLLATE ", key.collation.iter().map(Quoted)).fmt(f)?;
        let Some(fill) = &key.fill else { return Ok(()) };
        f.write_str(" WITH FILL")?;
        [(" FROM ", &fill.from), (" TO ", &fill.to), (" STEP ", &fill.step)]
            .into_iter()
            .try_for_each(|(keyword, value)| clause(keyword, value.as_ref().map(operand)).fmt(f))
    })
}

impl Display for OrderBy {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.expr, ordering(self))
    }
}
