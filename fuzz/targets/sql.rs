//! Statements. One that parses must print as text that parses to the same tree, since that is how it is stored.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pando_fuzz::{accepted, plant};
use pando_sql::{Parameters, StatementKind, parse_statement, parse_statement_within};

/// The fuzzer's stack is smaller than the server's.
const LEVELS: usize = 100;

fuzz_target!(init: plant("sql", seeds()), |text: &[u8]| parse(text));

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let scripts = [
        include_str!("../../crates/sql/tests/sql/cases/statements.sql"),
        include_str!("../../tests/sql/queries/filling.sql"),
        include_str!("../../tests/sql/queries/joins.sql"),
        include_str!("../../tests/sql/queries/names.sql"),
        include_str!("../../tests/statements/keys_indexes_ttl.sql"),
    ];
    let lines = scripts.into_iter().flat_map(str::lines);
    let both_forms = |line: &str| Some([line.into(), parse_statement(line).ok()?.to_string().into()]);
    lines.filter_map(both_forms).flatten()
}

fn parse(text: &[u8]) {
    let Some(statement) = accepted(parse_statement_within(text, &Parameters::new(), LEVELS)) else { return };
    for printed in [statement.to_string(), format!("{statement:#}")] {
        // An insert's tree holds the offset of its rows.
        if !matches!(statement.kind, StatementKind::Insert(_)) {
            assert_eq!(parse_statement(&printed).as_ref(), Ok(&statement), "{printed}");
        }
    }
}
