//! Binds function calls, including the ones that are more than a function of their arguments' values.

use std::time::UNIX_EPOCH;

use pando_functions::{Aggregate, canonical_name, is_aggregate};
use pando_sql::{self as ast, ExprKind};
use pando_types::{DataType, Result, Value, error, fail};

use super::Binder;
use super::scope::{CallOf, Pending, Scope};
use crate::plan::{Expr, Kind};

/// Functions whose value comes from the server that took the query, in lower case.
pub(super) const SERVER_FUNCTIONS: [&str; 11] = [
    "currentdatabase",
    "database",
    "currentuser",
    "user",
    "getmacro",
    "getsetting",
    "hostname",
    "displayname",
    "version",
    "revision",
    "uptime",
];

impl Binder {
    pub(super) fn function(&mut self, function: &ast::Function, scope: &mut Scope) -> Result<Expr> {
        let (name, arguments) = (canonical_name(&function.name), function.arguments.as_slice());
        if let Some(window) = &function.over {
            return self.window_call(function, window, scope);
        }
        if is_aggregate(name) {
            let call = self.call_of(function, scope)?;
            if call
                .arguments
                .iter()
                .any(|argument| scope.reads(argument, |pending| !matches!(pending, Pending::Unnest(_))))
            {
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
        if let Some((ast::Expr { kind: ExprKind::Lambda { parameters, body }, .. }, arrays)) = arguments.split_first() {
            let arrays = self.exprs(arrays, scope)?;
            return self.higher_order(name, parameters, body, arrays, scope);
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
                self.special_form(name, arguments, scope)
            }
        }
    }

    pub(super) fn call_of(&mut self, function: &ast::Function, scope: &mut Scope) -> Result<CallOf> {
        if function.nulls == Some(ast::NullTreatment::Respect) {
            fail!(NOT_IMPLEMENTED, "RESPECT NULLS is not supported");
        }
        let constant = |parameter: Expr| parameter.as_constant().cloned();
        let parameters = self.exprs(&function.parameters, scope)?.into_iter().map(constant).collect::<Option<_>>();
        let parameters =
            parameters.ok_or_else(|| error!(BAD_ARGUMENTS, "The parameters of {} must be constants", function.name))?;
        Ok(CallOf { function: function.name.clone(), parameters, arguments: self.exprs(&function.arguments, scope)? })
    }

    fn special_form(&mut self, name: &str, mut arguments: Vec<Expr>, scope: &mut Scope) -> Result<Expr> {
        let lower = name.to_ascii_lowercase();
        match (lower.as_str(), arguments.as_slice()) {
            ("totypename", [value]) => Ok(Expr::string(&value.ty.to_string())),
            ("arrayjoin", [array]) => {
                let member = array
                    .ty
                    .element()
                    .ok_or_else(|| error!(TYPE_MISMATCH, "arrayJoin takes an array, not {}", array.ty))?;
                self.defer(Pending::Unnest(array.clone()), member, scope)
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
                    *candidate = self.call("equals", vec![value.clone(), candidate.clone()])?;
                }
                self.call("multiIf", arguments.split_off(1))
            }
            ("transform", [value, from, to, otherwise @ ..]) if otherwise.len() <= 1 => {
                let position = self.call("indexOf", vec![from.clone(), value.clone()])?;
                let found = self.call("arrayElement", vec![to.clone(), position.clone()])?;
                self.call("if", vec![position, found, otherwise.first().unwrap_or(value).clone()])
            }
            ("timezone", []) => Ok(Expr::string(self.zone.name())),
            ("now" | "now64" | "today" | "yesterday" | "current_timestamp" | "current_date", _) => {
                self.clock(&lower, arguments)
            }
            (server, _) if SERVER_FUNCTIONS.contains(&server) => self.server_function(&lower, &arguments),
            ("rand" | "rand32" | "rand64" | "randcanonical" | "generateuuidv4", _) => {
                self.consulted_surroundings = true;
                match &self.seed {
                    Some(seed) => {
                        self.call(&format!("{}Seeded", lower.trim_end_matches("32")), [&arguments[..], seed].concat())
                    }
                    None => self.call(name, arguments),
                }
            }
            _ => self.call(name, arguments),
        }
    }

