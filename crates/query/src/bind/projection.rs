//! Binds the list of what a `SELECT` gives, with its `*` and `COLUMNS`, and names the result's columns.

use pando_sql::{self as ast, ColumnMatcher, ColumnTransformer, Columns, ExprKind, VisitMut};
use pando_types::{DataType, Result, error, fail};

use super::Binder;
use super::lambda::Lambda;
use super::scope::{Scope, Shown};
use crate::plan::Expr;

fn pattern(text: &str) -> Result<regex::Regex> {
    regex::Regex::new(text)
        .map_err(|cause| error!(CANNOT_COMPILE_REGEXP, "Cannot compile the pattern of COLUMNS: {cause}"))
}

/// One of the columns that a `*` stands for.
struct Matched {
    /// The table's name for it, which `EXCEPT` and `REPLACE` use.
    column: String,
    name: String,
    expr: Expr,
}

struct Renamer<'a> {
    from: &'a str,
    to: &'a str,
}

impl VisitMut for Renamer<'_> {
    fn expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        if expr.as_name().as_deref() == Some(self.from) {
            *expr = ast::Expr::identifier(self.to);
        }
        expr.walk(self)
    }
}

impl Binder {
    pub(super) fn projection(&mut self, exprs: &[ast::Expr], scope: &mut Scope) -> Result<Vec<(String, Expr)>> {
        let mut outputs = Vec::new();
        for expr in exprs {
            let name = match (&expr.kind, &expr.alias) {
                (ExprKind::Columns(columns), _) => {
                    outputs.extend(self.matched_columns(columns, scope)?);
                    continue;
                }
                _ if expr.as_call("untuple").is_some() => {
                    outputs.extend(self.untuple(expr, scope)?);
                    continue;
                }
                (ExprKind::Identifier(parts), None)
                    if !self.names_an_alias(parts, scope)
                        && let Some((index, [])) = scope.find(parts) =>
                {
                    scope.result_name(index)
                }
                _ => self.name_of(expr, scope)?,
            };
            outputs.push((name, self.expr(expr, scope)?));
        }
        if outputs.is_empty() {
            fail!(EMPTY_LIST_OF_COLUMNS_QUERIED, "The query selects no columns");
        }
        Ok(outputs)
    }

    /// A name spells out the columns that a `*` among a call's arguments stands for, and drops needless table names.
    fn name_of(&mut self, expr: &ast::Expr, scope: &mut Scope) -> Result<String> {
        let mut written = expr.clone();
        let mut open = vec![&mut written];
        while let Some(next) = open.pop() {
            if let (ExprKind::Identifier(parts), None) = (&next.kind, &next.alias)
                && parts.len() > 1
                && let Some((index, [])) = scope.find(parts)
            {
                *next = ast::Expr::identifier(scope.result_name(index));
            }
            let (ExprKind::Function(call), None) = (&mut next.kind, &next.alias) else { continue };
            for argument in std::mem::take(&mut call.arguments) {
                match &argument.kind {
                    ExprKind::Columns(columns) => call.arguments.extend(
                        self.matched_columns(columns, scope)?.into_iter().map(|(name, _)| ast::Expr::identifier(name)),
                    ),
                    _ => call.arguments.push(argument),
                }
            }
            open.extend(&mut call.arguments);
        }
        Ok(written.column_name())
    }

    /// A column for each element of a tuple.
    pub(super) fn untuple(&mut self, call: &ast::Expr, scope: &mut Scope) -> Result<Vec<(String, Expr)>> {
        let Some([argument]) = call.as_call("untuple") else { fail!(BAD_ARGUMENTS, "untuple takes one argument") };
        let tuple = self.expr(argument, scope)?;
        let DataType::Tuple(elements) = tuple.ty.base() else {
            fail!(ILLEGAL_TYPE_OF_ARGUMENT, "untuple takes a tuple, not {}", tuple.ty)
        };
        let whole = self.name_of(argument, scope)?;
        let names = elements.iter().zip(1..).map(|(element, place): (_, u32)| {
            let own = if element.name.is_empty() { place.to_string() } else { element.name.clone() };
            match &call.alias {
                Some(alias) => format!("{alias}.{own}"),
                None => format!("tupleElement({whole}, {})", ast::Expr::string(own)),
            }
        });
        Ok(names.zip(self.elements_of(&tuple, elements.len())?).collect())
    }

