//! Function calls, and the keyword forms that stand for calls.

use pando_types::Result;

use super::Parser;
use crate::lexer::TokenKind;
use crate::{Expr, ExprKind, Function, Literal, NullTreatment, Window, parse_expression};

/// A unit of time: its name, its abbreviations, and the function behind `EXTRACT`.
struct Unit(&'static str, &'static [&'static str], &'static str);

const UNITS: &[Unit] = &[
    Unit("Nanosecond", &["ns"], "toNanosecond"),
    Unit("Microsecond", &["mcs"], "toMicrosecond"),
    Unit("Millisecond", &["ms"], "toMillisecond"),
    Unit("Second", &["ss", "s"], "toSecond"),
    Unit("Minute", &["mi", "n"], "toMinute"),
    Unit("Hour", &["hh", "h"], "toHour"),
    Unit("Day", &["dd", "d"], "toDayOfMonth"),
    Unit("Week", &["wk", "ww"], "toISOWeek"),
    Unit("Month", &["mm", "m"], "toMonth"),
    Unit("Quarter", &["qq", "q"], "toQuarter"),
    Unit("Year", &["yyyy", "yy"], "toYear"),
];

impl Unit {
    fn named(word: &str) -> Option<&'static Self> {
        let word = word.to_ascii_lowercase();
        let word = word.strip_prefix("sql_tsi_").unwrap_or(&word);
        let singular = word.strip_suffix('s').unwrap_or(word);
        UNITS.iter().find(|unit| unit.0.eq_ignore_ascii_case(singular) || unit.1.contains(&word))
    }

    fn interval(&self, count: Expr) -> Expr {
        let position = count.position;
        Expr::call(format!("toInterval{}", self.0), vec![count]).at(position)
    }
}

/// The text of `INTERVAL '2 day'` or `INTERVAL '1 day 2 hours'`.
fn spelled_interval(text: &str) -> Option<Expr> {
    let words: Vec<_> = text.split_whitespace().collect();
    let interval = |pair: &[&str]| {
        let count = pair[0].parse::<i64>().ok()?;
        Some(Unit::named(pair.get(1)?)?.interval(parse_expression(count.to_string()).ok()?))
    };
    let mut intervals = words.chunks(2).map(interval).collect::<Option<Vec<_>>>()?;
    if intervals.len() > 1 { Some(Expr::call("tuple", intervals)) } else { intervals.pop() }
}

