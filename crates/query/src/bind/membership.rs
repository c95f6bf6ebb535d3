//! Binds `IN`, whose right side is a list, a subquery or a table.

use std::sync::Arc;

use pando_functions::{comparison_type, exact_constant};
use pando_sql::{self as ast, ExprKind, Query, Select, TableName, TableSource};
use pando_types::{DataType, Result, Value, fail};

use super::Binder;
use super::scope::Scope;
use crate::Source;
use crate::batch::Batch;
use crate::plan::{Expr, Node, Plan, Set};
use crate::settings::DISTRIBUTED_PRODUCT_MODE;

/// The query that the right side of `IN` stands for, if it is a subquery, or a name that `is_known` doesn't know.
pub(super) fn as_subquery(right: &ast::Expr, is_known: impl Fn(&[String]) -> bool) -> Option<Query> {
    let table = match &right.kind {
        ExprKind::Subquery(query) => return Some((**query).clone()),
        ExprKind::Identifier(parts) if is_known(parts) => return None,
        ExprKind::Identifier(parts) => match parts.as_slice() {
            [table] => TableName { database: None, table: table.clone() },
            [database, table] => TableName::new(database, table),
            _ => return None,
        },
        _ => return None,
    };
    Some(
        Select {
            projection: vec![ast::Expr::asterisk()],
            from: Some(TableSource::Table(table).into()),
            ..Select::default()
        }
        .into(),
    )
}

fn tuple_depth(ty: &DataType) -> usize {
    if let DataType::Tuple(elements) = ty.base() {
        1 + elements.first().map_or(0, |first| tuple_depth(&first.ty))
    } else {
        0
    }
}

fn holds_null(value: &Value) -> bool {
    value.is_null() || matches!(value, Value::Tuple(members) if members.iter().any(Value::is_null))
}

impl Binder {
    pub(super) fn membership(
        &mut self,
        value: &ast::Expr,
        right: &ast::Expr,
        global: bool,
        scope: &mut Scope,
    ) -> Result<Expr> {
        let value = self.expr(value, scope)?;
        let of_dictionary = value.ty.is_low_cardinality();
        let right = match &right.kind {
            ExprKind::Identifier(parts) if self.names_an_alias(parts, scope) => {
                scope.aliases[&parts[0]].as_ref().clone()
            }
            _ => right.clone(),
        };
        let mut found = match as_subquery(&right, |parts| {
            scope.find(parts).is_some() || scope.parameters.iter().any(|(name, _)| *name == parts[0])
        }) {
            Some(query) => self.in_subquery(value, &query, global || !scope.runs_on_shards),
            None => {
                let list = self.expr(&right, scope)?;
                self.in_list(value, list)
            }
        }?;
        if of_dictionary && found.as_call().is_none() {
            found.ty = DataType::LowCardinality(Box::new(found.ty));
        }
        Ok(found)
    }

    fn in_list(&mut self, value: Expr, list: Expr) -> Result<Expr> {
        let (ty, is_list) = (value.ty.base().clone(), tuple_depth(&list.ty) > tuple_depth(&value.ty));
        let members: Vec<(&DataType, &Value)> = match (list.ty.base(), list.as_constant()) {
            (DataType::Array(element), Some(Value::Array(members)))
                if ty.element().is_none() || element.element().is_some() =>
            {
                members.iter().map(|member| (&**element, member)).collect()
            }
            (DataType::Tuple(elements), Some(Value::Tuple(members))) if is_list || elements.is_empty() => {
                elements.iter().map(|element| &element.ty).zip(members).collect()
            }
            (_, Some(only)) => vec![(&list.ty, only)],
            (DataType::Array(_), None) if ty.element().is_none() => return self.call("has", vec![list, value]),
            (_, None) => return self.equals_any(value, list, is_list),
        };
        let convert = |(from, member): (&DataType, &Value)| exact_constant(member, from, &ty, self.zone).transpose();
        let members = members
            .into_iter()
            .filter(|(_, member)| !holds_null(member))
            .filter(|_| ty != DataType::Nothing)
            .filter_map(convert);
        let members = members.collect::<Result<Vec<_>>>()?;
        if let Some(constant) = value.as_constant() {
            return Ok(Expr::constant(
                if ty == DataType::Nothing {
                    ty.nullable()
                } else {
                    DataType::UInt8.nullable_if(value.ty.is_nullable())
                },
                (!constant.is_null()).then(|| members.contains(constant)),
            ));
        }
        let batch = Batch { columns: vec![Value::to_array(&ty, &members)?], rows: members.len() };
        let plan = Plan::from(Node::Values { columns: vec![self.ids.slot(ty)], batch });
        Ok(value.within(Arc::new(Set { id: self.ids.next(), plan, global: false })))
    }