    pub(super) fn matched_columns(&mut self, columns: &Columns, scope: &mut Scope) -> Result<Vec<(String, Expr)>> {
        let mut matched = Vec::new();
        if let ColumnMatcher::List(listed) = &columns.matcher {
            matched.extend(self.projection(listed, scope)?.into_iter().map(|(name, expr)| Matched {
                column: name.clone(),
                name,
                expr,
            }));
        } else {
            if !scope.columns.iter().any(|column| column.is_of(&columns.qualifier)) {
                fail!(UNKNOWN_IDENTIFIER, "There is no table {} in this query", columns.qualifier.join("."));
            }
            let pattern = if let ColumnMatcher::Pattern(text) = &columns.matcher { Some(pattern(text)?) } else { None };
            for index in 0..scope.columns.len() {
                let column = &scope.columns[index];
                let shown =
                    column.shown == Shown::Always || column.shown == Shown::Qualified && !columns.qualifier.is_empty();
                if shown
                    && column.is_of(&columns.qualifier)
                    && pattern.as_ref().is_none_or(|pattern| pattern.is_match(&column.name))
                {
                    matched.push(Matched {
                        column: column.name.clone(),
                        name: scope.result_name(index),
                        expr: self.column(index, scope)?,
                    });
                }
            }
        }
        for transformer in &columns.transformers {
            self.transform(&mut matched, transformer, scope)?;
        }
        Ok(matched.into_iter().map(|matched| (matched.name, matched.expr)).collect())
    }

    fn transform(
        &mut self,
        matched: &mut Vec<Matched>,
        transformer: &ColumnTransformer,
        scope: &mut Scope,
    ) -> Result<()> {
        let require = |matched: &[Matched], name: &str, strict: bool| match strict
            && matched.iter().all(|one| one.column != name)
        {
            true => Err(error!(BAD_ARGUMENTS, "There is no column {name} to leave out or replace")),
            false => Ok(()),
        };
        match transformer {
            ColumnTransformer::Except { strict, columns } => {
                columns.iter().try_for_each(|name| require(matched, name, *strict))?;
                matched.retain(|one| !columns.contains(&one.column));
            }
            ColumnTransformer::ExceptPattern(text) => {
                let pattern = pattern(text)?;
                matched.retain(|one| !pattern.is_match(&one.column));
            }
            ColumnTransformer::Replace { strict, replacements } => {
                for replacement in replacements {
                    let name = replacement.alias.as_deref().unwrap_or_default();
                    require(matched, name, *strict)?;
                    for one in matched.iter_mut().filter(|one| one.column == name) {
                        one.expr = self.expr(&ast::Expr { alias: None, ..replacement.clone() }, scope)?;
                    }
                }
            }
            ColumnTransformer::Apply(applied) => {
                let (name, parameters) = match applied.as_function() {
                    Some(call) => (call.name.clone(), call.arguments.clone()),
                    None => (applied.as_name().unwrap_or_default(), Vec::new()),
                };
                let lambda = Lambda::written_as(applied).unwrap_or_else(|| {
                    Lambda::calling(ast::Function { name, parameters, ..ast::Function::default() }, 1)
                });
                for one in matched {
                    one.expr = self.apply(&lambda, vec![one.expr.clone()], scope)?;
                    let mut written = lambda.body.clone();
                    Renamer { from: &lambda.parameters[0], to: &one.name }.expr(&mut written)?;
                    one.name = written.column_name();
                }
            }
        }
        Ok(())
    }
}
