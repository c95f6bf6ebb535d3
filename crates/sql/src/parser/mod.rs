//! Recursive descent. This file has the entry points and the cursor; the grammar is in the files beside it.

mod alter;
mod backup;
mod call;
mod columns;
mod create;
mod expr;
mod literal;
mod query;
mod statement;
mod system;
mod table;
mod window;

use std::collections::HashMap;

use pando_types::{Error, Result, error, fail};

use crate::lexer::{Lexer, Token, TokenKind};
use crate::{Expr, Position, Query, Statement, TableName};

/// The most levels in a tree. Parsing, binding and printing all recurse, and this keeps them within [`STACK_BYTES`].
pub const MAX_DEPTH: usize = 1000;

/// The stack for a thread that walks trees. Only the pages that are touched cost memory.
pub const STACK_BYTES: usize = 64 << 20;

/// The most tokens that one rule looks at before it takes any.
const LOOKAHEAD: usize = 5;

/// The most bytes of the statement that an error quotes.
const QUOTED_BYTES: usize = 40;

/// Values for `{name:Type}`, written as in a tab-separated file.
pub type Parameters = HashMap<String, String>;

pub fn parse_statement(text: impl AsRef<[u8]>) -> Result<Statement> {
    parse_statement_with(text, &Parameters::new())
}

/// Parses a statement, putting in the parameters that have values.
pub fn parse_statement_with(text: impl AsRef<[u8]>, parameters: &Parameters) -> Result<Statement> {
    parse_statement_within(text, parameters, MAX_DEPTH)
}

/// The same with a limit on levels, which counts if it is below [`MAX_DEPTH`].
pub fn parse_statement_within(text: impl AsRef<[u8]>, parameters: &Parameters, levels: usize) -> Result<Statement> {
    Parser { max_depth: levels.min(MAX_DEPTH), ..Parser::new(text.as_ref(), parameters) }.statement()
}

pub fn parse_query(text: impl AsRef<[u8]>) -> Result<Query> {
    Parser::new(text.as_ref(), &Parameters::new()).whole(Parser::query)
}

pub fn parse_expression(text: impl AsRef<[u8]>) -> Result<Expr> {
    parse_expression_with(text, &Parameters::new())
}

pub fn parse_expression_with(text: impl AsRef<[u8]>, parameters: &Parameters) -> Result<Expr> {
    Parser::new(text.as_ref(), parameters).whole(Parser::named_expr)
}

struct Parser<'a> {
    text: &'a [u8],
    parameters: &'a Parameters,
    lexer: Lexer<'a>,
    /// Every token so far, and [`LOOKAHEAD`] more.
    tokens: Vec<Token>,
    index: usize,
    /// The level of the node being parsed, and the lowest level in its subtree so far.
    depth: usize,
    deepest: usize,
    max_depth: usize,
    /// Tokens' worth of subtrees that were copied, as `BETWEEN` does with its operand.
    copied: usize,
}

impl<'a> Parser<'a> {
    fn new(text: &'a [u8], parameters: &'a Parameters) -> Self {
        let mut lexer = Lexer::new(text);
        let tokens = (0..LOOKAHEAD).map(|_| lexer.next_token()).collect();
        Self { text, parameters, lexer, tokens, index: 0, depth: 0, deepest: 0, max_depth: MAX_DEPTH, copied: 0 }
    }

