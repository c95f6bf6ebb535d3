//! The one table of infix operators, read by the parser and by the printer.

/// From the loosest to the tightest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Precedence {
    Lowest,
    Conditional,
    Or,
    And,
    Not,
    IsNull,
    Between,
    Comparison,
    Concat,
    Sum,
    Product,
    Negate,
}

pub struct Operator {
    /// Its tokens, separated by spaces.
    pub text: &'static str,
    pub function: &'static str,
    pub precedence: Precedence,
}

impl Operator {
    /// A run of this operator is one call with many arguments, so a long `OR` makes a flat tree.
    pub fn is_variadic(&self) -> bool {
        matches!(self.precedence, Precedence::Or | Precedence::And | Precedence::Concat)
    }

    pub fn is_membership(&self) -> bool {
        self.text.ends_with("IN")
    }
}

const fn operator(text: &'static str, function: &'static str, precedence: Precedence) -> Operator {
    Operator { text, function, precedence }
}

/// The first row for a function is the spelling that is printed.
pub const OPERATORS: &[Operator] = &[
    operator("OR", "or", Precedence::Or),
    operator("AND", "and", Precedence::And),
    operator("=", "equals", Precedence::Comparison),
    operator("==", "equals", Precedence::Comparison),
    operator("!=", "notEquals", Precedence::Comparison),
    operator("<>", "notEquals", Precedence::Comparison),
    operator("<", "less", Precedence::Comparison),
    operator(">", "greater", Precedence::Comparison),
    operator("<=", "lessOrEquals", Precedence::Comparison),
    operator(">=", "greaterOrEquals", Precedence::Comparison),
    operator("<=>", "isNotDistinctFrom", Precedence::Comparison),
    operator("IS NOT DISTINCT FROM", "isNotDistinctFrom", Precedence::IsNull),
    operator("IS DISTINCT FROM", "isDistinctFrom", Precedence::IsNull),
    operator("LIKE", "like", Precedence::Comparison),
    operator("ILIKE", "ilike", Precedence::Comparison),
    operator("NOT LIKE", "notLike", Precedence::Comparison),
    operator("NOT ILIKE", "notILike", Precedence::Comparison),
    operator("REGEXP", "match", Precedence::Comparison),
    operator("IN", "in", Precedence::Comparison),
    operator("NOT IN", "notIn", Precedence::Comparison),
    operator("GLOBAL IN", "globalIn", Precedence::Comparison),
    operator("GLOBAL NOT IN", "globalNotIn", Precedence::Comparison),
    operator("||", "concat", Precedence::Concat),
    operator("+", "plus", Precedence::Sum),
    operator("-", "minus", Precedence::Sum),
    operator("*", "multiply", Precedence::Product),
    operator("/", "divide", Precedence::Product),
    operator("%", "modulo", Precedence::Product),
    operator("MOD", "modulo", Precedence::Product),
    operator("DIV", "intDiv", Precedence::Product),
];

/// The operator that a call is printed as. A few functions are better known by their names.
pub fn printed_as(function: &str, arguments: usize) -> Option<&'static Operator> {
    if matches!(function, "concat" | "match" | "intDiv") {
        return None;
    }
    let operator = OPERATORS.iter().find(|operator| operator.function == function)?;
    (arguments == 2 || arguments > 2 && operator.is_variadic()).then_some(operator)
}