    /// For a list that is not constant.
    fn equals_any(&self, value: Expr, list: Expr, is_list: bool) -> Result<Expr> {
        let members = list
            .as_call()
            .filter(|(name, _)| is_list && *name == "tuple")
            .map_or(std::slice::from_ref(&list), |(_, members)| members);
        let never = Expr::constant(DataType::UInt8, 0u8);
        let tests = members.iter().map(|member| {
            self.call("ifNull", vec![self.call("equals", vec![value.clone(), member.clone()])?, never.clone()])
        });
        let found = self.call("or", tests.chain([Ok(never.clone())]).collect::<Result<_>>()?)?;
        let null = Expr::constant(DataType::Nothing.nullable(), Value::Null);
        if value.ty.is_nullable() {
            self.call("if", vec![self.call("isNull", vec![value])?, null, found])
        } else {
            Ok(found)
        }
    }

    fn in_subquery(&mut self, value: Expr, query: &Query, global: bool) -> Result<Expr> {
        let plan = self.subquery(query)?.plan;
        let (plan, global) = self.right_side(plan, global)?;
        let columns: Vec<_> = plan.outputs().iter().map(|slot| slot.expr()).collect();
        let nullable = columns.iter().filter(|column| column.ty.is_nullable());
        let plan =
            plan.filter(nullable.map(|column| self.call("isNotNull", vec![column.clone()])).collect::<Result<_>>()?);
        let member = match (columns.as_slice(), value.ty.base()) {
            ([only], _) => only.clone(),
            (several, DataType::Tuple(elements)) if elements.len() == several.len() => self.call("tuple", columns)?,
            _ => fail!(NUMBER_OF_COLUMNS_DOESNT_MATCH, "The two sides of IN have different numbers of columns"),
        };
        // Strings are read as values of the left side's type, as they are in a list.
        let common = comparison_type(&value.ty, &member.ty)
            .or_else(|error| if member.ty.is_string() { Ok(value.ty.clone()) } else { Err(error) })?;
        let common = common.base().clone();
        let member = self.call("assumeNotNull", vec![member])?.cast(&common, self.zone)?;
        let plan = self.project(plan, [member]);
        let value = if *value.ty.base() == common {
            value
        } else {
            value.clone().cast(&common.nullable_if(value.ty.is_nullable()), self.zone)?
        };
        Ok(value.within(Arc::new(Set { id: self.ids.next(), plan, global })))
    }

    /// Settles whether the right side of `IN` or `JOIN` is computed once, or by each shard over its own rows.
    pub(super) fn right_side(&self, plan: Plan, global: bool) -> Result<(Plan, bool)> {
        let is_unnamed =
            |node: &Node| matches!(node, Node::Scan(scan) if scan.name.is_none() && !node.is_distributed_scan());
        if global || plan.any(&is_unnamed) {
            return Ok((plan, true));
        }
        if !plan.any(&Node::is_distributed_scan) {
            return Ok((plan, false));
        }
        let mut to_local = |mut plan: Plan| {
            if let Node::Scan(scan) = &mut plan.node
                && let Some(Source::Distributed(distributed)) =
                    scan.source.take_if(|source| matches!(source, Source::Distributed(_)))
            {
                scan.name = Some((distributed.table.database, distributed.table.table));
            }
            Ok(plan)
        };
        match self.settings.get(DISTRIBUTED_PRODUCT_MODE).as_str() {
            "global" | "allow" => Ok((plan, true)),
            "local" => Ok((plan.transform(&mut to_local)?, false)),
            "deny" => fail!(
                QUERY_IS_PROHIBITED,
                "distributed_product_mode = 'deny' refuses a Distributed table in IN or JOIN without GLOBAL"
            ),
            other => {
                fail!(BAD_ARGUMENTS, "distributed_product_mode is 'global', 'allow', 'local' or 'deny', not '{other}'")
            }
        }
    }
}