    fn whole<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let parsed = rule(self)?;
        self.end()?;
        Ok(parsed)
    }

    fn end(&mut self) -> Result<()> {
        let terminated = self.at(";");
        while self.eat(";") {}
        match self.peek(0).kind {
            TokenKind::End => Ok(()),
            _ if terminated => Err(self.mistake("a request holds one statement")),
            _ => Err(self.expected("the end of the statement")),
        }
    }

    fn peek(&self, ahead: usize) -> &Token {
        &self.tokens[self.index + ahead]
    }

    fn position(&self) -> Position {
        self.peek(0).position
    }

    fn advance(&mut self) {
        self.index += 1;
        if self.tokens.len() < self.index + LOOKAHEAD {
            self.tokens.push(self.lexer.next_token());
        }
    }

    /// Where the last token that was taken ends.
    fn offset(&self) -> usize {
        self.tokens[..self.index].last().map_or(0, |token| token.end)
    }

    /// The text from the token at `index` to the last one taken.
    fn text_since(&self, index: usize) -> &'a [u8] {
        &self.text[self.tokens[index].start..self.offset()]
    }

    /// The text of a word or a number, both of which are ASCII.
    fn spelling(&self, token: &Token) -> &'a str {
        std::str::from_utf8(&self.text[token.start..token.end]).unwrap_or_default()
    }

    fn word(&self, ahead: usize) -> Option<&'a str> {
        let token = self.peek(ahead);
        (token.kind == TokenKind::Word).then(|| self.spelling(token))
    }

    fn is(&self, ahead: usize, expected: &str) -> bool {
        let token = self.peek(ahead);
        matches!(token.kind, TokenKind::Word | TokenKind::Symbol(_))
            && self.text[token.start..token.end].eq_ignore_ascii_case(expected.as_bytes())
    }

    /// Whether the keywords and symbols of `phrase`, which are separated by spaces, come next.
    fn at(&self, phrase: &str) -> bool {
        phrase.split(' ').enumerate().all(|(ahead, expected)| self.is(ahead, expected))
    }

    fn at_any(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.at(phrase))
    }

    fn eat(&mut self, phrase: &str) -> bool {
        let found = self.at(phrase);
        if found {
            phrase.split(' ').for_each(|_| self.advance());
        }
        found
    }

    fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    /// Takes the first of `choices` that comes next, and gives its meaning.
    fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(phrase, _)| self.eat(phrase)).map(|&(_, meaning)| meaning)
    }

    fn expect(&mut self, phrase: &str) -> Result<()> {
        if self.eat(phrase) { Ok(()) } else { Err(self.expected(phrase)) }
    }

    /// Applies `rule` if `phrase` comes next.
    fn after<T>(&mut self, phrase: &str, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        if self.eat(phrase) { rule(self).map(Some) } else { Ok(None) }
    }

    /// Applies `rule` after `phrase`, which must come next.
    fn behind<T>(&mut self, phrase: &str, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect(phrase)?;
        rule(self)
    }

    /// Applies `rule`, or takes nothing if it fails. For short rules only, or parsing would not stay linear.
    fn attempt<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let index = self.index;
        rule(self).inspect_err(|_| self.index = index).ok()
    }

    /// One or more of `rule`, separated by commas.
    fn list<T>(&mut self, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![rule(self)?];
        while self.eat(",") {
            items.push(rule(self)?);
        }
        Ok(items)
    }

    /// Any number of `rule` separated by commas, perhaps with one at the end, and then `close`.
    fn list_until<T>(&mut self, close: &str, mut rule: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(rule(self)?);
            if !self.eat(",") && !self.at(close) {
                return Err(self.expected(&format!("a comma or {close}")));
            }
        }
        Ok(items)
    }

    fn parenthesized<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let parsed = self.behind("(", rule)?;
        self.expect(")")?;
        Ok(parsed)
    }

    /// Applies a rule that may recurse, `levels` further down the tree.
    fn nested<T>(&mut self, levels: usize, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (depth, deepest) = (self.depth, self.deepest);
        self.depth += levels;
        self.deepest = self.depth;
        let parsed = self.check_depth().and_then(|()| rule(self));
        (self.depth, self.deepest) = (depth, deepest.max(self.deepest));
        parsed
    }

    /// Notes that what the current rule has parsed becomes the child of a new node, as in `a + b + c`.
    fn sink(&mut self) -> Result<()> {
        self.deepest += 1;
        self.check_depth()
    }

    fn check_depth(&self) -> Result<()> {
        if self.deepest > self.max_depth {
            fail!(
                TOO_DEEP_RECURSION,
                "The statement is nested more than {} levels deep, which is max_parser_depth, at {}",
                self.max_depth,
                self.position()
            );
        }
        Ok(())
    }

    fn at_name(&self) -> bool {
        matches!(self.peek(0).kind, TokenKind::Word | TokenKind::QuotedName(_))
    }

    fn at_string(&self) -> bool {
        matches!(self.peek(0).kind, TokenKind::String(_))
    }

    fn name(&mut self) -> Result<String> {
        let name = match &self.peek(0).kind {
            TokenKind::Word => self.spelling(self.peek(0)).to_owned(),
            TokenKind::QuotedName(name) => name.clone(),
            _ if self.at_name_parameter() => return self.name_parameter(),
            _ => return Err(self.expected("a name")),
        };
        self.advance();
        Ok(name)
    }

    /// A column's name, which has a dot if the column is part of a `Nested`.
    fn column_name(&mut self) -> Result<String> {
        let mut name = self.name()?;
        while let Some(member) = self.after(".", Self::name)? {
            name = format!("{name}.{member}");
        }
        Ok(name)
    }

    fn table_name(&mut self) -> Result<TableName> {
        let first = self.name()?;
        Ok(match self.after(".", Self::name)? {
            Some(table) => TableName::new(first, table),
            None => TableName { database: None, table: first },
        })
    }

    fn string(&mut self) -> Result<String> {
        let TokenKind::String(bytes) = &self.peek(0).kind else { return Err(self.expected("a string")) };
        let text = String::from_utf8(bytes.clone()).map_err(|_| self.mistake("this string must be UTF-8"))?;
        self.advance();
        Ok(text)
    }

    fn name_or_string(&mut self) -> Result<String> {
        if self.at_string() { self.string() } else { self.name() }
    }

    fn expected(&self, what: &str) -> Error {
        self.mistake(&format!("expected {what}"))
    }

    fn mistake(&self, problem: &str) -> Error {
        let token = self.peek(0);
        let problem = if let TokenKind::Invalid(cause) = token.kind { cause } else { problem };
        if token.kind == TokenKind::End {
            return error!(SYNTAX_ERROR, "Syntax error at {}, where the statement ends: {problem}", token.position);
        }
        let near = String::from_utf8_lossy(&self.text[token.start..token.end.min(token.start + QUOTED_BYTES)]);
        // A string may be a password.
        let near = if near.starts_with('\'') { "a string".into() } else { near };
        error!(SYNTAX_ERROR, "Syntax error at {} ({near}): {problem}", token.position)
    }

    /// Refuses the first of `phrases` that comes next, which is SQL that ClickHouse has and Pando lacks.
    fn refuse(&self, context: &str, phrases: &[&str]) -> Result<()> {
        match phrases.iter().find(|phrase| self.at(phrase)) {
            Some(phrase) => fail!(NOT_IMPLEMENTED, "{context}{phrase} is not supported, at {}", self.position()),
            None => Ok(()),
        }
    }
}
