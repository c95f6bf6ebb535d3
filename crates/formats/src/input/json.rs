//! Reads the JSON formats: rows that are objects or arrays, one after another or within a document's `data`.

use foldhash::HashMap;
use pando_types::{Field, Result, error, fail};

use super::InputBlock;
use super::builder::BlockBuilder;
use super::header::{find_column, match_names, named_fields};
use super::json_value::{self, Member, members_of, skip_space, split_members, unexpected, unquote, value_end};
use super::pieces::ParseRows;
use super::plain::{Layout, PlainRows, Syntax};
use super::window::{Split, Window};
use crate::format::{Family, Header};
use crate::options::SKIP_UNKNOWN_FIELDS;
use crate::{Format, Options};

pub struct Parser {
    fields: Vec<Field>,
    builder: BlockBuilder,
    /// For rows that are arrays: the column that each member fills.
    targets: Option<Vec<Option<usize>>>,
    /// For rows that are objects: the column of each key seen so far, as it was written.
    keys: HashMap<Vec<u8>, Option<usize>>,
    members: Vec<Member>,
    /// The column that each of them filled.
    filled: Vec<Option<usize>>,
    plain: PlainRows,
    skip_unknown: Option<bool>,
    place: Place,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Outside,
    /// Within an array of rows.
    InArray,
    InDocument,
    /// Past a document's rows.
    Done,
}

/// Bounds the memory that input with ever new keys can take.
const MAX_REMEMBERED_KEYS: usize = 10_000;

impl Parser {
    pub fn new(format: Format, fields: &[Field], options: &Options, window: &mut Window) -> Result<Self> {
        let compact = matches!(format.family, Family::Json { compact: true, .. });
        let mut parser = Self {
            fields: fields.to_vec(),
            builder: BlockBuilder::new(fields.to_vec(), options),
            targets: compact.then(|| (0..fields.len()).map(Some).collect()),
            keys: HashMap::default(),
            members: Vec::new(),
            filled: Vec::new(),
            plain: PlainRows::default(),
            skip_unknown: options.settings.explicit(SKIP_UNKNOWN_FIELDS),
            place: Place::Outside,
        };
        let mut names = Vec::new();
        if matches!(format.family, Family::Json { document: true, .. }) {
            names = parser.enter_document(window)?;
        } else if format.header != Header::None && parser.next_row(window)? {
            names = members_of(window.record())?.into_iter().map(|(_, name)| unquote(name)).collect::<Result<_>>()?;
            if format.header == Header::NamesAndTypes {
                parser.next_row(window)?;
            }
        }
        if compact && !names.is_empty() {
            let names: Vec<_> = names.iter().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
            let (named, targets) = named_fields(fields, &match_names(fields, &names, options)?);
            (parser.builder, parser.targets) = (BlockBuilder::new(named, options), Some(targets));
        }
        Ok(parser)
    }

    /// Reads up to the first row, and gives the names in `meta`. Rows without a document around them are taken too.
    fn enter_document(&mut self, window: &mut Window) -> Result<Vec<Vec<u8>>> {
        let (mut meta, mut found) = (None, false);
        window.advance(|text, _| -> Split {
            let Ok((mut at, b'{')) = skip_space(text, 0) else { return Ok(0) };
            while let (start, b'"') = skip_space(text, at + 1)? {
                let (key, value) = json_value::key(text, start)?;
                if &text[key.clone()] == b"\"data\"" && text[value] == b'[' {
                    found = true;
                    return Ok(value + 1);
                }
                let end = value_end(text, value)?;
                meta = (&text[key] == b"\"meta\"" && text[value] == b'[').then_some(value..end).or(meta.take());
                match skip_space(text, end)? {
                    (comma, b',') => at = comma,
                    _ => break,
                }
            }
            Ok(0)
        })?;
        let Some(meta) = meta.filter(|_| found) else {
            self.place = if found { Place::InDocument } else { Place::Outside };
            return Ok(Vec::new());
        };
        self.place = Place::InDocument;
        let name = |(_, column): (_, &[u8])| {
            let members = if column[0] == b'{' { members_of(column)? } else { Vec::new() };
            let name = members.into_iter().find(|(key, _)| key == b"name");
            unquote(name.ok_or_else(|| error!(INCORRECT_DATA, "A column in \"meta\" has no name"))?.1)
        };
        members_of(&window.record()[meta])?.into_iter().map(name).collect()
    }

