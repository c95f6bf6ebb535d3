//! Binds lambdas, and the functions on arrays and maps that take one.

use pando_sql::{self as ast, ExprKind};
use pando_types::{DataType, Result, fail};

use super::Binder;
use super::scope::Scope;
use crate::plan::{Expr, Kind};

pub(super) struct Lambda {
    pub parameters: Vec<String>,
    pub body: ast::Expr,
}

impl Lambda {
    pub fn written_as(expr: &ast::Expr) -> Option<Self> {
        let ExprKind::Lambda { parameters, body } = &expr.kind else { return None };
        Some(Self { parameters: parameters.clone(), body: (**body).clone() })
    }

    /// The lambda that passes its `count` parameters on to a function.
    pub fn calling(function: ast::Function, count: usize) -> Self {
        let parameters: Vec<_> = (0..count).map(|index| format!("#{index}")).collect();
        let call = ast::Function { arguments: parameters.iter().map(ast::Expr::identifier).collect(), ..function };
        Self { parameters, body: ExprKind::Function(Box::new(call)).into() }
    }
}

impl Scope {
    /// As `WITH x -> x + 1 AS name` defines it.
    pub fn lambda_named(&self, name: &str) -> Option<Lambda> {
        Lambda::written_as(self.aliases.get(name).filter(|_| !self.expanding.iter().any(|own| own == name))?)
    }
}

/// The first argument of `function`, if it is a lambda, the name of one, or the name of a function to map with.
pub(super) fn as_lambda(first: &ast::Expr, function: &str, arrays: usize, scope: &Scope) -> Option<Lambda> {
    let ExprKind::Identifier(parts) = &first.kind else { return Lambda::written_as(first) };
    let [name] = parts.as_slice() else { return None };
    if scope.parameters.iter().any(|(own, _)| own == name) {
        return None;
    }
    let is_unknown = !scope.aliases.contains_key(name) && scope.find(parts).is_none();
    let named = || Lambda::calling(ast::Function { name: name.clone(), ..ast::Function::default() }, arrays);
    scope.lambda_named(name).or_else(|| (is_unknown && matches!(function, "arrayMap" | "arrayFilter")).then(named))
}

impl Binder {
    pub(super) fn apply(&mut self, lambda: &Lambda, arguments: Vec<Expr>, scope: &mut Scope) -> Result<Expr> {
        if arguments.len() != lambda.parameters.len() {
            fail!(
                NUMBER_OF_ARGUMENTS_DOESNT_MATCH,
                "The lambda has {} parameters, and is given {} values",
                lambda.parameters.len(),
                arguments.len()
            );
        }
        let outer = scope.parameters.len();
        scope.parameters.extend(lambda.parameters.iter().cloned().zip(arguments));
        let body = self.expr(&lambda.body, scope);
        scope.parameters.truncate(outer);
        body
    }

    pub(super) fn apply_named(
        &mut self,
        name: &str,
        lambda: &Lambda,
        arguments: Vec<Expr>,
        scope: &mut Scope,
    ) -> Result<Expr> {
        scope.expanding.push(name.to_owned());
        let body = self.apply(lambda, arguments, scope);
        scope.expanding.pop();
        body
    }

    pub(super) fn higher_order(
        &mut self,
        name: &str,
        lambda: &Lambda,
        arrays: Vec<Expr>,
        scope: &mut Scope,
    ) -> Result<Expr> {
        let takes_maps = name.starts_with("map");
        let member =
            |array: &Expr| array.ty.element().filter(|_| matches!(array.ty.base(), DataType::Map(..)) == takes_maps);
        let Some(members) = arrays.iter().map(member).collect::<Option<Vec<_>>>().filter(|members| !members.is_empty())
        else {
            fail!(
                ILLEGAL_TYPE_OF_ARGUMENT,
                "Function {name} needs {} after its lambda",
                if takes_maps { "a map" } else { "arrays" }
            );
        };
        let parameters: Vec<_> = members.iter().map(|ty| self.ids.slot(ty.without_low_cardinality())).collect();
        let mut values: Vec<_> = parameters.iter().map(|slot| slot.expr()).collect();
        // Several parameters take a tuple apart, as they do a map's key and value.
        if let ([tuple], 2..) = (values.as_slice(), lambda.parameters.len())
            && let DataType::Tuple(elements) = &tuple.ty
        {
            values = self.elements_of(tuple, elements.len())?;
        }
        let outer = scope.members.len();
        scope.members.extend(parameters.iter().map(|slot| slot.id));
        let body = self.apply(lambda, values, scope);
        scope.members.truncate(outer);
        let (body, first) = (body?, arrays[0].clone());
        let mapped = Expr::new(DataType::array(body.ty.plain().clone()), Kind::Map { parameters, arrays, body });
        match name {
            "arrayMap" => Ok(mapped),
            "mapApply" => match mapped.ty.element() {
                Some(DataType::Tuple(pair)) if pair.len() == 2 => {
                    mapped.cast(&format!("Map({}, {})", pair[0].ty, pair[1].ty).parse()?, self.zone)
                }
                _ => fail!(BAD_ARGUMENTS, "The lambda of mapApply must give a key and a value"),
            },
            "arrayFilter" | "arraySort" | "arrayReverseSort" | "arrayCompact" | "mapFilter" | "mapSort" => {
                self.call(name, vec![mapped, first])
            }
            "arrayFirst" | "arrayLast" | "arrayFirstOrNull" | "arrayLastOrNull" => {
                let end = Expr::constant(DataType::Int8, if name.starts_with("arrayFirst") { 1i8 } else { -1 });
                let element = if name.ends_with("OrNull") { "arrayElementOrNull" } else { "arrayElement" };
                self.call(element, vec![self.call("arrayFilter", vec![mapped, first])?, end])
            }
            "arrayExists" | "arrayAll" | "arrayCount" | "arrayFirstIndex" | "arraySum" | "arrayAvg" | "arrayMin"
            | "arrayMax" | "arrayCumSum" | "arrayDifference" | "mapExists" | "mapAll" => self.call(name, vec![mapped]),
            _ => fail!(UNKNOWN_FUNCTION, "Function {name} with a lambda does not exist or is not supported"),
        }
    }

    pub(super) fn elements_of(&self, tuple: &Expr, count: usize) -> Result<Vec<Expr>> {
        (1..=count as u64)
            .map(|place| self.call("tupleElement", vec![tuple.clone(), Expr::constant(DataType::UInt64, place)]))
            .collect()
    }
}
