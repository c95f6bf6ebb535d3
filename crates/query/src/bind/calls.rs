//! Binds function calls, including the ones that are more than a function of their arguments' values.

use pando_functions::{Aggregate, canonical_name, is_aggregate, respecting_nulls, with_dictionary};
use pando_sql::{self as ast, ExprKind};
use pando_types::{DataType, Field, Result, Value, error, fail};

use super::Binder;
use super::lambda::as_lambda;
use super::scope::{CallOf, Pending, Scope};
use super::surroundings::SERVER_FUNCTIONS;
use crate::plan::Expr;

/// Functions that become an `if`, but keep `LowCardinality` as it does not.
const CHOICES: [&str; 4] = ["nullIf", "ifNotFinite", "caseWithExpression", "transform"];

impl Binder {
    pub(super) fn function(&mut self, function: &ast::Function, scope: &mut Scope) -> Result<Expr> {
        let (name, arguments) = (canonical_name(&function.name), function.arguments.as_slice());
        if let Some(window) = &function.over {
            return self.window_call(function, window, scope);
        }
        if is_aggregate(name) {
            let call = self.call_of(function, scope)?;
            if call.arguments.iter().any(|argument| scope.reads_aggregate_or_window(argument)) {
                fail!(
                    ILLEGAL_AGGREGATION,
                    "The aggregate function {name} has an aggregate or window function inside it"
                );
            }
            let ty = call.resolve()?.result_type().clone();
            return self.defer(Pending::Aggregate(call), ty, scope);
        }
        if !function.parameters.is_empty() || function.nulls.is_some() {
            fail!(
                BAD_ARGUMENTS,
                "Function {name} is not an aggregate function, so it takes no parameters or modifiers"
            );
        }
        if let Some(lambda) = scope.lambda_named(&function.name) {
            let arguments = self.exprs(arguments, scope)?;
            return self.apply_named(&function.name, &lambda, arguments, scope);
        }
        if let Some((first, arrays)) = arguments.split_first()
            && let Some(lambda) = as_lambda(first, name, arrays.len(), scope)
        {
            let arrays = self.exprs(arrays, scope)?;
            return self.higher_order(name, &lambda, arrays, scope);
        }
        match (name, arguments) {
            ("in" | "notIn" | "globalIn" | "globalNotIn", [value, set]) => {
                let found = self.membership(value, set, name.starts_with("global"), scope)?;
                if name.ends_with("otIn") { self.call("not", vec![found]) } else { Ok(found) }
            }
            ("exists", [ast::Expr { kind: ExprKind::Subquery(query), .. }]) => {
                Ok(Expr::constant(DataType::UInt8, self.first_rows(query, 1)?.1.rows > 0))
            }
            _ => {
                let arguments = self.exprs(arguments, scope)?;
                let given: Option<Vec<_>> =
                    CHOICES.contains(&name).then(|| arguments.iter().map(Expr::argument).collect());
                let mut call = self.special_form(name, arguments, scope)?;
                if let Some(given) = given {
                    call.ty = with_dictionary(call.ty, &given);
                }
                Ok(call)
            }
        }
    }

    pub(super) fn call_of(&mut self, function: &ast::Function, scope: &mut Scope) -> Result<CallOf> {
        let name = match function.nulls {
            Some(ast::NullTreatment::Respect) => respecting_nulls(&function.name)?,
            _ => function.name.clone(),
        };
        let constant = |parameter: Expr| parameter.as_constant().cloned();
        let parameters = self.exprs(&function.parameters, scope)?.into_iter().map(constant).collect::<Option<_>>();
        let parameters =
            parameters.ok_or_else(|| error!(BAD_ARGUMENTS, "The parameters of {} must be constants", function.name))?;
        Ok(CallOf { function: name, parameters, arguments: self.exprs(&function.arguments, scope)? })
    }

