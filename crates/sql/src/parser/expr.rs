//! Expressions, by precedence climbing.

use pando_types::{Result, fail};

use super::Parser;
use crate::keywords::continues_statement;
use crate::lexer::TokenKind;
use crate::operators::{OPERATORS, Operator, Precedence};
use crate::{Expr, ExprKind, Literal, Query, Select, TableSource};

/// The most tokens' worth of copies in a statement. Each nested `BETWEEN` doubles its operand.
const MAX_COPIED_TOKENS: usize = 200_000;

/// Whether the text of `expr` is also the text of its value, so that `0.1::Decimal(9, 1)` need not be a float first.
fn is_plain_constant(expr: &Expr) -> bool {
    let is_member =
        |member: &Expr| matches!(member.as_literal(), Some(Literal::String(_))) || is_plain_constant(member);
    expr.alias.is_none()
        && match expr.as_literal() {
            Some(literal) => matches!(literal, Literal::UInt(_) | Literal::Int(_) | Literal::Float(_)),
            None => expr.as_call("array").is_some_and(|members| members.iter().all(is_member)),
        }
}

impl Parser<'_> {
    pub(super) fn expr(&mut self) -> Result<Expr> {
        match self.lambda_parameters() {
            None => self.operand_of(Precedence::Lowest),
            Some((parameters, position)) => {
                let body = Box::new(self.nested(1, Self::expr)?);
                Ok(Expr::from(ExprKind::Lambda { parameters, body }).at(position))
            }
        }
    }

    /// `expr [AS alias]`.
    pub(super) fn named_expr(&mut self) -> Result<Expr> {
        let expr = self.expr()?;
        Ok(Expr { alias: self.after("AS", Self::name)?.or(expr.alias), ..expr })
    }

    /// `expr [[AS] alias]`.
    pub(super) fn projected_expr(&mut self) -> Result<Expr> {
        let expr = self.expr()?;
        Ok(Expr { alias: self.alias()?.or(expr.alias), ..expr })
    }

    pub(super) fn alias(&mut self) -> Result<Option<String>> {
        // `COMMENT '…'` ends a `CREATE VIEW`.
        let at_comment = self.at("COMMENT") && matches!(self.peek(1).kind, TokenKind::String(_));
        let implied = self.at_name() && !self.word(0).is_some_and(continues_statement) && !at_comment;
        if implied || self.eat("AS") { self.name().map(Some) } else { Ok(None) }
    }

    /// Takes `x ->` or `(x, y) ->`, if that comes next.
    fn lambda_parameters(&mut self) -> Option<(Vec<String>, crate::Position)> {
        let position = self.position();
        let enclosed = self.at("(") && (self.is(1, ")") || self.is(2, ",") || self.is(2, ")") && self.is(3, "->"));
        if !enclosed && !self.is(1, "->") {
            return None;
        }
        self.attempt(|p| {
            let names = if p.eat("(") { p.list_until(")", Self::name)? } else { vec![p.name()?] };
            p.expect("->")?;
            Ok((names, position))
        })
    }

    /// An expression whose operators all bind tighter than `outer`.
    pub(super) fn operand_of(&mut self, outer: Precedence) -> Result<Expr> {
        self.nested(1, |p| {
            let weight = p.index + p.copied;
            let mut left = p.prefixed()?;
            while !p.at(",") && !p.at(")") && !p.at_in_partition() {
                let position = left.position;
                let operator = OPERATORS.iter().find(|operator| p.at(operator.text));
                left = if let Some(operator) = operator.filter(|operator| operator.precedence > outer) {
                    p.infix(left, operator)?
                } else if outer < Precedence::Between && p.at_any(&["BETWEEN", "NOT BETWEEN"]) {
                    p.between(left, p.index + p.copied - weight)?
                } else if outer < Precedence::IsNull
                    && let Some(name) = p.choose(&[("IS NULL", "isNull"), ("IS NOT NULL", "isNotNull")])
                {
                    Expr::call(name, vec![left])
                } else if outer < Precedence::Conditional && p.eat("?") {
                    let then = p.expr()?;
                    Expr::call("if", vec![left, then, p.behind(":", Self::expr)?])
                } else {
                    break;
                }
                .at(position);
                p.sink()?;
            }
            Ok(left)
        })
    }

    fn infix(&mut self, left: Expr, operator: &Operator) -> Result<Expr> {
        let mut arguments = vec![left];
        while (arguments.len() == 1 || operator.is_variadic()) && self.eat(operator.text) {
            if operator.precedence == Precedence::Comparison && self.at_any(&["ANY ( SELECT", "ALL ( SELECT"]) {
                return self.quantified(arguments, operator.function);
            }
            arguments.push(self.operand_of(operator.precedence)?);
        }
        Ok(Expr::call(operator.function, arguments))
    }

    /// `a = ANY (query)` is `a IN (query)`, and `a > ALL (query)` compares with the query's greatest value.
    fn quantified(&mut self, mut arguments: Vec<Expr>, comparison: &str) -> Result<Expr> {
        let any = self.choose(&[("ANY", true), ("ALL", false)]) == Some(true);
        let query = self.parenthesized(Self::query)?;
        let (name, aggregate) = match (comparison, any) {
            ("equals", true) => ("in", None),
            ("notEquals", false) => ("notIn", None),
            ("equals", false) => ("in", Some("singleValueOrNull")),
            ("notEquals", true) => ("notIn", Some("singleValueOrNull")),
            ("greater" | "greaterOrEquals", true) | ("less" | "lessOrEquals", false) => (comparison, Some("min")),
            ("greater" | "greaterOrEquals", false) | ("less" | "lessOrEquals", true) => (comparison, Some("max")),
            _ => return Err(self.mistake("ANY and ALL go with a comparison")),
        };
        let query = match aggregate {
            None => query,
            Some(aggregate) => Query::from(Select {
                projection: vec![Expr::call(aggregate, vec![Expr::asterisk()])],
                from: Some(TableSource::Subquery(Box::new(query)).into()),
                ..Select::default()
            }),
        };
        arguments.push(ExprKind::Subquery(Box::new(query)).into());
        Ok(Expr::call(name, arguments))
    }

    fn between(&mut self, value: Expr, tokens: usize) -> Result<Expr> {
        self.copied += tokens;
        if self.copied > MAX_COPIED_TOKENS {
            fail!(TOO_BIG_AST, "The statement is too large once BETWEEN is expanded, at {}", self.position());
        }
        let [both, above, below] =
            if self.eat("NOT") { ["or", "less", "greater"] } else { ["and", "greaterOrEquals", "lessOrEquals"] };
        let low = self.behind("BETWEEN", |p| p.operand_of(Precedence::Between))?;
        let high = self.behind("AND", |p| p.operand_of(Precedence::Between))?;
        let compare = |name, bound| Expr::call(name, vec![value.clone(), bound]).at(value.position);
        self.sink()?;
        Ok(Expr::call(both, vec![compare(above, low), compare(below, high)]))
    }

    fn prefixed(&mut self) -> Result<Expr> {
        let position = self.position();
        if self.eat("NOT") {
            return Ok(Expr::call("not", vec![self.operand_of(Precedence::Not)?]).at(position));
        }
        if !self.at_number() && self.eat("-") {
            return Ok(Expr::call("negate", vec![self.operand_of(Precedence::Negate)?]).at(position));
        }
        if !self.at_number() && self.eat("+") {
            return self.operand_of(Precedence::Negate);
        }
        self.postfixed()
    }

    fn postfixed(&mut self) -> Result<Expr> {
        let (first, position) = (self.index, self.position());
        let mut expr = self.primary()?.at(position);
        loop {
            let text = self.text_since(first);
            expr = if self.eat("[") {
                let index = self.named_expr()?;
                self.expect("]")?;
                Expr::call("arrayElement", vec![expr, index])
            } else if self.eat(".") {
                let member = if self.at_name() { Expr::string(self.name()?) } else { self.number()?.into() };
                Expr::call("tupleElement", vec![expr, member])
            } else if self.eat("::") {
                let decimal = matches!(text, [b'[', ..]) || text.iter().all(|byte| b"0123456789.-e".contains(byte));
                let operand = if decimal && is_plain_constant(&expr) { Expr::string(text) } else { expr };
                self.cast_of(operand)?
            } else {
                return Ok(expr);
            }
            .at(position);
            self.sink()?;
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        if let Some(literal) = self.literal()? {
            return Ok(literal.into());
        }
        if self.at("(") {
            return self.bracketed();
        }
        if self.eat("[") {
            return Ok(Expr::call("array", self.list_until("]", Self::named_expr)?));
        }
        if self.at("{") && !self.at_name_parameter() {
            return self.value_parameter();
        }
        if self.at("*") || self.at("COLUMNS (") {
            return self.columns(Vec::new());
        }
        if let Some(expr) = self.keyword_expr()? {
            return Ok(expr);
        }
        if !self.at_name() && !self.at_name_parameter() || self.at_any(&["SELECT", "FROM"]) && !self.is(1, "(") {
            return Err(self.expected("an expression"));
        }
        if self.is(1, "(") { self.call() } else { self.identifier() }
    }

    /// A subquery, a tuple, or an expression in parentheses.
    fn bracketed(&mut self) -> Result<Expr> {
        self.expect("(")?;
        if self.eat(")") {
            return Ok(Expr::call("tuple", Vec::new()));
        }
        let mut first = self.argument()?;
        // Only now does it show that `((SELECT …)` began a set operation.
        if let ExprKind::Subquery(query) = first.kind {
            first.kind = ExprKind::Subquery(Box::new(self.set_operations(*query)?));
        }
        if !self.eat(",") {
            self.expect(")")?;
            return Ok(first);
        }
        let mut members = vec![first];
        members.extend(self.list_until(")", Self::argument)?);
        Ok(Expr::call("tuple", members))
    }

    /// What may stand between parentheses: an expression, or a query with no parentheses of its own.
    pub(super) fn argument(&mut self) -> Result<Expr> {
        let position = self.position();
        if self.at_any(&["SELECT", "WITH"]) {
            return Ok(Expr::from(ExprKind::Subquery(Box::new(self.query()?))).at(position));
        }
        self.projected_expr()
    }

    fn identifier(&mut self) -> Result<Expr> {
        let mut parts = vec![self.name()?];
        while self.at(".") && self.peek(1).kind != TokenKind::Number {
            self.advance();
            if self.at("*") || self.at("COLUMNS (") {
                return self.columns(parts);
            }
            parts.push(self.name()?);
        }
        Ok(ExprKind::Identifier(parts).into())
    }
}
