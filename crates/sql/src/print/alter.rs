//! The commands of `ALTER TABLE` as SQL.

use std::fmt::{self, Display, Formatter};

use super::expr::bare;
use super::{Name, Quoted, clause, commas, when};
use crate::{AlterCommand, Partition, Place};

impl Display for Partition {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(value) => write!(f, "PARTITION {}", bare(value)),
            Self::Id(id) => write!(f, "PARTITION ID {}", Quoted(id)),
            Self::Part(name) => write!(f, "PART {}", Quoted(name)),
            Self::All => f.write_str("PARTITION ALL"),
        }
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::First => f.write_str("FIRST"),
            Self::After(name) => write!(f, "AFTER {}", Name(name)),
        }
    }
}

impl Display for AlterCommand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let existing = |if_exists: &bool, name: &str| format!("{}{}", when(*if_exists, "IF EXISTS "), Name(name));
        let absent = |if_not_exists: &bool| when(*if_not_exists, "IF NOT EXISTS ");
        let within = |partition| clause(" IN ", partition);
        match self {
            Self::AddColumn { if_not_exists, column, place } => {
                write!(f, "ADD COLUMN {}{column}{}", absent(if_not_exists), clause(" ", place))
            }
            Self::DropColumn { if_exists, name } => write!(f, "DROP COLUMN {}", existing(if_exists, name)),
            Self::RenameColumn { if_exists, name, to } => {
                write!(f, "RENAME COLUMN {} TO {}", existing(if_exists, name), Name(to))
            }
            Self::ModifyColumn { if_exists, column, place } => {
                write!(f, "MODIFY COLUMN {}{column}{}", when(*if_exists, "IF EXISTS "), clause(" ", place))
            }
            Self::RemoveColumnProperty { if_exists, name, property } => {
                write!(f, "MODIFY COLUMN {} REMOVE {}", existing(if_exists, name), property.keyword())
            }
            Self::ClearColumn { if_exists, name, partition } => {
                write!(f, "CLEAR COLUMN {}{}", existing(if_exists, name), within(partition))
            }
            Self::MaterializeColumn { name, partition } => {
                write!(f, "MATERIALIZE COLUMN {}{}", Name(name), within(partition))
            }
            Self::AddIndex { if_not_exists, index, place } => {
                write!(f, "ADD INDEX {}{index}{}", absent(if_not_exists), clause(" ", place))
            }
            Self::DropIndex { if_exists, name } => write!(f, "DROP INDEX {}", existing(if_exists, name)),
            Self::MaterializeIndex { if_exists, name, partition } => {
                write!(f, "MATERIALIZE INDEX {}{}", existing(if_exists, name), within(partition))
            }
            Self::AddConstraint { if_not_exists, constraint } => {
                write!(f, "ADD CONSTRAINT {}{constraint}", absent(if_not_exists))
            }
            Self::DropConstraint { if_exists, name } => write!(f, "DROP CONSTRAINT {}", existing(if_exists, name)),
            Self::AddProjection { if_not_exists, projection, place } => {
                write!(f, "ADD PROJECTION {}{projection}{}", absent(if_not_exists), clause(" ", place))
            }
            Self::DropProjection { if_exists, name } => write!(f, "DROP PROJECTION {}", existing(if_exists, name)),
            Self::MaterializeProjection { if_exists, name, partition } => {
                write!(f, "MATERIALIZE PROJECTION {}{}", existing(if_exists, name), within(partition))
            }
            Self::ModifyTtl(rules) if rules.is_empty() => f.write_str("REMOVE TTL"),
            Self::ModifyTtl(rules) => write!(f, "MODIFY TTL {}", commas(rules)),
            Self::MaterializeTtl { partition } => write!(f, "MATERIALIZE TTL{}", within(partition)),
            Self::ModifyOrderBy(key) => write!(f, "MODIFY ORDER BY {}", bare(key)),
            Self::ModifySettings(settings) => write!(f, "MODIFY SETTING {}", commas(settings)),
            Self::ModifyComment(comment) => write!(f, "MODIFY COMMENT {}", Quoted(comment)),
            Self::ModifyQuery(query) => write!(f, "MODIFY QUERY {query}"),
            Self::Delete { partition, condition } => write!(f, "DELETE{} WHERE {}", within(partition), bare(condition)),
            Self::Update { assignments, partition, condition } => {
                let assignments = assignments.iter().map(|(name, value)| format!("{} = {}", Name(name), bare(value)));
                write!(f, "UPDATE {}{} WHERE {}", commas(assignments), within(partition), bare(condition))
            }
            Self::DropPartition(partition) => write!(f, "DROP {partition}"),
            Self::DetachPartition(partition) => write!(f, "DETACH {partition}"),
            Self::DropDetachedPartition(partition) => write!(f, "DROP DETACHED {partition}"),
            Self::AttachPartition { partition, from } => write!(f, "ATTACH {partition}{}", clause(" FROM ", from)),
            Self::ReplacePartition { partition, from } => write!(f, "REPLACE {partition} FROM {from}"),
            Self::MovePartition { partition, to } => write!(f, "MOVE {partition} TO TABLE {to}"),
        }
    }
}
