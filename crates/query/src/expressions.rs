//! A table's own expressions (keys, defaults, TTLs and mutations), compiled for storage to call.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arrow::array::ArrayRef;
use pando_functions::columns::bits_array;
use pando_functions::{Aggregate, Cast, Datum, Groups};
use pando_storage::{Column, CompileOptions, Expression, Expressions};
use pando_types::{DataType, Field, Result, TimeZone};

use crate::batch::Batch;
use crate::bind::Binder;
use crate::exec::{Program, Sets};

pub(crate) struct TableExpressions(pub TimeZone);

/// What it takes to compile an expression again.
struct Source {
    expr: pando_sql::Expr,
    columns: Vec<Column>,
    options: CompileOptions,
    zone: TimeZone,
}

struct Compiled {
    program: Program,
    inputs: Vec<Field>,
    result: DataType,
    is_condition: bool,
    can_fail: bool,
    is_deterministic: bool,
    /// For one that must read the clock each time.
    source: Option<Source>,
}

impl Source {
    fn compile(&self) -> Result<Compiled> {
        let now =
            self.options.fixed_time.map_or_else(SystemTime::now, |time| UNIX_EPOCH + Duration::from_secs(time.into()));
        let mut binder = Binder::detached(self.zone, now);
        let (mut expr, mut stored) = binder.table_expression(&self.expr, &self.columns, self.options.fixed_time)?;
        let result = self.options.result.clone().unwrap_or_else(|| expr.ty.clone());
        let is_condition = self.options.result == Some(DataType::Bool) && expr.ty.is_condition();
        if !is_condition {
            expr = expr.cast(&result, self.zone)?;
        }
        let read = expr.columns();
        stored.retain(|(_, slot)| read.contains(&slot.id));
        let (inputs, slots): (Vec<_>, Vec<_>) =
            stored.into_iter().map(|(name, slot)| (Field::new(name, slot.ty.clone()), slot)).unzip();
        let (can_fail, is_deterministic) = (expr.can_fail(), !binder.consulted_surroundings && !expr.is_volatile());
        let program = Program::compile(&[expr], &slots, &Sets::default(), self.zone)?;
        Ok(Compiled { program, inputs, result, is_condition, can_fail, is_deterministic, source: None })
    }
}

impl Expressions for TableExpressions {
    fn compile(&self, sql: &str, columns: &[Column], options: &CompileOptions) -> Result<Arc<dyn Expression>> {
        let source = Source {
            expr: pando_sql::parse_expression(sql)?,
            columns: columns.to_vec(),
            options: options.clone(),
            zone: self.0,
        };
        let compiled = source.compile()?;
        Ok(Arc::new(Compiled {
            source: (!compiled.is_deterministic && options.fixed_time.is_none()).then_some(source),
            ..compiled
        }))
    }

    fn combine(&self, ty: &DataType, values: &ArrayRef, groups: &[usize], group_count: usize) -> Result<ArrayRef> {
        let function = match ty {
            DataType::AggregateFunction { function, .. } => {
                Aggregate::resolve(&format!("{function}MergeState"), &[], std::slice::from_ref(ty))?
            }
            _ => Aggregate::of_state_type(ty)?,
        };
        let (mut accumulator, groups) =
            (function.accumulator(), groups.iter().map(|&group| group as u32).collect::<Vec<_>>());
        accumulator.update(std::slice::from_ref(values), Groups::Each(&groups, group_count))?;
        let combined = accumulator.results(group_count)?;
        if combined.data_type() == values.data_type() {
            Ok(combined)
        } else {
            Cast::new(function.result_type(), ty, self.0)?.apply(&combined)
        }
    }
}

impl Expression for Compiled {
    fn inputs(&self) -> &[Field] {
        &self.inputs
    }

    fn result_type(&self) -> &DataType {
        &self.result
    }

    fn can_fail(&self) -> bool {
        self.can_fail
    }

    fn is_deterministic(&self) -> bool {
        self.is_deterministic
    }

    fn evaluate(&self, inputs: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        if let Some(source) = &self.source {
            return source.compile()?.evaluate(inputs, rows);
        }
        let batch = Batch { columns: inputs.to_vec(), rows };
        if self.is_condition {
            return Datum::from(bits_array(self.program.passing(&batch)?)).into_array(rows);
        }
        Ok(self.program.run(&batch)?.columns.remove(0))
    }
}
