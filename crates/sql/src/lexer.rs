//! Cuts text into tokens, one at a time. A mistake is a token too, so that looking ahead never fails.

use pando_types::ErrorCode;
use pando_types::text::unquote;

use crate::Position;

/// Longer symbols come before their prefixes.
const SYMBOLS: &[&str] = &[
    "<=>", "<=", ">=", "<>", "!=", "==", "->", "::", "||", "(", ")", "[", "]", "{", "}", ",", ";", ".", "+", "-", "*",
    "/", "%", "=", "<", ">", "?", ":",
];

const OPEN_COMMENT: &str = "the comment is not closed";
const OPEN_QUOTE: &str = "the quote is not closed";

#[derive(Clone, Debug, PartialEq)]
pub enum TokenKind {
    /// A keyword or a bare name. No word is reserved.
    Word,
    QuotedName(String),
    Number,
    String(Vec<u8>),
    Symbol(&'static str),
    End,
    Invalid(&'static str),
}

#[derive(Clone, Debug)]
pub struct Token {
    pub kind: TokenKind,
    pub start: usize,
    pub end: usize,
    pub position: Position,
}

pub struct Lexer<'a> {
    text: &'a [u8],
    offset: usize,
    /// The position of the byte at `counted`.
    position: Position,
    counted: usize,
    /// Where the last token that can have members ended: a dot there selects one, and starts no number.
    operand_end: Option<usize>,
    /// The last token was such a dot, so `t.1.2` holds two numbers.
    in_member: bool,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let position = Position { line: 1, column: 1 };
        Self { text, offset: 0, position, counted: 0, operand_end: None, in_member: false }
    }

    pub fn next_token(&mut self) -> Token {
        let skipped = self.skip_blanks();
        let (start, position) = (self.offset, self.position_of(self.offset));
        let kind = skipped.and_then(|()| self.token()).unwrap_or_else(|mistake| {
            // Nothing after this is parsed, and it may be megabytes of an insert's rows.
            (self.offset, self.counted) = (self.text.len(), self.text.len());
            TokenKind::Invalid(mistake)
        });
        self.in_member = kind == TokenKind::Symbol(".");
        let is_operand = matches!(
            kind,
            TokenKind::Word | TokenKind::QuotedName(_) | TokenKind::Number | TokenKind::Symbol(")" | "]" | "}")
        );
        self.operand_end = is_operand.then_some(self.offset);
        Token { kind, start, end: self.offset, position }
    }

