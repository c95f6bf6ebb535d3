//! The words that need care. None is reserved outright: `SELECT 1 AS from` is a query.

/// Words that continue a statement, and so cannot be an alias unless `AS` comes first.
#[rustfmt::skip]
const CLAUSE_WORDS: &[&str] = &[
    "ALL", "AND", "ANTI", "ANY", "ARRAY", "AS", "ASOF", "BETWEEN", "CROSS", "EXCEPT", "FETCH", "FINAL", "FOR",
    "FORMAT", "FROM", "FULL", "GLOBAL", "GROUP", "HAVING", "ILIKE", "IN", "INNER", "INTERSECT", "INTO", "JOIN", "LEFT",
    "LIKE", "LIMIT", "LOCAL", "NOT", "OFFSET", "ON", "ONLY", "OR", "ORDER", "PASTE", "PREWHERE", "QUALIFY", "RIGHT",
    "SAMPLE", "SELECT", "SEMI", "SETTINGS", "UNION", "USING", "WHERE", "WINDOW", "WITH",
];

/// Words that start an expression or a clause of their own, even before a parenthesis.
#[rustfmt::skip]
const LEADING_WORDS: &[&str] = &[
    "ALL", "CASE", "COLUMNS", "CUBE", "DISTINCT", "FALSE", "FROM", "INF", "INFINITY", "INTERVAL", "NAN", "NOT", "NULL",
    "ROLLUP", "SELECT", "TOP", "TRUE", "WHEN", "WITH",
];

/// Words that mean something else where a table's or a column's name may stand.
const DEFINITION_WORDS: &[&str] = &["CONSTRAINT", "FUNCTION", "IF", "INDEX", "PROJECTION", "TABLE", "VALUES"];

fn among(words: &[&str], word: &str) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

pub fn continues_statement(word: &str) -> bool {
    among(CLAUSE_WORDS, word)
}

pub fn starts_expression(word: &str) -> bool {
    among(LEADING_WORDS, word)
}

pub fn is_keyword(word: &str) -> bool {
    continues_statement(word) || starts_expression(word) || among(DEFINITION_WORDS, word)
}
