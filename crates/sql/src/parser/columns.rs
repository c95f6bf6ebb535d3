//! `*` and `COLUMNS`, with their `EXCEPT`, `REPLACE` and `APPLY`.

use pando_types::Result;

use super::Parser;
use crate::{ColumnMatcher, ColumnTransformer, Columns, Expr, ExprKind};

impl Parser<'_> {
    pub(super) fn columns(&mut self, qualifier: Vec<String>) -> Result<Expr> {
        let matcher = if self.eat("*") {
            ColumnMatcher::All
        } else {
            self.expect("COLUMNS")?;
            self.parenthesized(|p| match p.at_string() {
                true => p.string().map(ColumnMatcher::Pattern),
                false => p.list(Self::expr).map(ColumnMatcher::List),
            })?
        };
        let mut transformers = Vec::new();
        while let Some(transformer) = self.column_transformer()? {
            transformers.push(transformer);
        }
        Ok(ExprKind::Columns(Box::new(Columns { qualifier, matcher, transformers })).into())
    }

    fn column_transformer(&mut self) -> Result<Option<ColumnTransformer>> {
        let set_operation = self.at_any(&["EXCEPT SELECT", "EXCEPT ( SELECT", "EXCEPT ALL", "EXCEPT DISTINCT"]);
        if set_operation || !self.at_any(&["EXCEPT", "REPLACE", "APPLY"]) {
            return Ok(None);
        }
        let (except, apply) = (self.at("EXCEPT"), self.at("APPLY"));
        self.advance();
        let strict = self.eat("STRICT");
        let enclosed = self.eat("(");
        let transformer = if apply {
            ColumnTransformer::Apply(self.expr()?)
        } else if except && self.at_string() {
            ColumnTransformer::ExceptPattern(self.string()?)
        } else if except {
            let columns = if enclosed { self.list(Self::column_name)? } else { vec![self.column_name()?] };
            ColumnTransformer::Except { strict, columns }
        } else {
            let replacement = |p: &mut Self| Ok(p.expr()?.aliased(p.behind("AS", Self::name)?));
            let replacements = if enclosed { self.list(replacement)? } else { vec![replacement(self)?] };
            ColumnTransformer::Replace { strict, replacements }
        };
        if enclosed {
            self.expect(")")?;
        }
        Ok(Some(transformer))
    }
}
