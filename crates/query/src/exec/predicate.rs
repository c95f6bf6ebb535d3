//! Tells storage what it can of a filter: something that holds for every row that passes.

use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Arc;
use std::time::SystemTime;

use pando_functions::{Argument, Function, LikePart, comparison_type, exact_constant, like_parts};
use pando_storage::{Predicate, RisingFunction, Subject, TableSchema, Test};
use pando_types::{DataType, TimeZone, Value};

use super::Sets;
use crate::bind::Binder;
use crate::plan::{Expr, Kind, Slot};

/// Sorting a set costs more than it is likely to save above this size, or a hundred times this for a key's column.
const MAX_SET_MEMBERS: usize = 10_000;

pub(crate) struct Translator<'a> {
    pub columns: &'a [(String, Slot)],
    pub schema: Option<&'a TableSchema>,
    pub sets: &'a Sets,
    pub zone: TimeZone,
}

/// The values outside which a column cannot be in any row that passes, if the predicate lists them.
pub fn required_values(predicate: &Predicate, column: &str) -> Option<Vec<Value>> {
    let mut values = match predicate {
        Predicate::And(all) => all.iter().filter_map(|each| required_values(each, column)).min_by_key(Vec::len)?,
        Predicate::Or(any) => {
            any.iter().map(|each| required_values(each, column)).collect::<Option<Vec<_>>>()?.concat()
        }
        Predicate::Test(Subject::Column(name), Test::In(values)) if name == column => values.to_vec(),
        Predicate::Test(..) => return None,
    };
    values.sort();
    values.dedup();
    Some(values)
}

