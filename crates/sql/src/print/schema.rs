//! Definitions of tables as SQL.

use std::fmt::{self, Display, Formatter};

use pando_types::{DataType, Field, text};

use super::expr::bare;
use super::{Name, Quoted, clause, commas, when};
use crate::{
    ColumnDef, ColumnDefault, ConstraintDef, CreateTable, IfExists, IndexDef, ProjectionDef, Select, Storage,
    TableKind, TableSource, TtlRule,
};

/// Writes the statement with `on_cluster` in its place. The alternate form puts each column and clause on a line.
pub(super) fn write_create(f: &mut Formatter<'_>, create: &CreateTable, on_cluster: &dyn Display) -> fmt::Result {
    let (gap, open, comma, close) =
        if f.alternate() { ("\n", "\n(\n    ", ",\n    ", "\n)") } else { (" ", " (", ", ", ")") };
    let (noun, to, populate) = match &create.kind {
        TableKind::Table => ("TABLE", &None, false),
        TableKind::Temporary => ("TEMPORARY TABLE", &None, false),
        TableKind::View => ("VIEW", &None, false),
        TableKind::MaterializedView { to, populate } => ("MATERIALIZED VIEW", to, *populate),
    };
    let replace = when(create.if_exists == IfExists::Replace, "OR REPLACE ");
    let keep = when(create.if_exists == IfExists::Keep, "IF NOT EXISTS ");
    let uuid = clause(" UUID ", create.uuid.iter().map(Quoted));
    write!(f, "CREATE {replace}{noun} {keep}{}{uuid}{on_cluster}{}", create.name, clause(" TO ", to))?;
    let columns =
        create.columns.iter().map(|column| if f.alternate() { format!("{column:#}") } else { column.to_string() });
    let elements: Vec<_> = columns
        .chain(create.indexes.iter().map(|index| format!("INDEX {index}")))
        .chain(create.constraints.iter().map(|constraint| format!("CONSTRAINT {constraint}")))
        .chain(create.projections.iter().map(|projection| format!("PROJECTION {projection}")))
        .collect();
    if !elements.is_empty() {
        write!(f, "{open}{}{close}", elements.join(comma))?;
    }
    let function = create.function.clone().map(TableSource::Function);
    write!(f, "{}{}", clause(" AS ", &create.like), clause(" AS ", &function))?;
    let words = [
        populate.then_some("POPULATE".to_owned()),
        create.comment.as_ref().map(|text| format!("COMMENT {}", Quoted(text))),
    ];
    let query = create.query.as_ref().map(|query| format!("{}AS {query}", when(create.empty, "EMPTY ")));
    let mut clauses = create.storage.clauses().into_iter().chain(words.into_iter().flatten()).chain(query);
    clauses.try_for_each(|text| write!(f, "{gap}{text}"))
}

impl Display for CreateTable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_create(f, self, &"")
    }
}

impl Storage {
    fn clauses(&self) -> Vec<String> {
        let clauses = [
            clause("ENGINE = ", &self.engine).to_string(),
            clause("PARTITION BY ", self.partition_by.as_ref().map(bare)).to_string(),
            clause("PRIMARY KEY ", self.primary_key.as_ref().map(bare)).to_string(),
            clause("ORDER BY ", self.order_by.as_ref().map(bare)).to_string(),
            clause("SAMPLE BY ", self.sample_by.as_ref().map(bare)).to_string(),
            clause("TTL ", &self.ttl).to_string(),
            clause("SETTINGS ", &self.settings).to_string(),
        ];
        clauses.into_iter().filter(|text| !text.is_empty()).collect()
    }
}

impl Display for Storage {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.clauses().join(" "))
    }
}

impl Display for TtlRule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", bare(&self.expires), clause(" WHERE ", self.condition.as_ref().map(bare)))
    }
}

/// As in ClickHouse's `SHOW CREATE`, a tuple of several elements has each on a line of its own.
fn in_lines(ty: &DataType) -> String {
    let element = |Field { name, ty }: &Field| match name.as_str() {
        "" => in_lines(ty),
        name => format!("{} {}", text::quote_identifier_if_needed(name), in_lines(ty)),
    };
    match ty {
        DataType::Array(inner) => format!("Array({})", in_lines(inner)),
        DataType::Map(key, value) => format!("Map({}, {})", in_lines(key), in_lines(value)),
        DataType::Tuple(elements) => match elements.iter().map(element).collect::<Vec<_>>().as_slice() {
            lines @ ([] | [_]) => format!("Tuple({})", lines.concat()),
            lines => format!("Tuple(\n{})", lines.join(",\n")).replace('\n', "\n    "),
        },
        other => other.to_string(),
    }
}

impl Display for ColumnDef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        super::write_quoted(f, self.name.as_bytes(), '`')?;
        match &self.ty {
            Some(ty) if f.alternate() => write!(f, " {}", in_lines(ty).replace('\n', "\n    "))?,
            ty => clause(" ", ty).fmt(f)?,
        }
        if let Some(default) = &self.default {
            let is_implied = self.ty.as_ref().is_some_and(|ty| *default == ColumnDefault::bare_ephemeral(ty));
            write!(f, " {}{}", default.kind.keyword(), clause(" ", (!is_implied).then(|| bare(&default.expr))))?;
        }
        clause(" COMMENT ", self.comment.iter().map(Quoted)).fmt(f)?;
        if !self.codec.is_empty() {
            write!(f, " CODEC({})", commas(&self.codec))?;
        }
        clause(" TTL ", self.ttl.as_ref().map(bare)).fmt(f)
    }
}

impl Display for IndexDef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} TYPE {} GRANULARITY {}", Name(&self.name), bare(&self.expr), self.kind, self.granularity)
    }
}

impl Display for ConstraintDef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kind = if self.is_checked { "CHECK" } else { "ASSUME" };
        write!(f, "{} {kind} {}", Name(&self.name), bare(&self.condition))
    }
}

impl ProjectionDef {
    /// Its `ORDER BY` is a key, and so has no directions.
    pub fn query_text(&self) -> String {
        let unordered = Select { order_by: Vec::new(), ..(*self.select).clone() };
        format!("{unordered}{}", clause(" ORDER BY ", self.select.order_by.iter().map(|key| &key.expr)))
    }
}

impl Display for ProjectionDef {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", Name(&self.name), self.query_text())
    }
}
