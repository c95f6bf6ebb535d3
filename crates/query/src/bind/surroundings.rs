//! Binds the functions that read the clock or the server. Each call becomes a constant.

use std::time::UNIX_EPOCH;

use pando_sql as ast;
use pando_types::{DataType, Result, Value, fail};

use super::Binder;
use crate::plan::Expr;

/// Functions whose value comes from the server that took the query, in lower case.
pub(super) const SERVER_FUNCTIONS: [&str; 10] = [
    "tcpport",
    "currentdatabase",
    "currentuser",
    "getmacro",
    "getsetting",
    "hostname",
    "displayname",
    "version",
    "revision",
    "uptime",
];

impl Binder {
    /// Every call in a query reads the same instant.
    pub(super) fn clock(&mut self, name: &str, mut arguments: Vec<Expr>) -> Result<Expr> {
        self.consulted_surroundings = true;
        let nanoseconds = self.now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64;
        if name == "now64" && arguments.is_empty() {
            arguments.push(Expr::constant(DataType::UInt8, 3u8));
        }
        arguments.insert(0, Expr::constant(DataType::DateTime64 { scale: 9, zone: None }, nanoseconds));
        match name {
            "now64" => self.call("toDateTime64", arguments),
            "today" => self.call("toDate", arguments),
            "yesterday" => {
                self.call("minus", vec![self.call("toDate", arguments)?, Expr::constant(DataType::UInt8, 1u8)])
            }
            _ => self.call("toDateTime", arguments),
        }
    }

    pub(super) fn server_function(&mut self, name: &str, arguments: &[Expr]) -> Result<Expr> {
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
            "currentdatabase" => context.database.clone(),
            "currentuser" => context.user.clone(),
            "getmacro" => ask("getMacro")?,
            "getsetting" => match ask("getSetting")? {
                text if let Ok(value) = ast::parse_expression(&text)
                    && let Some(value) = value.as_literal() =>
                {
                    return Ok(super::expr::literal(value));
                }
                text => text,
            },
            "tcpport" => return Expr::string(&ask("tcpPort")?).cast(&DataType::UInt16, self.zone),
            "hostname" => ask("hostName")?,
            "displayname" => ask("displayName")?,
            "version" => ask("version")?,
            _ => return number(ask(name)?),
        }))
    }
}
