//! The names that ClickHouse gives a result's columns: `a + 1` is called `plus(a, 1)`.

use std::fmt::{self, Display, Formatter};

use super::commas;
use super::expr::write_over;
use crate::{Expr, ExprKind, Function};

impl Expr {
    /// The alias, or else the expression with every operator as a call and every aliased part as its alias.
    pub fn column_name(&self) -> String {
        ColumnName(self).to_string()
    }
}

#[derive(Clone)]
struct ColumnName<'a>(&'a Expr);

impl Display for ColumnName<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.0.alias, &self.0.kind) {
            (Some(alias), _) => f.write_str(alias),
            (_, ExprKind::Identifier(parts)) => f.write_str(&parts.join(".")),
            (_, ExprKind::Function(function)) => write_call(f, function),
            (_, ExprKind::Lambda { parameters, body }) => {
                write!(f, "lambda(tuple({}), {})", commas(parameters), ColumnName(body))
            }
            (_, kind) => kind.fmt(f),
        }
    }
}

fn write_call(f: &mut Formatter<'_>, function: &Function) -> fmt::Result {
    let arguments = commas(function.arguments.iter().map(ColumnName));
    match function.name.as_str() {
        "array" => write!(f, "[{arguments}]"),
        "tuple" => write!(f, "({arguments})"),
        name if function.parameters.is_empty() => write!(f, "{name}({arguments})"),
        name => write!(f, "{name}({})({arguments})", commas(function.parameters.iter().map(ColumnName))),
    }?;
    function.over.as_ref().map_or(Ok(()), |window| write_over(f, window, &|expr, f| ColumnName(expr).fmt(f)))
}