impl Parser<'_> {
    /// The expressions that begin with a keyword, which is an ordinary name when the rest doesn't follow.
    pub(super) fn keyword_expr(&mut self) -> Result<Option<Expr>> {
        let next = &self.peek(1).kind;
        if matches!(next, TokenKind::String(_))
            && let Some(name) = self.choose(&[("DATE", "toDate"), ("TIMESTAMP", "toDateTime")])
        {
            return Ok(Some(Expr::call(name, vec![Expr::string(self.string()?)])));
        }
        let operand_follows = match self.word(1) {
            Some(word) => !crate::keywords::continues_statement(word) && !self.is(1, "ASC") && !self.is(1, "DESC"),
            None => match self.peek(1).kind {
                TokenKind::Symbol("-") => self.word(3).and_then(Unit::named).is_some(),
                TokenKind::Symbol(symbol) => matches!(symbol, "(" | "[" | "{"),
                TokenKind::End => false,
                _ => true,
            },
        };
        if operand_follows && self.eat("CASE") {
            return self.case().map(Some);
        }
        if operand_follows && self.eat("INTERVAL") {
            return self.interval().map(Some);
        }
        Ok(None)
    }

    fn case(&mut self) -> Result<Expr> {
        let (name, mut arguments) =
            if self.at("WHEN") { ("multiIf", Vec::new()) } else { ("caseWithExpression", vec![self.named_expr()?]) };
        loop {
            arguments.push(self.behind("WHEN", Self::named_expr)?);
            arguments.push(self.behind("THEN", Self::named_expr)?);
            if !self.at("WHEN") {
                break;
            }
        }
        arguments.push(self.after("ELSE", Self::named_expr)?.unwrap_or_else(|| Literal::Null.into()));
        self.expect("END")?;
        Ok(Expr::call(name, arguments))
    }

    fn interval(&mut self) -> Result<Expr> {
        if let TokenKind::String(text) = &self.peek(0).kind
            && let Some(interval) = spelled_interval(&String::from_utf8_lossy(text))
        {
            self.advance();
            return Ok(interval);
        }
        let count = self.named_expr()?;
        Ok(self.unit()?.interval(count))
    }

    fn unit(&mut self) -> Result<&'static Unit> {
        let unit = self.word(0).and_then(Unit::named).ok_or_else(|| self.expected("a unit of time"))?;
        self.advance();
        Ok(unit)
    }

    pub(super) fn call(&mut self) -> Result<Expr> {
        let keyword = self.word(0).unwrap_or_default().to_ascii_lowercase();
        let name = self.name()?;
        self.expect("(")?;
        let unit_then = |p: &Self, next| p.word(0).and_then(Unit::named).is_some() && p.is(1, next);
        let special = match keyword.as_str() {
            "cast" => self.cast()?,
            "extract" if unit_then(self, "FROM") => {
                Expr::call(self.unit()?.2, vec![self.behind("FROM", Self::projected_expr)?])
            }
            "substring" => self.substring(name)?,
            "position" => self.position_call(name)?,
            "trim" | "ltrim" | "rtrim" => self.trim(&keyword)?,
            "dateadd" | "date_add" | "timestampadd" | "timestamp_add" => self.date_shift("plus")?,
            "datesub" | "date_sub" | "timestampsub" | "timestamp_sub" => self.date_shift("minus")?,
            "datediff" | "date_diff" | "timestampdiff" | "timestamp_diff" => {
                let unit =
                    if unit_then(self, ",") { Expr::string(self.unit()?.0.to_lowercase()) } else { self.expr()? };
                Expr::call("dateDiff", self.more_arguments(unit)?)
            }
            _ => return self.ordinary_call(name),
        };
        self.expect(")")?;
        Ok(special)
    }

    fn more_arguments(&mut self, first: Expr) -> Result<Vec<Expr>> {
        let mut arguments = vec![first];
        arguments.extend(self.after(",", |p| p.list(Self::argument))?.unwrap_or_default());
        Ok(arguments)
    }

    fn cast(&mut self) -> Result<Expr> {
        let first = self.index;
        let mut operand = self.expr()?;
        // The digits of a literal become a decimal without being a float first.
        let is_decimal = self.at("AS") && self.word(1).is_some_and(|ty| ty.to_ascii_lowercase().starts_with("decimal"));
        if is_decimal
            && operand.as_literal().is_some()
            && self.text_since(first).iter().all(|byte| b"0123456789.-".contains(byte))
        {
            operand = Expr::string(self.text_since(first)).at(operand.position);
        }
        // In `CAST(x AS y AS T)` and `CAST(x AS y, 'T')`, `y` is an alias.
        let aliased = self.at("AS") && (self.is(2, "AS") || self.is(2, ","));
        if aliased || !self.at("AS") {
            operand.alias = self.alias()?.or(operand.alias);
        }
        if self.eat("AS") { self.cast_of(operand) } else { Ok(Expr::call("CAST", self.more_arguments(operand)?)) }
    }

    fn substring(&mut self, name: String) -> Result<Expr> {
        let text = self.projected_expr()?;
        let Some(from) = self.after("FROM", Self::projected_expr)? else {
            return Ok(Expr::call(name, self.more_arguments(text)?));
        };
        let length = self.after("FOR", Self::projected_expr)?;
        Ok(Expr::call("substring", [text, from].into_iter().chain(length).collect()))
    }

    /// `position(needle IN haystack)` or `position(haystack, needle)`.
    fn position_call(&mut self, name: String) -> Result<Expr> {
        let first = self.projected_expr()?;
        Ok(match first.as_call("in") {
            Some([needle, haystack]) if self.at(")") => Expr::call("position", vec![haystack.clone(), needle.clone()]),
            _ => Expr::call(name, self.more_arguments(first)?),
        })
    }

    fn trim(&mut self, keyword: &str) -> Result<Expr> {
        if let Some(name) = self.choose(&[("BOTH", "trimBoth"), ("LEADING", "trimLeft"), ("TRAILING", "trimRight")]) {
            let characters = if self.at("FROM") { None } else { Some(self.projected_expr()?) };
            let text = self.behind("FROM", Self::projected_expr)?;
            return Ok(Expr::call(name, [text].into_iter().chain(characters).collect()));
        }
        let name = match keyword {
            "ltrim" => "trimLeft",
            "rtrim" => "trimRight",
            _ => "trimBoth",
        };
        Ok(Expr::call(name, self.list(Self::argument)?))
    }

    /// `dateAdd(unit, count, date)` or `dateAdd(date, interval)`.
    fn date_shift(&mut self, name: &str) -> Result<Expr> {
        let mut arguments = self.list(Self::argument)?;
        if let [unit, count, date] = &arguments[..]
            && let Some(unit) = unit.as_name().as_deref().or(unit.as_str()).and_then(Unit::named)
        {
            arguments = vec![date.clone(), unit.interval(count.clone())];
        }
        Ok(Expr::call(name, arguments))
    }

    /// The rest of a call, after its opening parenthesis.
    fn ordinary_call(&mut self, name: String) -> Result<Expr> {
        let mut function = Function { name, ..Function::default() };
        self.arguments(&mut function)?;
        if self.eat("(") {
            function.parameters = std::mem::take(&mut function.arguments);
            self.arguments(&mut function)?;
        }
        if ["count", "countState", "countOrNull"].iter().any(|name| name.eq_ignore_ascii_case(&function.name))
            && function.arguments == [Expr::asterisk()]
        {
            function.arguments.clear();
        }
        if self.at("FILTER ( WHERE") {
            function.name += "If";
            function.arguments.push(self.behind("FILTER", |p| p.parenthesized(|p| p.behind("WHERE", Self::expr)))?);
        }
        function.nulls =
            self.choose(&[("RESPECT NULLS", NullTreatment::Respect), ("IGNORE NULLS", NullTreatment::Ignore)]);
        function.over = self.after("OVER", |p| match p.at("(") {
            true => p.window(),
            false => Ok(Window { base: Some(p.name()?), ..Window::default() }),
        })?;
        Ok(ExprKind::Function(Box::new(function)).into())
    }

    fn arguments(&mut self, function: &mut Function) -> Result<()> {
        if !self.is(1, ")") && !self.is(1, ",") {
            if self.eat("DISTINCT") {
                function.name += "Distinct";
            } else {
                self.eat("ALL");
            }
        }
        function.arguments = self.list_until(")", Self::argument)?;
        Ok(())
    }
}
