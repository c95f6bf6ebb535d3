//! Prints trees as SQL, on one line, that parses back to the same tree.

mod alter;
mod column_name;
mod expr;
mod query;
mod schema;
mod statement;

use std::fmt::{self, Display, Formatter, Write};

use pando_types::text::{escape, is_word};

use crate::keywords::is_keyword;
use crate::{Setting, TableName};

/// Prints a name, in backquotes if it needs them.
pub struct Name<'a>(pub &'a str);

/// Prints bytes as a string literal.
pub struct Quoted<T>(pub T);

fn write_quoted(f: &mut Formatter<'_>, bytes: &[u8], quote: char) -> fmt::Result {
    let mut escaped = Vec::new();
    escape(bytes, quote as u8, &mut escaped);
    f.write_char(quote)?;
    for chunk in escaped.utf8_chunks() {
        f.write_str(chunk.valid())?;
        chunk.invalid().iter().try_for_each(|byte| write!(f, "\\x{byte:02X}"))?;
    }
    f.write_char(quote)
}

impl Display for Name<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if is_word(self.0) && !is_keyword(self.0) {
            f.write_str(self.0)
        } else {
            write_quoted(f, self.0.as_bytes(), '`')
        }
    }
}

impl<T: AsRef<[u8]>> Display for Quoted<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_quoted(f, self.0.as_ref(), '\'')
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(database) = &self.database {
            write!(f, "{}.", Name(database))?;
        }
        Name(&self.table).fmt(f)
    }
}

impl Display for Setting {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} = ", Name(&self.name))?;
        match &self.value {
            None => f.write_str("DEFAULT"),
            Some(value) if value.parse::<i64>().is_ok_and(|number| number.to_string() == *value) => f.write_str(value),
            Some(value) => Quoted(value).fmt(f),
        }
    }
}

/// The items, with `separator` between them.
fn joined<I>(items: I, separator: &str) -> impl Display
where
    I: IntoIterator<Item: Display> + Clone,
{
    fmt::from_fn(move |f| {
        let mut items = items.clone().into_iter();
        items.next().map_or(Ok(()), |first| first.fmt(f))?;
        items.try_for_each(|item| write!(f, "{separator}{item}"))
    })
}

fn commas<I: IntoIterator<Item: Display> + Clone>(items: I) -> impl Display {
    joined(items, ", ")
}

fn names(names: &[String]) -> impl Iterator<Item = Name<'_>> + Clone {
    names.iter().map(|name| Name(name))
}

/// `keyword` and the items, or nothing if there are none. An `Option` is a list too.
fn clause<I: IntoIterator<Item: Display> + Clone>(keyword: &str, items: I) -> impl Display {
    fmt::from_fn(move |f| match items.clone().into_iter().next() {
        Some(_) => write!(f, "{keyword}{}", commas(items.clone())),
        None => Ok(()),
    })
}

fn when(condition: bool, text: &str) -> &str {
    if condition { text } else { "" }
}
