//! Turns what a mutation reads from outside its row into literals, so that every replica applies the same change.

use pando_sql::{self as ast, ExprKind, Literal, VisitMut};
use pando_types::{DataType, Result, TimeZone, Value, fail, text};

use super::Binder;
use super::membership::as_subquery;
use super::surroundings::SERVER_FUNCTIONS;

/// The values go into a log entry, which must fit a ZooKeeper node.
const MAX_FROZEN_ROWS: usize = 100_000;

impl Binder {
    pub fn freeze(&mut self, expr: &ast::Expr) -> Result<ast::Expr> {
        let mut frozen = expr.clone();
        Freezer(self).expr(&mut frozen)?;
        Ok(frozen)
    }
}

struct Freezer<'a>(&'a mut Binder);

impl VisitMut for Freezer<'_> {
    fn expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        let is_outside = match &mut expr.kind {
            ExprKind::Function(call)
                if matches!(call.name.as_str(), "in" | "notIn" | "globalIn" | "globalNotIn")
                    && call.arguments.len() == 2 =>
            {
                self.expr(&mut call.arguments[0])?;
                return self.right_of_in(&mut call.arguments[1]);
            }
            ExprKind::Function(call) => {
                call.name == "exists"
                    || SERVER_FUNCTIONS
                        .contains(&pando_functions::canonical_name(&call.name).to_ascii_lowercase().as_str())
            }
            kind => matches!(kind, ExprKind::Subquery(_)),
        };
        if !is_outside {
            return expr.walk(self);
        }
        let constant = self.0.constant(expr)?;
        expr.kind = typed_literal(&constant.ty, constant.as_constant().unwrap_or(&Value::Null)).kind;
        Ok(())
    }
}

impl Freezer<'_> {
    fn right_of_in(&mut self, right: &mut ast::Expr) -> Result<()> {
        let Some(query) = as_subquery(right, |_| false) else { return self.expr(right) };
        let (columns, batch) = match self.0.first_rows(&query, MAX_FROZEN_ROWS + 1) {
            // A bare name that is no table may be one of the row's columns.
            Err(error) if error.code == pando_types::ErrorCode::UNKNOWN_TABLE && right.as_name().is_some() => {
                return Ok(());
            }
            found => found?,
        };
        if batch.rows > MAX_FROZEN_ROWS {
            fail!(
                TOO_MANY_ROWS,
                "The subquery of a mutation may give at most {MAX_FROZEN_ROWS} rows. Change the rows in several steps"
            );
        }
        let (ty, members) = match (columns.as_slice(), batch.columns.as_slice()) {
            ([column], [values]) => (column.ty.clone(), values.clone()),
            _ => (
                DataType::tuple(columns.into_iter().map(|column| column.ty)),
                pando_types::tuple_array(batch.columns, batch.rows)?,
            ),
        };
        let mut members = Value::all_of(&members);
        members.sort();
        members.dedup();
        *right = typed_literal(&DataType::array(ty), &Value::Array(members));
        Ok(())
    }
}

/// `CAST('text', 'Type')`, with times in UTC, where no instant has two spellings.
fn typed_literal(ty: &DataType, value: &Value) -> ast::Expr {
    fn in_utc(ty: &DataType) -> DataType {
        match ty.plain() {
            DataType::DateTime(_) => DataType::DateTime(Some(TimeZone::UTC)),
            DataType::DateTime64 { scale, .. } => DataType::DateTime64 { scale: *scale, zone: Some(TimeZone::UTC) },
            DataType::Nullable(inner) => in_utc(inner).nullable(),
            DataType::Array(element) => DataType::array(in_utc(element)),
            DataType::Map(key, mapped) => DataType::Map(Box::new(in_utc(key)), Box::new(in_utc(mapped))),
            DataType::Tuple(elements) => DataType::tuple(elements.iter().map(|element| in_utc(&element.ty))),
            other => other.clone(),
        }
    }
    let (written_as, mut written) = (in_utc(ty), Vec::new());
    text::write_value(&written_as, value, TimeZone::UTC, &mut written);
    let literal = if value.is_null() { Literal::Null.into() } else { ast::Expr::string(written) }.cast(&written_as);
    if written_as == *ty { literal } else { literal.cast(ty) }
}