    /// The bracket that a row starts with.
    fn opening(&self) -> u8 {
        if self.targets.is_some() { b'[' } else { b'{' }
    }

    fn next_row(&mut self, window: &mut Window) -> Result<bool> {
        let open = self.opening();
        let mut is_row = false;
        while !is_row {
            let split = |text: &[u8], _| {
                match (text[0], self.place) {
                    (_, Place::Done) => {}
                    (byte, _) if byte == open => {
                        return split_members(text, &mut self.members).inspect(|_| is_row = true);
                    }
                    (b'[', Place::Outside) => self.place = Place::InArray,
                    (b']', Place::InArray) => self.place = Place::Outside,
                    (b']', Place::InDocument) => self.place = Place::Done,
                    (byte, _) if byte.is_ascii_whitespace() || b",;".contains(&byte) => {}
                    _ => return Err(unexpected(text, 0, &format!("a row that starts with '{}'", char::from(open)))),
                }
                Ok(1)
            };
            if !window.advance(split)? {
                if window.is_last() && matches!(self.place, Place::InArray | Place::InDocument) {
                    fail!(
                        CANNOT_PARSE_INPUT_ASSERTION_FAILED,
                        "{}: the input ends before its array of rows does",
                        window.line(0)
                    );
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn push_row(&mut self, window: &Window) -> Result<()> {
        let (record, line) = (window.record(), |offset| window.line(offset));
        if let Some(expected) = self.targets.as_ref().map(Vec::len).filter(|&expected| expected != self.members.len()) {
            fail!(
                CANNOT_PARSE_INPUT_ASSERTION_FAILED,
                "{}: the row has {} values instead of {expected}",
                line(0),
                self.members.len()
            );
        }
        self.filled.clear();
        for (index, Member { key, value }) in self.members.iter().enumerate() {
            let key = key.clone().map_or(&[][..], |key| &record[key]);
            let target = match (&self.targets, self.keys.get(key)) {
                (Some(targets), _) => targets[index],
                (None, Some(&known)) => known,
                (None, None) => {
                    let name = String::from_utf8_lossy(&unquote(key)?).into_owned();
                    let target = find_column(&self.fields, &name);
                    if target.is_none() && self.skip_unknown == Some(false) {
                        fail!(
                            INCORRECT_DATA,
                            "{}: the table has no column {name}, and input_format_skip_unknown_fields is 0",
                            line(value.start)
                        );
                    }
                    self.keys.extend((self.keys.len() < MAX_REMEMBERED_KEYS).then(|| (key.to_vec(), target)));
                    target
                }
            };
            self.filled.push(target);
            let Some(target) = target else { continue };
            let is_repeated = self.builder.has_value(target);
            let column = &mut self.builder.columns[target];
            let pushed = match is_repeated {
                true => Err(error!(INCORRECT_DATA, "The row gives this column twice")),
                false => json_value::parse(&column.field.ty, &record[value.clone()], column.zone)
                    .and_then(|value| column.push(value)),
            };
            pushed.map_err(|error| window.locate(error, value.start, index, &column.field.name))?;
        }
        if self.filled.iter().all(Option::is_none) && !self.members.is_empty() && self.skip_unknown.is_none() {
            fail!(
                INCORRECT_DATA,
                "{}: none of the row's keys is a column of the table. To load it as a row of defaults, set input_format_skip_unknown_fields=1",
                line(0)
            );
        }
        self.builder.end_row(record.len())
    }
}

impl ParseRows for Parser {
    type Place = Place;

    fn place(&self) -> Place {
        self.place
    }

    fn fork(&self) -> Self {
        Self {
            fields: self.fields.clone(),
            builder: self.builder.fork(),
            targets: self.targets.clone(),
            keys: HashMap::default(),
            members: Vec::new(),
            filled: Vec::new(),
            plain: PlainRows::default(),
            ..*self
        }
    }

    fn may_start_row(&self, text: &[u8]) -> bool {
        text.iter().find(|byte| !b" \t".contains(byte)) == Some(&self.opening())
    }

    fn next_block(&mut self, window: &mut Window) -> Result<Option<InputBlock>> {
        while !self.builder.is_full() && self.next_row(window)? {
            self.push_row(window)?;
            let values = self.members.iter().map(|member| member.value.clone()).zip(self.filled.iter().copied());
            self.plain.follow(window, &mut self.builder, |row| Some(Layout::of(Syntax::Json, row, values)))?;
        }
        self.builder.take()
    }
}
