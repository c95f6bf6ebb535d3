//! Binds `WITH FILL` and `INTERPOLATE`.

use std::rc::Rc;

use pando_sql::{self as ast, Select};
use pando_types::{DataType, MAX_DECIMAL_PRECISION, Result, Value, error, fail};

use super::Binder;
use super::asof::reads_only;
use super::scope::{Definition, Scope, ScopeColumn, Shown};
use crate::plan::{Expr, Fill, FillKey, Slot, SortKey};

impl Binder {
    /// `order` has a key for each that `select` names, and `outputs` its columns.
    pub(super) fn fill(
        &mut self,
        select: &Select,
        order: &[SortKey],
        outputs: &[(&String, &Slot)],
        available: &[Slot],
        scope: &mut Scope,
    ) -> Result<Fill> {
        if order.len() != select.order_by.len() {
            fail!(NOT_IMPLEMENTED, "WITH FILL needs each key of ORDER BY written out");
        }
        let (mut groups, mut keys) = (Vec::new(), Vec::<FillKey>::new());
        for (written, key) in select.order_by.iter().zip(order) {
            match &written.fill {
                Some(_) if groups.iter().chain(keys.iter().map(|key| &key.column)).any(|own| *own == key.column) => {
                    fail!(BAD_ARGUMENTS, "WITH FILL cannot fill a key that comes earlier in ORDER BY too")
                }
                Some(fill) => keys.push(self.fill_key(fill, key, scope)?),
                None if keys.is_empty() => groups.push(key.column.clone()),
                None => {}
            }
        }
        let is_key = |slot: &Slot| order.iter().any(|key| key.column == *slot);
        let named = match &select.interpolate {
            Some(listed) if listed.is_empty() => {
                outputs.iter().filter(|(_, slot)| !is_key(slot)).map(|&(name, _)| (name.clone(), None)).collect()
            }
            listed => listed.clone().unwrap_or_default(),
        };
        let column =
            |&(name, slot): &(&String, &Slot)| ScopeColumn::new(&Rc::from([]), name, slot.expr(), Shown::Always);
        let is_available = |column: &&ScopeColumn| matches!(&column.definition, Definition::Bound(expr) if reads_only(expr, available));
        let mut previous_row =
            Scope::of(outputs.iter().map(column).chain(scope.columns.iter().filter(is_available).cloned()).collect());
        let interpolated = named.into_iter().map(|(name, expr)| {
            let Some(&(_, slot)) = outputs.iter().find(|(own, slot)| **own == name && !is_key(slot)) else {
                fail!(
                    BAD_ARGUMENTS,
                    "INTERPOLATE takes selected columns that are not in ORDER BY, and {name} is not one"
                )
            };
            let expr = expr.map_or(Ok(slot.expr()), |expr| self.row_expr(&expr, &mut previous_row))?;
            Ok((slot.clone(), expr.cast(&slot.ty, self.zone)?))
        });
        Ok(Fill { groups, keys, interpolated: interpolated.collect::<Result<_>>()? })
    }

    fn fill_key(&mut self, fill: &ast::Fill, key: &SortKey, scope: &mut Scope) -> Result<FillKey> {
        let ty = key.column.ty.base();
        if !ty.is_number() && !ty.is_date_or_time() {
            fail!(BAD_ARGUMENTS, "WITH FILL takes numbers, dates and times, not {ty}");
        }
        let mut constant = |written: &Option<ast::Expr>| {
            written
                .as_ref()
                .map(|written| self.expr(written, scope).and_then(|bound| self.evaluated(bound)))
                .transpose()
        };
        let (from, to, step) = (constant(&fill.from)?, constant(&fill.to)?, constant(&fill.step)?);
        let step = step.unwrap_or(Expr::constant(DataType::Int8, if key.descending { -1i8 } else { 1 }));
        let units = if ty.is_float() {
            DataType::Float64
        } else {
            DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale: ty.scale() }
        };
        let held = |given: Expr| {
            let fits = match given.ty.base() {
                DataType::Interval(_) => {
                    ty.is_date_or_time()
                        && ty.to_arrow() == self.call("plus", vec![key.column.expr(), given.clone()])?.ty.to_arrow()
                }
                other if other.is_date_or_time() => other.is_date() == ty.is_date() && !ty.is_number(),
                other => other.is_integer() || other.is_number() && (ty.is_float() || ty.scale() > 0),
            };
            let wrong =
                error!(BAD_ARGUMENTS, "WITH FILL cannot use a value of type {} for a key of type {ty}", given.ty);
            let value = self.evaluated(given.cast(&units, self.zone)?)?.as_constant().cloned();
            value.filter(|_| fits).ok_or(wrong)
        };
        let unit = matches!(step.ty.base(), DataType::Interval(_)).then(|| step.ty.base().clone());
        let count = step.as_constant().cloned().filter(|_| unit.is_some());
        let (from, to, step) = (from.map(held).transpose()?, to.map(held).transpose()?, count.unwrap_or(held(step)?));
        let is_before = |a: &Value, b: &Value| if key.descending { a > b } else { a < b };
        if !is_before(&Value::Int(0), &step)
            || from.as_ref().zip(to.as_ref()).is_some_and(|(from, to)| is_before(to, from))
        {
            fail!(BAD_ARGUMENTS, "The STEP, FROM and TO of WITH FILL must go the way that its key is sorted");
        }
        Ok(FillKey { column: key.column.clone(), descending: key.descending, from, to, step, unit })
    }
}
