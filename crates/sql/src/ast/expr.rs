//! Expressions. Operators are calls of the functions that ClickHouse gives them, so there are few kinds.

use pando_types::DataType;

use super::{OrderBy, Position, Query};

#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    /// Any expression may be named, at any depth: `(1 + 2 AS three) * three`.
    pub alias: Option<String>,
    pub position: Position,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Literal),
    /// The parts of a dotted name: `x`, `t.x`, `db.t.x`, `nested.field`. Never empty.
    Identifier(Vec<String>),
    Function(Box<Function>),
    Lambda {
        parameters: Vec<String>,
        body: Box<Expr>,
    },
    /// `(SELECT …)`: a scalar, the right side of `in`, or the argument of `exists` or `view`.
    Subquery(Box<Query>),
    /// `*`, `t.*` or `COLUMNS(…)`.
    Columns(Box<Columns>),
    /// `{name:Type}`. The type is kept as written, since it may be `Identifier`.
    Parameter {
        name: String,
        ty: String,
    },
}

#[derive(Clone, Debug)]
pub enum Literal {
    Null,
    Bool(bool),
    UInt(u64),
    /// Always negative.
    Int(i64),
    Float(f64),
    String(Vec<u8>),
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::UInt(a), Self::UInt(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.total_cmp(b).is_eq(),
            (Self::String(a), Self::String(b)) => a == b,
            _ => false,
        }
    }
}

/// A call. What the parser turns into one:
///
/// | written | call |
/// |---|---|
/// | `a AND b AND c` | `and(a, b, c)`, and likewise `or` and `\|\|` (`concat`) |
/// | `a BETWEEN b AND c` | `and(greaterOrEquals(a, b), lessOrEquals(a, c))` |
/// | `a IN (1, 2)`, `a IN (1)`, `a IN t` | `in(a, tuple(1, 2))`, `in(a, 1)`, `in(a, t)` |
/// | `[a, b]`, `(a, b)`, `a[1]`, `a.1` | `array`, `tuple`, `arrayElement`, `tupleElement` |
/// | `CAST(a AS T)`, `a::T` | `CAST(a, 'T')` |
/// | `CASE WHEN …`, `CASE a WHEN …`, `a ? b : c` | `multiIf`, `caseWithExpression`, `if`; `ELSE` defaults to `NULL` |
/// | `INTERVAL 1 DAY`, `DATE '…'`, `EXTRACT(YEAR FROM a)` | `toIntervalDay`, `toDate`, `toYear` |
/// | `count(*)`, `count(DISTINCT a)`, `sum(a) FILTER (WHERE b)` | `count()`, `countDistinct(a)`, `sumIf(a, b)` |
/// | `EXISTS (SELECT …)` | `exists(subquery)` |
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub name: String,
    /// The first list of a parametric aggregate: the `0.9` of `quantile(0.9)(x)`.
    pub parameters: Vec<Expr>,
    pub arguments: Vec<Expr>,
    pub nulls: Option<NullTreatment>,
    /// `OVER w` is a window with a `base` and nothing else.
    pub over: Option<Window>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NullTreatment {
    Respect,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Window {
    /// The named window that this one extends.
    pub base: Option<String>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<OrderBy>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameUnits {
    Rows,
    Range,
    Groups,
}

/// An offset of `None` is `UNBOUNDED`.
#[derive(Clone, Debug, PartialEq)]
pub enum FrameBound {
    Preceding(Option<Expr>),
    CurrentRow,
    Following(Option<Expr>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Columns {
    /// The `db.t` of `db.t.*`.
    pub qualifier: Vec<String>,
    pub matcher: ColumnMatcher,
    pub transformers: Vec<ColumnTransformer>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum ColumnMatcher {
    #[default]
    All,
    Pattern(String),
    List(Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnTransformer {
    Except {
        strict: bool,
        columns: Vec<String>,
    },
    ExceptPattern(String),
    /// Each expression's alias names the column that it replaces.
    Replace {
        strict: bool,
        replacements: Vec<Expr>,
    },
    /// A lambda, a function's name, or a call whose arguments are an aggregate's parameters.
    Apply(Expr),
}

impl From<ExprKind> for Expr {
    fn from(kind: ExprKind) -> Self {
        Self { kind, alias: None, position: Position::default() }
    }
}

impl From<Literal> for Expr {
    fn from(literal: Literal) -> Self {
        ExprKind::Literal(literal).into()
    }
}

impl Expr {
    pub fn identifier(name: impl Into<String>) -> Self {
        ExprKind::Identifier(vec![name.into()]).into()
    }

    pub fn string(text: impl Into<Vec<u8>>) -> Self {
        Literal::String(text.into()).into()
    }

    pub fn call(name: impl Into<String>, arguments: Vec<Expr>) -> Self {
        ExprKind::Function(Box::new(Function { name: name.into(), arguments, ..Function::default() })).into()
    }

    pub fn asterisk() -> Self {
        ExprKind::Columns(Box::default()).into()
    }

    pub fn cast(self, ty: &DataType) -> Self {
        let position = self.position;
        Self::call("CAST", vec![self, Self::string(ty.to_string())]).at(position)
    }

    pub fn at(self, position: Position) -> Self {
        Self { position, ..self }
    }

    pub fn aliased(self, alias: impl Into<String>) -> Self {
        Self { alias: Some(alias.into()), ..self }
    }

    pub fn as_function(&self) -> Option<&Function> {
        match &self.kind {
            ExprKind::Function(function) => Some(function),
            _ => None,
        }
    }

    /// The arguments, if this is a call of `name`.
    pub fn as_call(&self, name: &str) -> Option<&[Expr]> {
        self.as_function().filter(|function| function.name == name).map(|function| &function.arguments[..])
    }

    pub fn as_literal(&self) -> Option<&Literal> {
        match &self.kind {
            ExprKind::Literal(literal) => Some(literal),
            _ => None,
        }
    }

    /// The text of a string literal that is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        match self.as_literal()? {
            Literal::String(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// An identifier's parts, joined by dots.
    pub fn as_name(&self) -> Option<String> {
        match &self.kind {
            ExprKind::Identifier(parts) => Some(parts.join(".")),
            _ => None,
        }
    }

    /// The members of a tuple, or else the expression itself, which is how keys are written.
    pub fn tuple_members(&self) -> &[Expr] {
        self.as_call("tuple").unwrap_or(std::slice::from_ref(self))
    }
}
