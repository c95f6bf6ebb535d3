//! The `FROM` clause.

use pando_types::Result;

use super::Parser;
use crate::{
    FromClause, Join, JoinConstraint, JoinKind, Sample, Strictness, TableFunction, TableJoin, TableRef, TableSource,
};

const KINDS: &[(&str, JoinKind)] = &[
    ("INNER", JoinKind::Inner),
    ("LEFT", JoinKind::Left),
    ("RIGHT", JoinKind::Right),
    ("FULL", JoinKind::Full),
    ("CROSS", JoinKind::Cross),
    ("PASTE", JoinKind::Paste),
];

const STRICTNESSES: &[(&str, Strictness)] = &[
    ("ALL", Strictness::All),
    ("ANY", Strictness::Any),
    ("SEMI", Strictness::Semi),
    ("ANTI", Strictness::Anti),
    ("ONLY", Strictness::Anti),
    ("ASOF", Strictness::Asof),
];

impl Parser<'_> {
    pub(super) fn tables(&mut self) -> Result<FromClause> {
        self.nested(1, |p| {
            let table = p.table_ref()?;
            let mut joins = Vec::new();
            while let Some(join) = p.join()? {
                joins.push(join);
                // The plan nests where the text doesn't.
                p.sink()?;
            }
            Ok(FromClause { table, joins })
        })
    }

    fn table_ref(&mut self) -> Result<TableRef> {
        let position = self.position();
        let source = self.table_source()?;
        let alias = self.alias()?;
        let is_final = self.eat("FINAL");
        let sample =
            self.after("SAMPLE", |p| Ok(Sample { size: p.expr()?, offset: p.after("OFFSET", Self::expr)? }))?;
        Ok(TableRef { source, alias, is_final, sample, position })
    }

    pub(super) fn table_source(&mut self) -> Result<TableSource> {
        Ok(if self.at("(") {
            TableSource::Subquery(Box::new(self.parenthesized(Self::query)?))
        } else if self.is(1, "(") {
            TableSource::Function(self.table_function()?)
        } else {
            TableSource::Table(self.table_name()?)
        })
    }

    /// `name[(arguments)]`.
    pub(super) fn table_function(&mut self) -> Result<TableFunction> {
        let name = self.name()?;
        Ok(TableFunction {
            name,
            arguments: self.after("(", |p| p.list_until(")", Self::argument))?.unwrap_or_default(),
        })
    }

    fn join(&mut self) -> Result<Option<Join>> {
        if let Some(left) =
            self.choose(&[("ARRAY JOIN", false), ("INNER ARRAY JOIN", false), ("LEFT ARRAY JOIN", true)])
        {
            return Ok(Some(Join::Array { left, arrays: self.list(Self::projected_expr)? }));
        }
        let (global, kind, strictness) = if self.eat(",") {
            (false, JoinKind::Cross, None)
        } else {
            let first = self.index;
            let global = self.choose(&[("GLOBAL", true), ("LOCAL", false)]).unwrap_or(false);
            let strictness = self.choose(STRICTNESSES);
            let kind = self.choose(KINDS);
            self.eat("OUTER");
            let strictness = strictness.or_else(|| self.choose(STRICTNESSES));
            self.eat("OUTER");
            if self.index == first && !self.at("JOIN") {
                return Ok(None);
            }
            let one_sided = matches!(strictness, Some(Strictness::Semi | Strictness::Anti));
            let kind = kind.unwrap_or(if one_sided { JoinKind::Left } else { JoinKind::Inner });
            if one_sided && !matches!(kind, JoinKind::Left | JoinKind::Right) {
                return Err(self.mistake("a SEMI or ANTI join is LEFT or RIGHT"));
            }
            self.expect("JOIN")?;
            (global, kind, strictness)
        };
        let table = self.table_ref()?;
        let constraint = match kind {
            JoinKind::Cross | JoinKind::Paste => JoinConstraint::None,
            _ => self.join_constraint()?,
        };
        Ok(Some(Join::Table(Box::new(TableJoin { global, kind, strictness, table, constraint }))))
    }

    fn join_constraint(&mut self) -> Result<JoinConstraint> {
        if self.eat("ON") {
            self.named_expr().map(JoinConstraint::On)
        } else if self.eat("USING (") {
            self.list_until(")", Self::named_expr).map(JoinConstraint::Using)
        } else if self.eat("USING") {
            self.list(Self::named_expr).map(JoinConstraint::Using)
        } else {
            Err(self.expected("ON or USING"))
        }
    }
}
