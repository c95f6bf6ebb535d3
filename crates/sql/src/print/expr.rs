//! Expressions as SQL.

use std::fmt::{self, Display, Formatter};

use super::{Name, Quoted, clause, commas, is_word, joined, names, when, write_quoted};
use crate::keywords::starts_expression;
use crate::operators::{Operator, Precedence, printed_as};
use crate::{
    ColumnMatcher, ColumnTransformer, Columns, Expr, ExprKind, Frame, FrameBound, FrameUnits, Function, Literal,
    NullTreatment, Window,
};

/// Prints `expr AS alias` bare, as in a select list.
impl Display for Expr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (&self.alias, &self.kind) {
            (None, kind) => kind.fmt(f),
            (Some(alias), ExprKind::Lambda { .. }) => write!(f, "({}) AS {}", self.kind, Name(alias)),
            (Some(alias), kind) => write!(f, "{kind} AS {}", Name(alias)),
        }
    }
}

/// An expression where the grammar takes no alias.
pub(super) fn bare(expr: &Expr) -> impl Display + Clone {
    Enclosed(expr, expr.alias.is_some())
}

/// An expression beside an operator. A nested operator gets parentheses even where precedence makes them needless.
pub(super) fn operand(expr: &Expr) -> impl Display + Clone {
    let compound = match &expr.kind {
        ExprKind::Function(function) => !matches!(form(function), Form::Call | Form::Brackets(..) | Form::Element(..)),
        ExprKind::Lambda { .. } | ExprKind::Columns(_) => true,
        _ => false,
    };
    Enclosed(expr, compound || expr.alias.is_some())
}

#[derive(Clone)]
struct Enclosed<'a>(&'a Expr, bool);

impl Display for Enclosed<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.1 { write!(f, "({})", self.0) } else { self.0.fmt(f) }
    }
}

impl Display for ExprKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(literal) => literal.fmt(f),
            Self::Identifier(parts) => joined(names(parts), ".").fmt(f),
            Self::Function(function) => function.fmt(f),
            Self::Lambda { parameters, body } => match &parameters[..] {
                [parameter] => write!(f, "{} -> {}", Name(parameter), bare(body)),
                _ => write!(f, "({}) -> {}", commas(names(parameters)), bare(body)),
            },
            Self::Subquery(query) => write!(f, "({query})"),
            Self::Columns(columns) => columns.fmt(f),
            Self::Parameter { name, ty } => write!(f, "{{{}:{ty}}}", Name(name)),
        }
    }
}

impl Display for Literal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("NULL"),
            Self::Bool(value) => value.fmt(f),
            Self::UInt(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) if value.is_nan() => f.write_str("nan"),
            Self::Float(value) if value != 0.0 && !(1e-6..1e21).contains(&value.abs()) => write!(f, "{value:e}"),
            // The dot keeps a whole number a float.
            Self::Float(value) => write!(f, "{value}{}", when(value.fract() == 0.0, ".")),
            Self::String(ref bytes) => Quoted(bytes).fmt(f),
        }
    }
}

/// How a call is written.
enum Form<'a> {
    Call,
    Infix(&'static Operator),
    Prefix(&'static str, &'a Expr),
    Postfix(&'a Expr, &'static str),
    Brackets(char, char),
    Element(&'a Expr, &'a Expr),
}

fn form(function: &Function) -> Form<'_> {
    if !function.parameters.is_empty() || function.nulls.is_some() || function.over.is_some() {
        return Form::Call;
    }
    match (function.name.as_str(), &function.arguments[..]) {
        ("not", [operand]) => Form::Prefix("NOT ", operand),
        ("negate", [operand]) if operand.as_literal().is_none() => Form::Prefix("-", operand),
        ("isNull", [operand]) => Form::Postfix(operand, " IS NULL"),
        ("isNotNull", [operand]) => Form::Postfix(operand, " IS NOT NULL"),
        ("array", _) => Form::Brackets('[', ']'),
        ("tuple", [_, _, ..]) => Form::Brackets('(', ')'),
        ("arrayElement", [array, index]) if array.as_literal().is_none() => Form::Element(array, index),
        (name, arguments) => printed_as(name, arguments.len()).map_or(Form::Call, Form::Infix),
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match form(self) {
            Form::Call => write_call(f, self),
            Form::Infix(operator) => write_infix(f, operator, &self.arguments),
            Form::Prefix(operator, expr) => write!(f, "{operator}{}", operand(expr)),
            Form::Postfix(expr, operator) => write!(f, "{}{operator}", operand(expr)),
            Form::Brackets(open, close) => write!(f, "{open}{}{close}", commas(&self.arguments)),
            Form::Element(array, index) => write!(f, "{}[{index}]", operand(array)),
        }
    }
}

