//! `CREATE`, and the definitions of columns, indexes and engines.

use pando_types::{DataType, Result};

use super::Parser;
use super::statement::{Cluster, UNSUPPORTED_OBJECTS};
use crate::lexer::TokenKind;
use crate::{
    ColumnDef, ColumnDefault, ConstraintDef, CreateDatabase, CreateTable, DefaultKind, Expr, IfExists, IndexDef,
    OrderBy, ProjectionDef, Select, StatementKind, Storage, TableFunction, TableKind, TtlRule,
};

/// Words that may follow a column's name when it has no type.
#[rustfmt::skip]
const COLUMN_CLAUSES: &[&str] = &[
    "DEFAULT", "MATERIALIZED", "ALIAS", "EPHEMERAL", "COMMENT", "CODEC", "TTL", "FIRST", "AFTER", "SETTINGS", "FORMAT",
];

impl Parser<'_> {
    pub(super) fn create(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        if self.eat("DATABASE") {
            return self.create_database(cluster);
        }
        if self.eat("INDEX") {
            return self.create_index(cluster);
        }
        let if_exists = if self.eat("OR REPLACE") { IfExists::Replace } else { IfExists::Fail };
        self.create_table(if_exists, cluster)
    }

    pub(super) fn replace_table(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        self.create_table(IfExists::Replace, cluster)
    }

    fn create_database(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.name()?);
        self.on_cluster(cluster)?;
        let (engine, comment) = (self.after("ENGINE", Self::engine)?, self.after("COMMENT", Self::string)?);
        Ok(StatementKind::CreateDatabase(CreateDatabase { name, if_not_exists, engine, comment }))
    }

    fn create_table(&mut self, if_exists: IfExists, cluster: &mut Cluster) -> Result<StatementKind> {
        self.refuse("CREATE ", UNSUPPORTED_OBJECTS)?;
        let kind = if self.eat("TABLE") {
            TableKind::Table
        } else if self.eat("TEMPORARY TABLE") {
            TableKind::Temporary
        } else if self.eat("VIEW") {
            TableKind::View
        } else if self.eat("MATERIALIZED VIEW") {
            TableKind::MaterializedView { to: None, populate: false }
        } else {
            return Err(self.expected("TABLE, VIEW, MATERIALIZED VIEW, DATABASE or INDEX"));
        };
        let if_exists = if self.eat("IF NOT EXISTS") { IfExists::Keep } else { if_exists };
        let mut create = Box::new(CreateTable { kind, if_exists, name: self.table_name()?, ..CreateTable::default() });
        create.uuid = self.after("UUID", Self::string)?;
        self.on_cluster(cluster)?;
        self.refuse("CREATE … ", &["REFRESH", "CLONE AS"])?;
        if let TableKind::MaterializedView { to, .. } = &mut create.kind {
            *to = self.after("TO", Self::table_name)?;
        }
        if self.eat("(") {
            self.list_until(")", |p| p.table_element(&mut create))?;
        }
        self.storage(&mut create.storage)?;
        if let TableKind::MaterializedView { populate, .. } = &mut create.kind {
            *populate = self.eat("POPULATE");
        }
        create.comment = self.after("COMMENT", Self::string)?;
        create.empty = self.eat("EMPTY");
        self.refuse("CREATE … ", &["DEFINER", "SQL SECURITY"])?;
        if self.eat("AS") {
            self.table_origin(&mut create)?;
        }
        // Without a query, the table is empty anyway.
        create.empty &= create.query.is_some();
        if create.query.is_none() && !matches!(create.kind, TableKind::Table | TableKind::Temporary) {
            return Err(self.expected("AS SELECT"));
        }
        create.comment = self.after("COMMENT", Self::string)?.or(create.comment.take());
        Ok(StatementKind::CreateTable(create))
    }

    /// What follows `AS`: a query, a table function, or another table and then this one's engine.
    fn table_origin(&mut self, create: &mut CreateTable) -> Result<()> {
        if self.at_query() {
            create.query = Some(self.query()?);
        } else if self.is(1, "(") {
            create.function = Some(self.table_function()?);
        } else {
            create.like = Some(self.table_name()?);
            self.storage(&mut create.storage)?;
        }
        Ok(())
    }

    fn table_element(&mut self, create: &mut CreateTable) -> Result<()> {
        // `index UInt8` is a column, and `INDEX i x TYPE minmax` is not.
        let names_column = self.is(2, ",") || self.is(2, ")") || self.word(1).is_some_and(is_type_name);
        if !names_column {
            self.refuse("", &["FOREIGN KEY"])?;
        }
        if !names_column && self.eat("INDEX") {
            let name = self.name()?;
            create.indexes.push(self.index(name)?);
        } else if !names_column && self.eat("CONSTRAINT") {
            create.constraints.push(self.constraint()?);
        } else if !names_column && self.eat("PROJECTION") {
            create.projections.push(self.projection_def()?);
        } else if self.eat("PRIMARY KEY") {
            create.storage.primary_key = Some(self.expr()?);
        } else {
            let columns = self.columns_def()?;
            if self.eat("PRIMARY KEY") {
                let earlier = create.storage.primary_key.iter().flat_map(Expr::tuple_members).cloned();
                let key = earlier.chain(columns.iter().map(|column| Expr::identifier(&column.name))).collect();
                create.storage.primary_key = Some(Expr::call("tuple", key));
            }
            create.columns.extend(columns);
        }
        Ok(())
    }

    /// One column, or the arrays that a `Nested` stands for.
    pub(super) fn columns_def(&mut self) -> Result<Vec<ColumnDef>> {
        let name = self.column_name()?;
        if !self.eat("Nested (") {
            return Ok(vec![self.column_def(name)?]);
        }
        let members =
            self.list_until(")", |p| Ok((format!("{name}.{}", p.name()?), DataType::array(p.data_type()?))))?;
        // A codec or a comment after the members is each one's.
        let clauses = self.column_def(name)?;
        Ok(members.into_iter().map(|(name, ty)| ColumnDef { name, ty: Some(ty), ..clauses.clone() }).collect())
    }

    pub(super) fn column_def(&mut self, name: String) -> Result<ColumnDef> {
        let mut column = ColumnDef { name, ..ColumnDef::default() };
        if self.word(0).is_some() && !self.at_any(COLUMN_CLAUSES) {
            column.ty = Some(self.data_type()?);
        }
        loop {
            self.refuse("A column's ", &["STATISTICS", "COLLATE", "SETTINGS ("])?;
            if let Some(ty) = column.ty.as_ref().filter(|_| self.at_bare_ephemeral()) {
                self.advance();
                column.default = Some(ColumnDefault::bare_ephemeral(ty));
            } else if let Some(kind) = self.choose(&DefaultKind::ALL.map(|kind| (kind.keyword(), kind))) {
                column.default = Some(ColumnDefault { kind, expr: self.expr()? });
            } else if self.eat("COMMENT") {
                column.comment = Some(self.string()?);
            } else if self.eat("CODEC (") {
                column.codec = self.list_until(")", Self::expr)?;
            } else if self.eat("TTL") {
                column.ttl = Some(self.expr()?);
            } else if let Some(ty) = &column.ty
                && self.eat("NULL")
            {
                column.ty = Some(format!("Nullable({ty})").parse()?);
            } else if !self.eat("NOT NULL") {
                return Ok(column);
            }
        }
    }

    fn at_bare_ephemeral(&self) -> bool {
        let ends = [",", ")", ";"].iter().chain(COLUMN_CLAUSES).any(|next| self.is(1, next));
        self.at("EPHEMERAL") && (ends || self.peek(1).kind == TokenKind::End)
    }

    pub(super) fn constraint(&mut self) -> Result<ConstraintDef> {
        let name = self.name()?;
        let is_checked = self.choose(&[("CHECK", true), ("ASSUME", false)]);
        let is_checked = is_checked.ok_or_else(|| self.expected("CHECK or ASSUME"))?;
        Ok(ConstraintDef { name, is_checked, condition: self.expr()? })
    }

    pub(super) fn projection_def(&mut self) -> Result<ProjectionDef> {
        let name = self.name()?;
        self.refuse("PROJECTION … ", &["INDEX"])?;
        let Select { with, projection, group_by, order_by, position, from: None, filter: None, limit: None, .. } =
            *self.parenthesized(Self::select)?
        else {
            return Err(self.mistake("a projection's query has only WITH, SELECT, GROUP BY and ORDER BY"));
        };
        self.refuse("PROJECTION … ", &["WITH SETTINGS"])?;
        // `ORDER BY (a, b)` and `ORDER BY a, b` are the same key.
        let members = order_by.iter().flat_map(|key| key.expr.tuple_members());
        let order_by = members.map(|expr| OrderBy { expr: expr.clone(), ..order_by[0].clone() }).collect();
        let select = Select { with, projection, group_by, order_by, position, ..Select::default() };
        Ok(ProjectionDef { name, select: Box::new(select) })
    }

    /// What follows an index's name.
    pub(super) fn index(&mut self, name: String) -> Result<IndexDef> {
        let (expr, kind) = (self.expr()?, self.behind("TYPE", Self::table_function)?);
        Ok(IndexDef { name, expr, kind, granularity: self.after("GRANULARITY", Self::unsigned)?.unwrap_or(1) })
    }

    fn engine(&mut self) -> Result<TableFunction> {
        self.eat("=");
        self.table_function()
    }

    /// The engine and its clauses, in any order.
    fn storage(&mut self, storage: &mut Storage) -> Result<()> {
        loop {
            if storage.engine.is_none() && self.eat("ENGINE") {
                storage.engine = Some(self.engine()?);
            } else if storage.partition_by.is_none() && self.eat("PARTITION BY") {
                storage.partition_by = Some(self.expr()?);
            } else if storage.primary_key.is_none() && self.eat("PRIMARY KEY") {
                storage.primary_key = Some(self.expr()?);
            } else if storage.order_by.is_none() && self.eat("ORDER BY") {
                storage.order_by = Some(self.expr()?);
                self.eat("ASC");
                self.refuse("A sorting key that is ", &["DESC"])?;
            } else if storage.sample_by.is_none() && self.eat("SAMPLE BY") {
                storage.sample_by = Some(self.expr()?);
            } else if storage.ttl.is_empty() && self.eat("TTL") {
                storage.ttl = self.ttl_rules()?;
            } else if storage.settings.is_empty() && self.eat("SETTINGS") {
                storage.settings = self.settings()?;
            } else {
                return Ok(());
            }
        }
    }

    pub(super) fn ttl_rules(&mut self) -> Result<Vec<TtlRule>> {
        let mut rules = Vec::new();
        loop {
            let expires = self.expr()?;
            self.refuse("TTL … ", &["TO DISK", "TO VOLUME", "GROUP BY", "RECOMPRESS"])?;
            self.eat("DELETE");
            rules.push(TtlRule { expires, condition: self.after("WHERE", Self::expr)? });
            if !self.eat_comma_within_command() {
                return Ok(rules);
            }
        }
    }
}

/// Whether `word` is how types are written, which a name for an index or a constraint hardly ever is.
fn is_type_name(word: &str) -> bool {
    let takes_arguments = ["Array", "Nullable", "LowCardinality", "Tuple", "Map", "Decimal", "FixedString", "Nested"];
    word.starts_with(char::is_uppercase) && (takes_arguments.contains(&word) || word.parse::<DataType>().is_ok())
}
