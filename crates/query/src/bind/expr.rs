//! Binds names, literals, aliases and scalar subqueries.

use itertools::Itertools;
use pando_sql::{self as ast, ExprKind, Literal};
use pando_types::{DataType, Error, Field, Result, Value, error, fail};

use super::Binder;
use super::scope::{Definition, Scope};
use crate::plan::{Expr, Node};
use crate::settings::PREFER_COLUMN_NAME_TO_ALIAS;

fn depth_of(expr: &Expr) -> usize {
    1 + expr.children().map(depth_of).max().unwrap_or(0)
}

/// Says where in the text an error is, unless a deeper expression already has.
pub(super) fn located(mut error: Error, position: ast::Position) -> Error {
    if position.line > 0 && !error.message.contains(" (line ") {
        error.message = format!("{} ({position})", error.message.trim_end_matches('.'));
    }
    error
}

pub(super) fn literal(literal: &Literal) -> Expr {
    match *literal {
        Literal::Null => Expr::constant(DataType::Nothing.nullable(), Value::Null),
        Literal::Bool(truth) => Expr::constant(DataType::Bool, truth),
        Literal::UInt(number) => {
            Expr::constant(DataType::integer(false, bytes_for(64 - number.leading_zeros())), number)
        }
        Literal::Int(number) => Expr::constant(DataType::integer(true, bytes_for(65 - number.leading_ones())), number),
        Literal::Float(number) => Expr::constant(DataType::Float64, number),
        Literal::String(ref bytes) => Expr::constant(DataType::String, bytes.as_slice()),
    }
}

/// The constant that a column of this type holds when nothing was put in it.
pub(super) fn default_of(ty: &DataType) -> Expr {
    Expr::constant(ty.clone(), ty.default_value())
}

/// A count, which may be written as `1e6`.
pub(super) fn whole_number(count: &Expr) -> Option<u64> {
    let value = count.as_constant().filter(|_| !count.ty.is_decimal())?;
    value.as_u64().or(value.as_f64().filter(|x| *x >= 0.0 && x.fract() == 0.0).map(|x| x as u64))
}

fn bytes_for(bits: u32) -> usize {
    bits.div_ceil(8).next_power_of_two() as usize
}

impl Binder {
    pub(super) fn expr(&mut self, expr: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        match expr.alias.as_ref().filter(|alias| scope.aliases.get(*alias).is_some_and(|known| **known == *expr)) {
            Some(alias) if !scope.expanding.contains(alias) => self.alias(alias, scope),
            _ => self.unaliased(expr, scope),
        }
    }

