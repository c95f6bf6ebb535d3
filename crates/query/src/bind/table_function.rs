//! Binds table functions: `view`, `values` and `numbers` here, and the rest through the catalog.

use pando_sql::TableFunction;
use pando_types::{DataType, Field, Result, Value, fail};

use super::expr::whole_number;
use super::table::{Relation, relation_of};
use super::{Binder, Bound};
use crate::batch::Batch;
use crate::plan::{Expr, Node};

impl Binder {
    pub(super) fn table_function(
        &mut self,
        call: &TableFunction,
        is_final: bool,
        qualifiers: Vec<Vec<String>>,
    ) -> Result<Relation> {
        match (call.name.to_ascii_lowercase().as_str(), call.arguments.as_slice()) {
            ("view", [pando_sql::Expr { kind: pando_sql::ExprKind::Subquery(query), .. }]) => {
                Ok(relation_of(self.query(query)?, qualifiers))
            }
            ("values", [_, ..]) => self.values(call, qualifiers),
            ("numbers" | "numbers_mt", arguments) => {
                let numbers = arguments.iter().map(|argument| Ok(whole_number(&self.constant(argument)?)));
                match numbers.collect::<Result<Option<Vec<_>>>>()?.as_deref() {
                    Some([]) => Ok(self.numbers(0, None, 1, qualifiers)),
                    Some(&[count]) => Ok(self.numbers(0, Some(count), 1, qualifiers)),
                    Some(&[start, count]) => Ok(self.numbers(start, Some(count), 1, qualifiers)),
                    Some(&[start, span, step]) if step > 0 => {
                        Ok(self.numbers(start, Some(span.div_ceil(step)), step, qualifiers))
                    }
                    _ => fail!(
                        BAD_ARGUMENTS,
                        "numbers takes a count, or a start, a count and optionally a step, all whole and not negative"
                    ),
                }
            }
            _ => {
                let context = self.context()?;
                let table = self.env()?.wait_for(context.catalog.table_function(call, &context))?;
                self.read(table, is_final, qualifiers)
            }
        }
    }

    pub(super) fn numbers(&self, start: u64, count: Option<u64>, step: u64, qualifiers: Vec<Vec<String>>) -> Relation {
        let plan = Node::Numbers { column: self.ids.slot(DataType::UInt64), start, count, step }.into();
        relation_of(Bound { plan, names: vec!["number".into()] }, qualifiers)
    }

    /// `values('a Int8, b String', (1, 'x'), …)`, where the structure may be left out.
    fn values(&mut self, call: &TableFunction, qualifiers: Vec<Vec<String>>) -> Result<Relation> {
        let structure = call.arguments[0].as_str().and_then(|text| match format!("Tuple({text})").parse() {
            Ok(DataType::Tuple(fields))
                if call.arguments.len() > 1 && fields.iter().all(|field| !field.name.is_empty()) =>
            {
                Some(fields)
            }
            _ => None,
        });
        let row = |row: &pando_sql::Expr| {
            row.tuple_members().iter().map(|member| self.constant(member)).collect::<Result<Vec<_>>>()
        };
        let rows = call.arguments.iter().skip(structure.is_some().into()).map(row).collect::<Result<Vec<_>>>()?;
        let width = structure.as_ref().map_or(rows[0].len(), Vec::len);
        if rows.iter().any(|row| row.len() != width) {
            fail!(BAD_ARGUMENTS, "Each row of values must have {width} members");
        }
        let inferred = |index: usize| {
            Ok(Field::new(
                format!("c{}", index + 1),
                pando_functions::supertype(rows.iter().map(|row| &row[index].ty))?,
            ))
        };
        let fields = structure.map_or_else(|| (0..width).map(inferred).collect::<Result<_>>(), Ok)?;
        let column = |(index, field): (usize, &Field)| {
            let value = |row: &Vec<Expr>| {
                let cast = if field.ty.is_integer() { "accurateCast" } else { "CAST" };
                Ok(self
                    .evaluated(self.call(cast, vec![row[index].clone(), Expr::string(&field.ty.to_string())])?)?
                    .argument()
                    .constant
                    .unwrap_or(Value::Null))
            };
            Value::to_array(&field.ty, &rows.iter().map(value).collect::<Result<Vec<_>>>()?)
        };
        let batch = Batch { columns: fields.iter().enumerate().map(column).collect::<Result<_>>()?, rows: rows.len() };
        let (names, columns) = fields.into_iter().map(|field| (field.name, self.ids.slot(field.ty))).unzip();
        Ok(relation_of(Bound { plan: Node::Values { columns, batch }.into(), names }, qualifiers))
    }
}