    /// Every call in a query reads the same instant.
    fn clock(&mut self, name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
        self.consulted_surroundings = true;
        let nanoseconds = self.now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
        if name == "now64" && arguments.is_empty() {
            arguments.push(Expr::constant(DataType::UInt8, 3u8));
        }
        arguments.insert(0, Expr::constant(DataType::DateTime64 { scale: 9, zone: None }, nanoseconds));
        match name {
            "now64" => self.call("toDateTime64", arguments),
            "today" | "current_date" => self.call("toDate", arguments),
            "yesterday" => {
                self.call("minus", vec![self.call("toDate", arguments)?, Expr::constant(DataType::UInt8, 1u8)])
            }
            _ => self.call("toDateTime", arguments),
        }
    }

    fn server_function(&mut self, name: &str, arguments: &[Expr]) -> Result<Expr> {
        self.consulted_surroundings = true;
        let context = self.context()?;
        let argument = match (name.starts_with("get"), arguments) {
            (false, []) => "",
            (true, [only]) if let Some(text) = only.as_constant().and_then(Value::as_str) => text,
            _ => fail!(
                BAD_ARGUMENTS,
                "getMacro and getSetting take one constant string, and the other server functions nothing"
            ),
        };
        let ask = |function| context.catalog.server_value(function, argument, &context);
        let number = |text: String| Expr::string(&text).cast(&DataType::UInt32, self.zone);
        Ok(Expr::string(&match name {
            "currentdatabase" | "database" => context.database.clone(),
            "currentuser" | "user" => context.user.clone(),
            "getmacro" => ask("getMacro")?,
            "getsetting" => ask("getSetting")?,
            "hostname" => ask("hostName")?,
            "displayname" => ask("displayName")?,
            "version" => ask("version")?,
            _ => return number(ask(name)?),
        }))
    }

    fn higher_order(
        &mut self,
        name: &str,
        names: &[String],
        body: &ast::Expr,
        arrays: Vec<Expr>,
        scope: &mut Scope,
    ) -> Result<Expr> {
        let members =
            arrays.iter().map(|array| array.ty.element().filter(|_| matches!(array.ty.base(), DataType::Array(_))));
        let Some(members) =
            members.collect::<Option<Vec<_>>>().filter(|members| members.len() == names.len() && !names.is_empty())
        else {
            fail!(ILLEGAL_TYPE_OF_ARGUMENT, "Function {name} needs one array for each parameter of its lambda");
        };
        let parameters: Vec<_> = members.into_iter().map(|ty| self.ids.slot(ty.plain().clone())).collect();
        let outer = scope.parameters.len();
        scope.parameters.extend(names.iter().cloned().zip(parameters.iter().cloned()));
        let body = self.expr(body, scope);
        scope.parameters.truncate(outer);
        let (body, first) = (body?, arrays[0].clone());
        let mapped = Expr::new(DataType::array(body.ty.plain().clone()), Kind::Map { parameters, arrays, body });
        match name {
            "arrayMap" => Ok(mapped),
            "arrayFilter" | "arraySort" | "arrayReverseSort" => self.call(name, vec![mapped, first]),
            "arrayFirst" | "arrayLast" => {
                let end = Expr::constant(DataType::Int8, if name == "arrayFirst" { 1i8 } else { -1 });
                self.call("arrayElement", vec![self.call("arrayFilter", vec![mapped, first])?, end])
            }
            "arrayExists" | "arrayAll" | "arrayCount" | "arrayFirstIndex" | "arraySum" | "arrayAvg" | "arrayMin"
            | "arrayMax" => self.call(name, vec![mapped]),
            _ => fail!(UNKNOWN_FUNCTION, "Function {name} with a lambda does not exist or is not supported"),
        }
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
