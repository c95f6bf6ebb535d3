//! `ALTER TABLE`, and the statements that are other ways to write one.

use pando_types::Result;

use super::Parser;
use super::statement::{Cluster, UNSUPPORTED_OBJECTS};
use crate::{AlterCommand, ColumnDef, ColumnProperty, Partition, Place, Setting, StatementKind};

/// The words that commands begin with.
#[rustfmt::skip]
const VERBS: &[&str] = &[
    "ADD", "ATTACH", "CLEAR", "COMMENT", "DELETE", "DETACH", "DROP", "MATERIALIZE", "MODIFY", "MOVE", "REMOVE",
    "RENAME", "REPLACE", "RESET", "UPDATE",
];

#[rustfmt::skip]
const UNSUPPORTED: &[&str] = &[
    "ADD STATISTICS", "APPLY DELETED MASK", "CLEAR INDEX", "FETCH", "FORGET", "FREEZE", "MODIFY SAMPLE BY",
    "REMOVE SAMPLE BY", "UNFREEZE",
];

impl Parser<'_> {
    pub(super) fn alter(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        self.refuse("ALTER ", UNSUPPORTED_OBJECTS)?;
        let name = self.behind("TABLE", |p| p.table_on_cluster(cluster))?;
        let commands = self.list(|p| if p.at("(") { p.parenthesized(Self::commands) } else { p.commands() })?;
        Ok(StatementKind::Alter { name, commands: commands.concat() })
    }

    pub(super) fn delete_from(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let name = self.behind("FROM", |p| p.table_on_cluster(cluster))?;
        Ok(StatementKind::Alter { name, commands: vec![self.delete_command()?] })
    }

    pub(super) fn update(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let name = self.table_on_cluster(cluster)?;
        Ok(StatementKind::Alter { name, commands: vec![self.behind("SET", Self::update_command)?] })
    }

    pub(super) fn create_index(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let (if_not_exists, index) = (self.eat("IF NOT EXISTS"), self.name()?);
        let name = self.behind("ON", |p| p.table_on_cluster(cluster))?;
        let command = AlterCommand::AddIndex { if_not_exists, index: self.index(index)?, place: None };
        Ok(StatementKind::Alter { name, commands: vec![command] })
    }

    pub(super) fn drop_index(&mut self, cluster: &mut Cluster) -> Result<StatementKind> {
        let command = AlterCommand::DropIndex { if_exists: self.eat("IF EXISTS"), name: self.name()? };
        Ok(StatementKind::Alter { name: self.behind("ON", |p| p.table_on_cluster(cluster))?, commands: vec![command] })
    }

    /// Takes a comma, unless it begins the next command of an `ALTER`.
    pub(super) fn eat_comma_within_command(&mut self) -> bool {
        let next_command = VERBS.iter().any(|verb| self.is(1, verb)) && self.word(2).is_some();
        !next_command && self.eat(",")
    }

    /// One command as written. Adding a `Nested` column adds several.
    fn commands(&mut self) -> Result<Vec<AlterCommand>> {
        self.refuse("ALTER TABLE … ", UNSUPPORTED)?;
        if self.eat("ADD COLUMN") {
            let (if_not_exists, columns) = (self.eat("IF NOT EXISTS"), self.columns_def()?);
            let mut place = self.place()?;
            let add = |column: ColumnDef| {
                let next = place.as_ref().map(|_| Place::After(column.name.clone()));
                AlterCommand::AddColumn { if_not_exists, column, place: std::mem::replace(&mut place, next) }
            };
            return Ok(columns.into_iter().map(add).collect());
        }
        for rule in [Self::column_command, Self::table_command, Self::partition_command] {
            if let Some(command) = rule(self)? {
                return Ok(vec![command]);
            }
        }
        Err(self.expected("a command of ALTER TABLE"))
    }

    fn column_command(&mut self) -> Result<Option<AlterCommand>> {
        let verbs = ["DROP", "RENAME", "MODIFY", "ALTER", "COMMENT", "CLEAR", "MATERIALIZE"];
        let Some(verb) = verbs.into_iter().find(|verb| self.eat(&format!("{verb} COLUMN"))) else { return Ok(None) };
        let (if_exists, name) = (self.eat("IF EXISTS"), self.column_name()?);
        Ok(Some(match verb {
            "DROP" => AlterCommand::DropColumn { if_exists, name },
            "RENAME" => AlterCommand::RenameColumn { if_exists, name, to: self.behind("TO", Self::column_name)? },
            "CLEAR" => AlterCommand::ClearColumn { if_exists, name, partition: self.in_partition()? },
            "MATERIALIZE" => AlterCommand::MaterializeColumn { name, partition: self.in_partition()? },
            "COMMENT" => {
                let column = ColumnDef { name, comment: Some(self.string()?), ..ColumnDef::default() };
                AlterCommand::ModifyColumn { if_exists, column, place: None }
            }
            _ if self.eat("REMOVE") => {
                let property = self.choose(&ColumnProperty::ALL.map(|property| (property.keyword(), property)));
                let property = property.ok_or_else(|| self.expected("a property of a column"))?;
                AlterCommand::RemoveColumnProperty { if_exists, name, property }
            }
            _ => {
                self.eat("TYPE");
                AlterCommand::ModifyColumn { if_exists, column: self.column_def(name)?, place: self.place()? }
            }
        }))
    }

    fn table_command(&mut self) -> Result<Option<AlterCommand>> {
        Ok(Some(if self.eat("DELETE") {
            self.delete_command()?
        } else if self.eat("UPDATE") {
            self.update_command()?
        } else if self.eat("ADD INDEX") {
            let (if_not_exists, name) = (self.eat("IF NOT EXISTS"), self.name()?);
            AlterCommand::AddIndex { if_not_exists, index: self.index(name)?, place: self.place()? }
        } else if self.eat("DROP INDEX") {
            AlterCommand::DropIndex { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.eat("MATERIALIZE INDEX") {
            let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
            AlterCommand::MaterializeIndex { if_exists, name, partition: self.in_partition()? }
        } else if self.eat("ADD CONSTRAINT") {
            AlterCommand::AddConstraint { if_not_exists: self.eat("IF NOT EXISTS"), constraint: self.constraint()? }
        } else if self.eat("DROP CONSTRAINT") {
            AlterCommand::DropConstraint { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.eat("ADD PROJECTION") {
            let (if_not_exists, projection) = (self.eat("IF NOT EXISTS"), self.projection_def()?);
            AlterCommand::AddProjection { if_not_exists, projection, place: self.place()? }
        } else if self.eat("DROP PROJECTION") {
            AlterCommand::DropProjection { if_exists: self.eat("IF EXISTS"), name: self.name()? }
        } else if self.eat_any(&["MATERIALIZE PROJECTION", "CLEAR PROJECTION"]) {
            let (if_exists, name) = (self.eat("IF EXISTS"), self.name()?);
            AlterCommand::MaterializeProjection { if_exists, name, partition: self.in_partition()? }
        } else if self.eat("MODIFY TTL") {
            AlterCommand::ModifyTtl(self.ttl_rules()?)
        } else if self.eat("REMOVE TTL") {
            AlterCommand::ModifyTtl(Vec::new())
        } else if self.eat("MATERIALIZE TTL") {
            AlterCommand::MaterializeTtl { partition: self.in_partition()? }
        } else if self.eat("MODIFY ORDER BY") {
            AlterCommand::ModifyOrderBy(self.expr()?)
        } else if self.eat("MODIFY SETTING") {
            AlterCommand::ModifySettings(self.settings()?)
        } else if self.eat("RESET SETTING") {
            let mut settings = Vec::new();
            while settings.is_empty() || self.eat_comma_within_command() {
                settings.push(Setting { name: self.name()?, value: None });
            }
            AlterCommand::ModifySettings(settings)
        } else if self.eat("MODIFY COMMENT") {
            AlterCommand::ModifyComment(self.string()?)
        } else if self.eat("MODIFY QUERY") {
            AlterCommand::ModifyQuery(self.query()?)
        } else {
            return Ok(None);
        }))
    }

    fn partition_command(&mut self) -> Result<Option<AlterCommand>> {
        let verbs = ["DROP DETACHED", "DROP", "DETACH", "ATTACH", "REPLACE", "MOVE"];
        let Some(verb) = verbs.into_iter().find(|verb| self.eat(verb)) else { return Ok(None) };
        let partition = self.partition()?.ok_or_else(|| self.expected("PARTITION or PART"))?;
        self.refuse("MOVE … ", &["TO DISK", "TO VOLUME", "TO SHARD"])?;
        Ok(Some(match verb {
            "DROP DETACHED" => AlterCommand::DropDetachedPartition(partition),
            "DROP" => AlterCommand::DropPartition(partition),
            "DETACH" => AlterCommand::DetachPartition(partition),
            "ATTACH" => AlterCommand::AttachPartition { partition, from: self.after("FROM", Self::table_name)? },
            "REPLACE" => AlterCommand::ReplacePartition { partition, from: self.behind("FROM", Self::table_name)? },
            _ => AlterCommand::MovePartition { partition, to: self.behind("TO TABLE", Self::table_name)? },
        }))
    }

    fn delete_command(&mut self) -> Result<AlterCommand> {
        Ok(AlterCommand::Delete { partition: self.in_partition()?, condition: self.behind("WHERE", Self::expr)? })
    }

    fn update_command(&mut self) -> Result<AlterCommand> {
        let assignments = self.list(|p| Ok((p.column_name()?, p.behind("=", Self::expr)?)))?;
        let (partition, condition) = (self.in_partition()?, self.behind("WHERE", Self::expr)?);
        Ok(AlterCommand::Update { assignments, partition, condition })
    }

    fn place(&mut self) -> Result<Option<Place>> {
        if self.eat("FIRST") {
            Ok(Some(Place::First))
        } else {
            self.after("AFTER", |p| p.column_name().map(Place::After))
        }
    }

    /// Whether `IN PARTITION` comes next, which ends the expression of an `UPDATE`.
    pub(super) fn at_in_partition(&self) -> bool {
        self.at("IN PARTITION")
    }

    fn in_partition(&mut self) -> Result<Option<Partition>> {
        if self.at_in_partition() && self.eat("IN") { self.partition() } else { Ok(None) }
    }

    pub(super) fn partition(&mut self) -> Result<Option<Partition>> {
        Ok(Some(if self.eat("PART") {
            Partition::Part(self.string()?)
        } else if self.eat("PARTITION ID") {
            Partition::Id(self.string()?)
        } else if self.eat("PARTITION ALL") {
            Partition::All
        } else if self.eat("PARTITION") {
            Partition::Value(self.expr()?)
        } else {
            return Ok(None);
        }))
    }
}