    fn position_of(&mut self, offset: usize) -> Position {
        for &byte in &self.text[self.counted..offset] {
            match byte {
                b'\n' => self.position = Position { line: self.position.line.saturating_add(1), column: 1 },
                0x80..=0xBF => {}
                _ => self.position.column = self.position.column.saturating_add(1),
            }
        }
        self.counted = offset;
        self.position
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.offset..]
    }

    fn skip_while(&mut self, keep: impl Fn(u8) -> bool) {
        self.offset += self.rest().iter().take_while(|&&byte| keep(byte)).count();
    }

    fn skip_blanks(&mut self) -> Result<(), &'static str> {
        loop {
            match self.rest() {
                [b' ' | b'\t'..=b'\r', ..] => self.offset += 1,
                // A no-break space and a byte order mark, which come with pasted text.
                [0xC2, 0xA0, ..] => self.offset += 2,
                [0xEF, 0xBB, 0xBF, ..] => self.offset += 3,
                [b'-', b'-', ..] | [b'/', b'/', ..] | [b'#', b' ' | b'!', ..] => self.skip_while(|byte| byte != b'\n'),
                [b'/', b'*', ..] => self.offset += comment_length(self.rest()).ok_or(OPEN_COMMENT)?,
                _ => return Ok(()),
            }
        }
    }

    fn token(&mut self) -> Result<TokenKind, &'static str> {
        Ok(match self.rest() {
            [] => TokenKind::End,
            [b'\'', ..] => TokenKind::String(self.quoted()?),
            [b'`' | b'"', ..] => match String::from_utf8(self.quoted()?) {
                Ok(name) if !name.is_empty() => TokenKind::QuotedName(name),
                _ => return Err("a name must be UTF-8 and not empty"),
            },
            [b'x' | b'X', b'\'', ..] => self.digit_string(16, 2)?,
            [b'b' | b'B', b'\'', ..] => self.digit_string(2, 8)?,
            [b'0'..=b'9', ..] => self.number(),
            [b'.', b'0'..=b'9', ..] if self.operand_end != Some(self.offset) => self.number(),
            [b'$', ..] if let Some(text) = self.heredoc() => TokenKind::String(text),
            &[first, ..] if is_word_byte(first) => {
                self.skip_while(is_word_byte);
                TokenKind::Word
            }
            rest => {
                let symbol = SYMBOLS.iter().find(|symbol| rest.starts_with(symbol.as_bytes()));
                let symbol = symbol.ok_or("this character has no meaning here")?;
                self.offset += symbol.len();
                TokenKind::Symbol(symbol)
            }
        })
    }

    fn number(&mut self) -> TokenKind {
        let start = self.offset;
        let (is_digit, exponent): (fn(&u8) -> bool, _) = match self.rest() {
            [b'0', b'x' | b'X' | b'b' | b'B', digit, ..] if digit.is_ascii_hexdigit() => {
                self.offset += 2;
                (u8::is_ascii_hexdigit, b'p')
            }
            _ => (u8::is_ascii_digit, b'e'),
        };
        self.digits(is_digit);
        if !self.in_member && self.rest().starts_with(b".") {
            self.offset += 1;
            self.digits(is_digit);
        }
        if let [mark, b'0'..=b'9', ..] | [mark, b'+' | b'-', b'0'..=b'9', ..] = self.rest()
            && mark.to_ascii_lowercase() == exponent
        {
            self.offset += 1 + usize::from(!self.rest()[1].is_ascii_digit());
            self.digits(u8::is_ascii_digit);
        }
        // A name may begin with digits: `2019_sales`.
        let all_word_bytes = self.text[start..self.offset].iter().all(|&byte| is_word_byte(byte));
        if all_word_bytes && self.rest().first().is_some_and(|&byte| is_word_byte(byte)) {
            self.skip_while(is_word_byte);
            return TokenKind::Word;
        }
        TokenKind::Number
    }

    /// An underscore may stand between two digits.
    fn digits(&mut self, is_digit: fn(&u8) -> bool) {
        while self.rest().first().is_some_and(is_digit) {
            self.offset += 1 + usize::from(matches!(self.rest(), [_, b'_', next, ..] if is_digit(next)));
        }
    }

    /// The text between two of the quote that comes next.
    fn quoted(&mut self) -> Result<Vec<u8>, &'static str> {
        let (text, length) = unquote(self.rest()).map_err(|error| match error.code {
            ErrorCode::CANNOT_PARSE_QUOTED_STRING => OPEN_QUOTE,
            _ => "an escape sequence is incomplete",
        })?;
        self.offset += length;
        Ok(text)
    }

    /// `x'4142'` or `b'0100'`. A first byte that lacks digits is padded with zeros.
    fn digit_string(&mut self, radix: u32, digits_per_byte: usize) -> Result<TokenKind, &'static str> {
        self.offset += 1;
        let digits = self.quoted()?;
        let byte = |chunk: &[u8]| {
            chunk.iter().try_fold(0, |sum, &digit| Some(sum * radix + char::from(digit).to_digit(radix)?))
        };
        let bytes = digits.rchunks(digits_per_byte).rev().map(|chunk| byte(chunk).map(|value| value as u8));
        bytes.collect::<Option<_>>().map(TokenKind::String).ok_or("the string holds something other than digits")
    }

    /// `$tag$ text $tag$`.
    fn heredoc(&mut self) -> Option<Vec<u8>> {
        let rest = self.rest();
        let name = rest[1..].iter().take_while(|&&byte| byte != b'$' && is_word_byte(byte)).count();
        let (tag, body) = rest.split_at_checked(name + 2).filter(|(tag, _)| tag.ends_with(b"$"))?;
        let length = memchr::memmem::find(body, tag)?;
        self.offset += 2 * tag.len() + length;
        Some(body[..length].to_vec())
    }
}

/// The length of the `/* … */` that `text` begins with. Comments nest.
fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut offset, mut open) = (2, 1_usize);
    while open > 0 {
        (offset, open) = match text.get(offset..offset + 2)? {
            b"/*" => (offset + 2, open + 1),
            b"*/" => (offset + 2, open - 1),
            _ => (offset + 1, open),
        };
    }
    Some(offset)
}

/// Where the first statement of a script ends: after its `;`. `None` if it has none outside quotes and comments.
pub fn statement_end(script: &[u8]) -> Option<usize> {
    let mut lexer = Lexer::new(script);
    let mut tokens = std::iter::repeat_with(|| lexer.next_token()).take_while(|token| token.kind != TokenKind::End);
    tokens.find(|token| token.kind == TokenKind::Symbol(";")).map(|token| token.end)
}

/// Whether the text has nothing but spaces, comments and semicolons.
pub fn is_blank(text: &[u8]) -> bool {
    let mut lexer = Lexer::new(text);
    let mut kinds = std::iter::repeat_with(|| lexer.next_token().kind);
    kinds.find(|kind| *kind != TokenKind::Symbol(";")) == Some(TokenKind::End)
}

/// Whether the text ends within quotes or a comment.
pub fn is_unclosed(text: &[u8]) -> bool {
    let mut lexer = Lexer::new(text);
    let mut kinds = std::iter::repeat_with(|| lexer.next_token().kind).take_while(|kind| *kind != TokenKind::End);
    kinds.any(|kind| matches!(kind, TokenKind::Invalid(OPEN_COMMENT | OPEN_QUOTE)))
}