impl Translator<'_> {
    pub fn all_of(&self, conditions: &[Expr]) -> Predicate {
        let known = conditions.iter().filter_map(|condition| self.translate(condition, true));
        Predicate::And(known.collect())
    }

    /// What holds where `condition` is `truth`. NULL is neither.
    fn translate(&self, condition: &Expr, truth: bool) -> Option<Predicate> {
        if let Kind::In { value, set } = &*condition.kind {
            let (members, subjects) = (self.sets.get(set).ok()?, self.subjects(value));
            let is_key = |subject: &Subject| matches!(subject, Subject::Column(name) if self.schema.is_none_or(|schema| schema.sorting_key.first() == Some(name)));
            if !truth
                || subjects.is_empty()
                || members.len() > MAX_SET_MEMBERS * if subjects.iter().any(is_key) { 100 } else { 1 }
            {
                return None;
            }
            let mut values = Value::all_of(&members.keys().ok()?[0]);
            values.sort();
            values.dedup();
            return self.test(value, Test::In(values.into()));
        }
        let Some((function, arguments)) = condition.as_call() else {
            return self.comparison("notEquals", condition, &Expr::constant(DataType::UInt8, 0u8), truth);
        };
        let text = |argument: &Expr| argument.as_constant()?.as_bytes().map(<[u8]>::to_vec);
        let contains = |bytes, whole_start, whole_end| Test::Contains { bytes, whole_start, whole_end };
        match (function, arguments) {
            ("not", [operand]) => self.translate(operand, !truth),
            ("and" | "or", _) => {
                let each = arguments.iter().map(|argument| self.translate(argument, truth));
                if (function == "and") == truth {
                    Some(Predicate::And(each.flatten().collect()))
                } else {
                    each.collect::<Option<_>>().map(Predicate::Or)
                }
            }
            ("isNull" | "isNotNull", [operand]) => {
                self.test(operand, if (function == "isNull") == truth { Test::IsNull } else { Test::IsNotNull })
            }
            ("equals" | "notEquals" | "less" | "lessOrEquals" | "greater" | "greaterOrEquals", [left, right]) => {
                if left.as_constant().is_none() {
                    return self.comparison(function, left, right, truth);
                }
                let mirrored = if function.starts_with("less") {
                    function.replace("less", "greater")
                } else {
                    function.replace("greater", "less")
                };
                self.comparison(&mirrored, right, left, truth)
            }
            (_, [subject, operand]) if truth && *subject.ty.base() == DataType::String => match function {
                "like" => self.like(subject, &like_parts(&text(operand)?)),
                "startsWith" => self.like(subject, &[LikePart::Text(text(operand)?), LikePart::AnyText]),
                "endsWith" => self.test(subject, contains(text(operand)?, false, true)),
                "hasToken" => self.test(subject, contains(text(operand)?, true, true)),
                _ => None,
            },
            ("has", [array, member]) if truth && matches!(array.ty.base(), DataType::Array(_)) => {
                let member =
                    exact_constant(member.as_constant()?, &member.ty, &array.ty.element()?, self.zone).ok()??;
                self.test(array, Test::Has(member.clone())).filter(|_| !member.is_null())
            }
            _ => None,
        }
    }

    fn like(&self, subject: &Expr, parts: &[LikePart]) -> Option<Predicate> {
        let mut tests = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            let LikePart::Text(bytes) = part else { continue };
            tests.push(Test::Contains {
                bytes: bytes.clone(),
                whole_start: index == 0,
                whole_end: index + 1 == parts.len(),
            });
            if index == 0 {
                let after = bytes
                    .iter()
                    .rposition(|&byte| byte < u8::MAX)
                    .map(|last| [&bytes[..last], &[bytes[last] + 1]].concat());
                tests.push(Test::Range(
                    Included(Value::Bytes(bytes.clone())),
                    after.map_or(Unbounded, |after| Excluded(Value::Bytes(after))),
                ));
            }
        }
        Some(Predicate::And(tests.into_iter().filter_map(|test| self.test(subject, test)).collect()))
    }

    fn comparison(&self, function: &str, subject: &Expr, operand: &Expr, truth: bool) -> Option<Predicate> {
        let (given, ty) = (operand.as_constant()?, subject.ty.base());
        // NaN fails a comparison and its opposite, padding makes different strings equal, and so do NULLs in tuples.
        let is_irregular =
            given.as_f64().is_some_and(f64::is_nan) || !truth && ty.is_float() || given.as_slice().is_some();
        if given.is_null() || is_irregular || *ty == DataType::String && operand.ty.base() != ty {
            return None;
        }
        let is_plain = |ty: &DataType| ty.is_integer() || ty.is_float();
        let value = match exact_constant(given, &operand.ty, ty, self.zone).ok()? {
            Some(value) => value,
            None if is_plain(ty) && is_plain(&operand.ty) => given.clone(),
            None => {
                let common = comparison_type(ty, operand.ty.base())
                    .ok()
                    .filter(|common| common != ty && common == operand.ty.base())?;
                let widened = subject.clone().cast(&common.nullable_if(subject.ty.is_nullable()), self.zone).ok()?;
                return self.comparison(function, &widened, operand, truth);
            }
        };
        let test = match (function, truth) {
            ("equals", true) | ("notEquals", false) => Test::In([value].into()),
            ("equals" | "notEquals", _) => Test::NotEqual(value),
            ("less", true) | ("greaterOrEquals", false) => Test::Range(Unbounded, Excluded(value)),
            ("lessOrEquals", true) | ("greater", false) => Test::Range(Unbounded, Included(value)),
            ("greater", true) | ("lessOrEquals", false) => Test::Range(Excluded(value), Unbounded),
            _ => Test::Range(Included(value), Unbounded),
        };
        self.test(subject, test)
    }

    fn test(&self, subject: &Expr, test: Test) -> Option<Predicate> {
        let tests: Vec<_> =
            self.subjects(subject).into_iter().map(|subject| Predicate::Test(subject, test.clone())).collect();
        (!tests.is_empty()).then_some(Predicate::And(tests))
    }

    /// Each of the ways in which storage can know an expression.
    fn subjects(&self, expr: &Expr) -> Vec<Subject> {
        if let Some(name) = self.name_of(expr) {
            return vec![Subject::Column(name)];
        }
        let Some(schema) = self.schema.filter(|_| !expr.is_volatile()) else { return Vec::new() };
        let members = schema
            .partition_key
            .iter()
            .chain(&schema.sorting_key)
            .chain(schema.indexes.iter().flat_map(|index| &index.expressions));
        let same = members.filter(|sql| {
            schema.column(sql).is_none_or(|column| !column.is_stored())
                && self.bound(sql, schema).as_ref() == Some(expr)
        });
        same.cloned()
            .map(Subject::Expression)
            .chain(self.rising(expr).map(|(name, function)| Subject::Rising(name, function)))
            .collect()
    }

    fn name_of(&self, expr: &Expr) -> Option<String> {
        let id = expr.as_column()?;
        self.columns.iter().find(|(_, slot)| slot.id == id).map(|(name, _)| name.clone())
    }

    /// One of the schema's expressions, over the scan's columns if it has all that are needed.
    fn bound(&self, sql: &str, schema: &TableSchema) -> Option<Expr> {
        let parsed = pando_sql::parse_expression(sql).ok()?;
        let (expr, stored) =
            Binder::detached(self.zone, SystemTime::now()).table_expression(&parsed, &schema.columns, None).ok()?;
        let read = expr.columns();
        let own =
            |(name, slot): &(String, Slot)| Some((slot.id, self.columns.iter().find(|(own, _)| own == name)?.1.expr()));
        Some(
            expr.substitute(
                &stored.iter().filter(|(_, slot)| read.contains(&slot.id)).map(own).collect::<Option<_>>()?,
            ),
        )
    }

    fn rising(&self, expr: &Expr) -> Option<(String, RisingFunction)> {
        if let Some(name) = self.name_of(expr) {
            return Some((name, RisingFunction(Arc::new(|value| Some(value.clone())))));
        }
        let (name, operands) = expr
            .as_call()
            .filter(|(_, operands)| operands.iter().skip(1).all(|other| other.as_constant().is_some()))?;
        let arguments: Vec<Argument> = operands.iter().map(Expr::argument).collect();
        let function = Function::resolve(name, &arguments, self.zone).ok().filter(Function::is_rising)?;
        let (column, RisingFunction(inner)) = self.rising(operands.first()?)?;
        let apply = move |value: &Value| {
            let mut arguments = arguments.clone();
            arguments[0].constant = Some(inner(value)?);
            function.call_on_constants(&arguments).ok()
        };
        Some((column, RisingFunction(Arc::new(apply))))
    }
}