    fn special_form(&mut self, name: &str, mut arguments: Vec<Expr>, scope: &mut Scope) -> Result<Expr> {
        let lower = name.to_ascii_lowercase();
        match (lower.as_str(), arguments.as_slice()) {
            ("totypename", [value]) => Ok(Expr::string(&crate::shown_type(&value.ty, &self.settings))),
            ("arrayjoin", [array]) => self.defer(Pending::Unnest(array.clone()), unnested_type(&array.ty)?, scope),
            // A time keeps its zone if the new type names none.
            ("cast", [value, ty])
                if let Some(zone) = value.ty.zone()
                    && let Some(Ok(to)) = ty.as_constant().and_then(Value::as_str).map(str::parse::<DataType>)
                    && to.is_time()
                    && to.zone().is_none() =>
            {
                value.clone().cast(&to.base().in_zone(Some(zone)).nullable_if(to.is_nullable()), self.zone)
            }
            ("plus" | "minus", [time, intervals])
                if time.ty.is_date_or_time()
                    && let DataType::Tuple(elements) = intervals.ty.base() =>
            {
                let mut intervals = self.elements_of(intervals, elements.len())?.into_iter();
                intervals.try_fold(time.clone(), |time, interval| self.call(name, vec![time, interval]))
            }
            ("if" | "multiif", [.., otherwise]) => {
                let values = arguments.iter().skip(1).step_by(2).chain([otherwise]);
                let are_constant = values
                    .into_iter()
                    .all(|value| value.as_constant().is_some() && !matches!(value.ty, DataType::FixedString(_)));
                Ok(few_strings(self.call(name, arguments)?, are_constant))
            }
            ("grouping", [_, ..]) => self.defer(Pending::Grouping(arguments), DataType::UInt64, scope),
            ("nullif", [value, unwanted]) => {
                let null = Expr::constant(DataType::Nothing.nullable(), Value::Null);
                self.call("if", vec![self.call("equals", vec![value.clone(), unwanted.clone()])?, null, value.clone()])
            }
            ("ifnotfinite", [value, otherwise]) => {
                self.call("if", vec![self.call("isFinite", vec![value.clone()])?, value.clone(), otherwise.clone()])
            }
            ("casewithexpression", [value, _, _, _, ..]) => {
                let value = value.clone();
                for [candidate, _] in arguments[1..].as_chunks_mut().0 {
                    let test =
                        if candidate.as_constant() == Some(&Value::Null) { "isNotDistinctFrom" } else { "equals" };
                    *candidate = self.call(test, vec![value.clone(), candidate.clone()])?;
                }
                self.call("multiIf", arguments.split_off(1))
            }
            ("transform", [value, from, to, otherwise @ ..]) if otherwise.len() <= 1 => {
                let position = self.call("indexOf", vec![from.clone(), value.clone()])?;
                // A default that stands among the results spares choosing between two columns of strings.
                if let [default] = otherwise
                    && default.as_constant().is_some()
                    && default.ty == DataType::String
                    && to.ty == DataType::array(DataType::String)
                {
                    let all = self.call("arrayPushFront", vec![to.clone(), default.clone()])?;
                    let place = self.call("plus", vec![position, Expr::constant(DataType::UInt64, 1u64)])?;
                    return Ok(few_strings(self.call("arrayElement", vec![all, place])?, true));
                }
                let found = self.call("arrayElement", vec![to.clone(), position.clone()])?;
                let chosen = self.call("if", vec![position, found, otherwise.first().unwrap_or(value).clone()])?;
                Ok(few_strings(chosen, otherwise.first().is_some_and(|otherwise| otherwise.as_constant().is_some())))
            }
            ("shardnum", []) => match scope.find(&["_shard_num".to_owned()]).filter(|_| scope.runs_on_shards) {
                Some((index, _)) => self.column(index, scope),
                None => Ok(Expr::constant(DataType::UInt32, 0u32)),
            },
            ("formatquerysingleline", [text]) if let Some(text) = text.as_constant().and_then(Value::as_bytes) => {
                Ok(Expr::string(&ast::parse_statement(text)?.to_string()))
            }
            ("shardcount", []) => Ok(Expr::constant(DataType::UInt32, scope.shard_count as u64)),
            ("timezone", []) => Ok(Expr::string(self.zone.name())),
            ("now" | "now64" | "today" | "yesterday", _) => self.clock(&lower, arguments),
            (server, _) if SERVER_FUNCTIONS.contains(&server) => self.server_function(&lower, &arguments),
            ("rand" | "rand64" | "randcanonical" | "generateuuidv4", _) => {
                self.consulted_surroundings = true;
                match &self.seed {
                    Some(seed) => self.call(&format!("{}Seeded", name), [&arguments[..], seed].concat()),
                    None => self.call(name, arguments),
                }
            }
            _ => self.call(name, arguments),
        }
    }
}

/// A choice among constant strings is `LowCardinality`, which changes only the name of its type.
fn few_strings(mut choice: Expr, among_constants: bool) -> Expr {
    if among_constants && *choice.ty.base() == DataType::String && choice.as_constant().is_none() {
        choice.ty = DataType::LowCardinality(Box::new(choice.ty));
    }
    choice
}

/// The type of what `arrayJoin` makes of an array or a map.
pub(super) fn unnested_type(ty: &DataType) -> Result<DataType> {
    match ty.base() {
        DataType::Array(member) => Ok((**member).clone()),
        DataType::Map(key, value) => {
            Ok(DataType::Tuple(vec![Field::new("keys", (**key).clone()), Field::new("values", (**value).clone())]))
        }
        _ => fail!(TYPE_MISMATCH, "ARRAY JOIN and arrayJoin take arrays and maps, not {ty}"),
    }
}

impl CallOf {
    pub fn resolve(&self) -> Result<Aggregate> {
        Aggregate::resolve(
            &self.function,
            &self.parameters,
            &self.arguments.iter().map(|argument| argument.ty.clone()).collect::<Vec<_>>(),
        )
    }
}
