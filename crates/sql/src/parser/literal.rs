//! Numbers, types, query parameters and the values of settings.

use pando_types::text::unescape;
use pando_types::{DataType, Result, error};

use super::Parser;
use crate::lexer::TokenKind;
use crate::{Expr, ExprKind, Literal, Setting};

/// Words that continue the name of a type, as in `DOUBLE PRECISION`.
const TYPE_SUFFIXES: &[&str] = &["PRECISION", "VARYING", "SIGNED", "UNSIGNED"];

fn number(spelling: &str, negative: bool) -> Option<Literal> {
    let digits = spelling.replace('_', "");
    let integer = match digits.as_bytes() {
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&digits[2..], 16),
        [b'0', b'b' | b'B', ..] => u64::from_str_radix(&digits[2..], 2),
        _ => digits.parse(),
    };
    Some(match integer {
        Ok(value) if !negative || value == 0 => Literal::UInt(value),
        Ok(value) if let Some(value) = 0_i64.checked_sub_unsigned(value) => Literal::Int(value),
        _ => Literal::Float(
            digits.parse().ok().or_else(|| hexadecimal_float(&digits))? * if negative { -1.0 } else { 1.0 },
        ),
    })
}

/// `0x1.8p3`, whose exponent is a power of two.
fn hexadecimal_float(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let (mantissa, exponent) = text.strip_prefix("0x").map(|rest| rest.split_once('p').unwrap_or((rest, "0")))?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = u128::from_str_radix(&[whole, fraction].concat(), 16).ok()?;
    Some(digits as f64 * (exponent.parse::<f64>().ok()? - 4.0 * fraction.len() as f64).exp2())
}