    pub(super) fn exprs<'a>(
        &mut self,
        exprs: impl IntoIterator<Item = &'a ast::Expr>,
        scope: &mut Scope,
    ) -> Result<Vec<Expr>> {
        let mut bound = Vec::new();
        for expr in exprs {
            match &expr.kind {
                ExprKind::Columns(columns) => {
                    bound.extend(self.matched_columns(columns, scope)?.into_iter().map(|(_, expr)| expr))
                }
                _ if expr.as_call("untuple").is_some() => {
                    bound.extend(self.untuple(expr, scope)?.into_iter().map(|(_, expr)| expr))
                }
                _ => bound.push(self.expr(expr, scope)?),
            }
        }
        Ok(bound)
    }

    /// An expression that gives one value for each row, as keys, defaults and join conditions must.
    pub(super) fn row_expr(&mut self, expr: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        let bound = self.expr(expr, scope)?;
        if scope.reads(&bound, |_| true) {
            fail!(ILLEGAL_AGGREGATION, "Aggregate functions, window functions and arrayJoin cannot be used in {expr}");
        }
        Ok(bound)
    }

    fn unaliased(&mut self, expr: &ast::Expr, scope: &mut Scope) -> Result<Expr> {
        self.budget.spend(1, 1)?;
        self.budget.depth += 1;
        let bound = match &expr.kind {
            ExprKind::Literal(value) => Ok(literal(value)),
            ExprKind::Identifier(parts) => self.identifier(parts, scope),
            ExprKind::Function(function) => self.function(function, scope),
            ExprKind::Subquery(query) => self.scalar_subquery(query),
            ExprKind::Lambda { .. } => {
                Err(error!(BAD_ARGUMENTS, "A lambda can only be the first argument of a function on arrays"))
            }
            ExprKind::Columns(_) => Err(error!(UNSUPPORTED_METHOD, "{expr} cannot be used here")),
            ExprKind::Parameter { name, .. } => {
                Err(error!(UNKNOWN_QUERY_PARAMETER, "The query parameter {name} is not set"))
            }
        };
        self.budget.depth -= 1;
        bound.map_err(|error| located(error, expr.position))
    }

    fn alias(&mut self, alias: &str, scope: &mut Scope) -> Result<Expr> {
        if let Some(bound) = scope.unnested.get(alias).or(scope.bound_aliases.get(alias)) {
            self.budget.spend(bound.size(), depth_of(bound))?;
            return Ok(bound.clone());
        }
        let definition = scope.aliases[alias].clone();
        scope.expanding.push(alias.to_owned());
        let bound = self.unaliased(&definition, scope);
        scope.expanding.pop();
        let bound = bound?;
        // Inside a lambda, the same text may mean something else the next time.
        if scope.parameters.is_empty() && !scope.is_tangled {
            scope.bound_aliases.insert(alias.to_owned(), bound.clone());
        }
        Ok(bound)
    }

    pub(super) fn names_an_alias(&self, parts: &[String], scope: &Scope) -> bool {
        let column_wins = parts.len() > 1 || self.settings.get(PREFER_COLUMN_NAME_TO_ALIAS);
        scope.aliases.contains_key(&parts[0])
            && !scope.expanding.contains(&parts[0])
            && !(column_wins && scope.find(parts).is_some())
    }

    fn identifier(&mut self, parts: &[String], scope: &mut Scope) -> Result<Expr> {
        let (first, rest) = (&parts[0], &parts[1..]);
        scope.is_tangled |= scope.expanding.contains(first) && scope.expanding.last() != Some(first);
        let (whole, rest) = if let Some((_, value)) = scope.parameters.iter().rev().find(|(name, _)| name == first) {
            (value.clone(), rest)
        } else if self.names_an_alias(parts, scope) {
            (self.alias(first, scope)?, rest)
        } else if let Some((index, rest)) = scope.find(parts) {
            (self.column(index, scope)?, rest)
        } else if let Some(nested) = self.nested(parts, scope)? {
            (nested, &[][..])
        } else if scope.expanding.contains(first) {
            fail!(CYCLIC_ALIASES, "The alias {first} is defined in terms of itself");
        } else {
            fail!(UNKNOWN_IDENTIFIER, "Unknown expression identifier `{}`", parts.join("."));
        };
        rest.iter().try_fold(whole, |whole, part| match (whole.ty.base(), part.as_str()) {
            (DataType::Map(..), "keys") => self.call("mapKeys", vec![whole]),
            (DataType::Map(..), "values") => self.call("mapValues", vec![whole]),
            (DataType::Array(_), "size0") => self.call("length", vec![whole]),
            (_, "null") if whole.ty.is_nullable() => self.call("isNull", vec![whole]),
            (DataType::Tuple(_) | DataType::Array(_), _) => self.call("tupleElement", vec![whole, Expr::string(part)]),
            _ => fail!(UNKNOWN_IDENTIFIER, "Unknown expression identifier `{}`", parts.join(".")),
        })
    }

    /// The columns `n.a`, `n.b` and so on as one array of tuples, if `parts` names such an `n`.
    fn nested(&mut self, parts: &[String], scope: &mut Scope) -> Result<Option<Expr>> {
        let (mut fields, mut arrays) = (Vec::new(), Vec::new());
        for (index, name) in scope.nested_in(parts) {
            let array = self.column(index, scope)?;
            fields.extend(array.ty.element().map(|member| Field::new(name, member)));
            arrays.push(array);
        }
        if arrays.is_empty() || fields.len() < arrays.len() {
            return Ok(None);
        }
        self.call("arrayZip", arrays)?.cast(&DataType::array(DataType::Tuple(fields)), self.zone).map(Some)
    }

    pub(super) fn column(&mut self, index: usize, scope: &mut Scope) -> Result<Expr> {
        let column = scope.columns[index].clone();
        let (sql, ty) = match column.definition {
            Definition::Bound(expr) => return Ok(expr),
            Definition::Computed(sql, ty) => (sql, ty),
        };
        // It sees its own table's other columns and none of the query's aliases.
        let siblings =
            scope.columns.iter().filter(|other| other.qualifiers == column.qualifiers && other.name != column.name);
        let (mut own, definition) = (Scope::of(siblings.cloned().collect()), pando_sql::parse_expression(&sql)?);
        own.collect_aliases([&definition])?;
        self.row_expr(&definition, &mut own)?.cast(&ty, self.zone)
    }

    /// The first rows of a subquery, and its columns.
    pub(super) fn first_rows(&mut self, query: &ast::Query, count: usize) -> Result<(Vec<Field>, crate::batch::Batch)> {
        let super::Bound { plan, names } = self.subquery(query)?;
        let fields = names.into_iter().zip(plan.outputs()).map(|(name, slot)| Field::new(name, slot.ty)).collect();
        Ok((
            fields,
            self.env()?.run_to_batch(plan.then(Node::Limit { offset: 0, count: Some(count), by: Vec::new() }))?,
        ))
    }

    fn scalar_subquery(&mut self, query: &ast::Query) -> Result<Expr> {
        let (columns, batch) = self.first_rows(query, 2)?;
        let ty = match columns.as_slice() {
            [only] => only.ty.nullable(),
            several if several.iter().map(|column| &column.name).all_unique() => DataType::Tuple(columns.clone()),
            several => DataType::tuple(several.iter().map(|column| column.ty.clone())),
        }
        .nullable_if(batch.rows == 0);
        let value = match (batch.rows, batch.columns.as_slice()) {
            (1, [only]) => Value::from_array(only, 0),
            (1, several) => Value::Tuple(several.iter().map(|column| Value::from_array(column, 0)).collect()),
            (0, _) if ty.is_nullable() => Value::Null,
            (0, _) => fail!(
                INCORRECT_RESULT_OF_SCALAR_SUBQUERY,
                "A scalar subquery gave no row, and its type {ty} cannot be NULL"
            ),
            _ => fail!(INCORRECT_RESULT_OF_SCALAR_SUBQUERY, "A scalar subquery gave more than one row"),
        };
        Ok(Expr::constant(ty, value))
    }
}