fn write_infix(f: &mut Formatter<'_>, operator: &Operator, arguments: &[Expr]) -> fmt::Result {
    let (first, rest) = (&arguments[0], &arguments[1..]);
    // `a + b + c` stays flat, or a long sum would be too deep to parse again.
    let continues_run = first.alias.is_none()
        && operator.precedence >= Precedence::Sum
        && matches!(first.as_function().map(form), Some(Form::Infix(inner)) if inner.precedence == operator.precedence);
    if continues_run { first.fmt(f) } else { operand(first).fmt(f) }?;
    rest.iter().try_for_each(|expr| match operator.is_membership() && expr.as_literal().is_some() {
        true => write!(f, " {} ({expr})", operator.text),
        false => write!(f, " {} {}", operator.text, operand(expr)),
    })
}

fn write_call(f: &mut Formatter<'_>, function: &Function) -> fmt::Result {
    let Function { name, parameters, arguments, nulls, over } = function;
    if is_word(name) && !starts_expression(name) { f.write_str(name) } else { write_quoted(f, name.as_bytes(), '`') }?;
    if !parameters.is_empty() {
        write!(f, "({})", commas(parameters))?;
    }
    // In `CAST(x AS y, …)` and its kin, a bare alias could be read as part of the special syntax.
    write!(f, "({})", commas(arguments.iter().map(bare)))?;
    match nulls {
        Some(NullTreatment::Respect) => f.write_str(" RESPECT NULLS")?,
        Some(NullTreatment::Ignore) => f.write_str(" IGNORE NULLS")?,
        None => {}
    }
    over.as_ref().map_or(Ok(()), |window| write_over(f, window, &|expr, f| bare(expr).fmt(f)))
}

/// How the expressions in a window are written: as SQL, or as the names of columns.
pub(super) type WriteExpr<'a> = &'a dyn Fn(&Expr, &mut Formatter<'_>) -> fmt::Result;

pub(super) fn write_over(f: &mut Formatter<'_>, window: &Window, write: WriteExpr<'_>) -> fmt::Result {
    match window {
        Window { base: Some(base), partition_by, order_by, frame: None }
            if partition_by.is_empty() && order_by.is_empty() =>
        {
            write!(f, " OVER {}", Name(base))
        }
        _ => write!(f, " OVER {}", window_text(window, write)),
    }
}

pub(super) fn window_text(window: &Window, write: WriteExpr<'_>) -> String {
    let text = |expr: &Expr| fmt::from_fn(|f| write(expr, f)).to_string();
    let bound = |bound: &FrameBound| {
        let distance = |offset: &Option<Expr>| offset.as_ref().map_or("UNBOUNDED".to_owned(), text);
        match bound {
            FrameBound::Preceding(offset) => format!("{} PRECEDING", distance(offset)),
            FrameBound::CurrentRow => "CURRENT ROW".to_owned(),
            FrameBound::Following(offset) => format!("{} FOLLOWING", distance(offset)),
        }
    };
    let frame = |Frame { units, start, end }: &Frame| {
        let units = match units {
            FrameUnits::Rows => "ROWS",
            FrameUnits::Range => "RANGE",
            FrameUnits::Groups => "GROUPS",
        };
        format!("{units} BETWEEN {} AND {}", bound(start), bound(end))
    };
    let order = window.order_by.iter().map(|key| format!("{}{}", text(&key.expr), super::query::ordering(key)));
    let clauses = format!(
        "{}{}{}{}",
        clause(" ", window.base.as_deref().map(|base| Name(base).to_string())),
        clause(" PARTITION BY ", window.partition_by.iter().map(text)),
        clause(" ORDER BY ", order),
        clause(" ", window.frame.as_ref().map(frame)),
    );
    format!("({})", clauses.trim_start())
}

impl Display for Columns {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        names(&self.qualifier).try_for_each(|name| write!(f, "{name}."))?;
        match &self.matcher {
            ColumnMatcher::All => f.write_str("*"),
            ColumnMatcher::Pattern(pattern) => write!(f, "COLUMNS({})", Quoted(pattern)),
            ColumnMatcher::List(columns) => write!(f, "COLUMNS({})", commas(columns)),
        }?;
        self.transformers.iter().try_for_each(|transformer| match transformer {
            ColumnTransformer::Except { strict, columns } => {
                write!(f, " EXCEPT {}({})", when(*strict, "STRICT "), commas(names(columns)))
            }
            ColumnTransformer::ExceptPattern(pattern) => write!(f, " EXCEPT ({})", Quoted(pattern)),
            ColumnTransformer::Replace { strict, replacements } => {
                write!(f, " REPLACE {}({})", when(*strict, "STRICT "), commas(replacements))
            }
            ColumnTransformer::Apply(function) => write!(f, " APPLY ({})", bare(function)),
        })
    }
}