impl Parser<'_> {
    /// Whether a number comes next, perhaps with a sign.
    pub(super) fn at_number(&self) -> bool {
        let ahead = usize::from(self.at("-") || self.at("+"));
        self.peek(ahead).kind == TokenKind::Number || ["inf", "infinity", "nan"].iter().any(|word| self.is(ahead, word))
    }

    pub(super) fn number(&mut self) -> Result<Literal> {
        if !self.at_number() {
            return Err(self.expected("a number"));
        }
        let negative = self.choose(&[("-", true), ("+", false)]).unwrap_or(false);
        let literal = match number(self.spelling(self.peek(0)), negative) {
            Some(Literal::Float(value)) if value.is_nan() => Literal::Float(f64::NAN),
            Some(literal) => literal,
            None => return Err(self.mistake("this is not a number")),
        };
        self.advance();
        Ok(literal)
    }

    pub(super) fn unsigned(&mut self) -> Result<u64> {
        match self.attempt(Self::number) {
            Some(Literal::UInt(value)) => Ok(value),
            _ => Err(self.expected("a whole number")),
        }
    }

    pub(super) fn literal(&mut self) -> Result<Option<Literal>> {
        if let TokenKind::String(bytes) = &self.peek(0).kind {
            let literal = Literal::String(bytes.clone());
            self.advance();
            return Ok(Some(literal));
        }
        if self.at_number() {
            return self.number().map(Some);
        }
        if self.eat("NULL") {
            return Ok(Some(Literal::Null));
        }
        Ok(self.choose(&[("TRUE", true), ("FALSE", false)]).map(Literal::Bool))
    }

    /// Passes over a type, whose grammar belongs to [`DataType`], and gives its text.
    fn type_text(&mut self) -> Result<String> {
        let first = self.index;
        if self.word(0).is_none() {
            return Err(self.expected("a type"));
        }
        self.advance();
        self.eat_any(TYPE_SUFFIXES);
        let mut open = usize::from(self.eat("("));
        while open > 0 {
            match self.peek(0).kind {
                TokenKind::Symbol("(") => open += 1,
                TokenKind::Symbol(")") => open -= 1,
                TokenKind::End | TokenKind::Invalid(_) => return Err(self.expected(")")),
                _ => {}
            }
            self.advance();
        }
        self.eat_any(TYPE_SUFFIXES);
        // Rebuilt from the tokens, to leave out comments and to space it as ClickHouse does.
        let mut text = String::new();
        for token in &self.tokens[first..self.index] {
            let hugs = matches!(token.kind, TokenKind::Symbol("(" | ")" | ","))
                || text.is_empty()
                || text.ends_with(['(', '-', '+']);
            text.extend((!hugs).then_some(' '));
            text += &String::from_utf8_lossy(&self.text[token.start..token.end]);
        }
        Ok(text)
    }

    /// A type, and its text.
    fn written_type(&mut self) -> Result<(DataType, String)> {
        let (position, text) = (self.position(), self.type_text()?);
        let ty =
            text.parse().map_err(|error: pando_types::Error| error.context(format!("In the type at {position}")))?;
        Ok((ty, text))
    }

    pub(super) fn data_type(&mut self) -> Result<DataType> {
        Ok(self.written_type()?.0)
    }

    /// A cast to the type that comes next, which keeps its spelling since that names the column.
    pub(super) fn cast_of(&mut self, operand: Expr) -> Result<Expr> {
        let position = operand.position;
        Ok(Expr::call("CAST", vec![operand, Expr::string(self.written_type()?.1)]).at(position))
    }

    pub(super) fn at_name_parameter(&self) -> bool {
        self.at("{") && self.is(2, ":") && self.is(3, "Identifier")
    }

    /// `{name:Type}`.
    fn placeholder(&mut self) -> Result<(String, String)> {
        self.expect("{")?;
        let name = self.nested(1, Self::name)?;
        let ty = self.behind(":", Self::type_text)?;
        self.expect("}")?;
        Ok((name, ty))
    }

    pub(super) fn name_parameter(&mut self) -> Result<String> {
        let (name, _) = self.placeholder()?;
        let value = self.parameters.get(&name).filter(|value| !value.is_empty()).cloned();
        value.ok_or_else(|| error!(UNKNOWN_QUERY_PARAMETER, "Substitution `{name}` is not set"))
    }

    /// A parameter's value enters the tree as a string to cast, so it can never be taken for SQL.
    pub(super) fn value_parameter(&mut self) -> Result<Expr> {
        let (name, ty) = self.placeholder()?;
        let Some(value) = self.parameters.get(&name) else { return Ok(ExprKind::Parameter { name, ty }.into()) };
        let ty: DataType = ty.parse()?;
        let literal = match ty {
            _ if value == "\\N" => Literal::Null,
            // These quote and escape their own members.
            DataType::Array(..) | DataType::Tuple(..) | DataType::Map(..) => Literal::String(value.clone().into()),
            _ => {
                let mut bytes = Vec::new();
                unescape(value.as_bytes(), &mut bytes)?;
                Literal::String(bytes)
            }
        };
        Ok(Expr::from(literal).cast(&ty))
    }

    pub(super) fn settings(&mut self) -> Result<Vec<Setting>> {
        let mut settings = vec![self.setting()?];
        // In `ALTER`, a comma may also start the next command.
        while self.at(",") && self.is(2, "=") {
            settings.push(self.behind(",", Self::setting)?);
        }
        Ok(settings)
    }

    pub(super) fn settings_clause(&mut self) -> Result<Vec<Setting>> {
        Ok(self.after("SETTINGS", Self::settings)?.unwrap_or_default())
    }

    fn setting(&mut self) -> Result<Setting> {
        let name = self.name()?;
        self.expect("=")?;
        let value = if self.eat("DEFAULT") {
            None
        } else if self.at_string() {
            Some(self.string()?)
        } else {
            Some(match self.literal()? {
                Some(Literal::Bool(value)) => u8::from(value).to_string(),
                Some(Literal::Float(value)) => value.to_string(),
                Some(literal) => literal.to_string(),
                None => self.name().map_err(|_| self.expected("a number or a string"))?,
            })
        };
        Ok(Setting { name, value })
    }
}
