//! Cuts a script into statements.

use memchr::memmem;
use pando_sql::{is_blank, parse_statement, statement_end};

pub fn statements(mut script: &[u8]) -> impl Iterator<Item = &[u8]> {
    let next = move || {
        let (length, taken) = end_of_rows(script)
            .unwrap_or_else(|| statement_end(script).map_or((script.len(), script.len()), |end| (end - 1, end)));
        let statement = &script[..length];
        script = &script[taken..];
        (taken > 0).then_some(statement)
    };
    std::iter::from_fn(next).filter(|statement| !is_blank(statement))
}

/// Whether a script has a last statement that nothing has ended yet.
pub fn is_unfinished(script: &[u8]) -> bool {
    statements(script).last().is_some_and(|last| last.as_ptr_range().end == script.as_ptr_range().end)
}

/// If the script begins with an insert whose rows are not SQL: its length, and where the next statement begins. A `;` may
/// be part of such rows, so they end at an empty line. JSON can also end with a `;` at the end of a line.
fn end_of_rows(script: &[u8]) -> Option<(usize, usize)> {
    let statement = parse_statement(script).ok()?;
    let (offset, format) = (statement.data_offset()?, statement.format?.to_ascii_uppercase());
    let rows = &script[offset..];
    if format == "VALUES" || rows.starts_with(b";") || script[..offset].ends_with(b";") || is_blank(rows) {
        return None;
    }
    let empty_line = memmem::find(rows, b"\n\n").map(|at| (at + 1, at + 2));
    let is_last_of_line = |at: &usize| matches!(rows.get(at + 1), None | Some(b'\n' | b'\r'));
    let semicolon = memchr::memchr_iter(b';', rows).filter(|_| format.contains("JSON")).find(is_last_of_line);
    let ends = empty_line.into_iter().chain(semicolon.map(|at| (at, at + 1)));
    let (length, taken) = ends.min().unwrap_or((rows.len(), rows.len()));
    Some((offset + length, offset + taken))
}
