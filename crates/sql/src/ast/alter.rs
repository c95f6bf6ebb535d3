//! The commands of `ALTER TABLE`.

use super::{ColumnDef, ConstraintDef, Expr, IndexDef, ProjectionDef, Query, Setting, TableName, TtlRule};

#[derive(Clone, Debug, PartialEq)]
pub enum AlterCommand {
    AddColumn {
        if_not_exists: bool,
        column: ColumnDef,
        place: Option<Place>,
    },
    DropColumn {
        if_exists: bool,
        name: String,
    },
    RenameColumn {
        if_exists: bool,
        name: String,
        to: String,
    },
    /// Also `COMMENT COLUMN`, as a definition that has only a comment.
    ModifyColumn {
        if_exists: bool,
        column: ColumnDef,
        place: Option<Place>,
    },
    RemoveColumnProperty {
        if_exists: bool,
        name: String,
        property: ColumnProperty,
    },
    ClearColumn {
        if_exists: bool,
        name: String,
        partition: Option<Partition>,
    },
    MaterializeColumn {
        name: String,
        partition: Option<Partition>,
    },

    AddIndex {
        if_not_exists: bool,
        index: IndexDef,
        place: Option<Place>,
    },
    DropIndex {
        if_exists: bool,
        name: String,
    },
    MaterializeIndex {
        if_exists: bool,
        name: String,
        partition: Option<Partition>,
    },

    AddConstraint {
        if_not_exists: bool,
        constraint: ConstraintDef,
    },
    DropConstraint {
        if_exists: bool,
        name: String,
    },

    AddProjection {
        if_not_exists: bool,
        projection: ProjectionDef,
        place: Option<Place>,
    },
    DropProjection {
        if_exists: bool,
        name: String,
    },
    /// Also `CLEAR PROJECTION`: neither has any stored rows to change.
    MaterializeProjection {
        if_exists: bool,
        name: String,
        partition: Option<Partition>,
    },

    /// `REMOVE TTL` is an empty list.
    ModifyTtl(Vec<TtlRule>),
    MaterializeTtl {
        partition: Option<Partition>,
    },
    ModifyOrderBy(Expr),
    /// `RESET SETTING name` is a setting without a value.
    ModifySettings(Vec<Setting>),
    ModifyComment(String),
    ModifyQuery(Query),

    Delete {
        partition: Option<Partition>,
        condition: Expr,
    },
    Update {
        assignments: Vec<(String, Expr)>,
        partition: Option<Partition>,
        condition: Expr,
    },

    DropPartition(Partition),
    DetachPartition(Partition),
    DropDetachedPartition(Partition),
    AttachPartition {
        partition: Partition,
        from: Option<TableName>,
    },
    ReplacePartition {
        partition: Partition,
        from: TableName,
    },
    MovePartition {
        partition: Partition,
        to: TableName,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    First,
    After(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnProperty {
    Default,
    Materialized,
    Alias,
    Comment,
    Codec,
    Ttl,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Partition {
    /// `PARTITION value`, the value being that of the partition key.
    Value(Expr),
    /// `PARTITION ID 'id'`.
    Id(String),
    /// `PART 'name'`.
    Part(String),
    All,
}

impl ColumnProperty {
    pub const ALL: [Self; 6] = [Self::Default, Self::Materialized, Self::Alias, Self::Comment, Self::Codec, Self::Ttl];

    pub fn keyword(self) -> &'static str {
        match self {
            Self::Default => "DEFAULT",
            Self::Materialized => "MATERIALIZED",
            Self::Alias => "ALIAS",
            Self::Comment => "COMMENT",
            Self::Codec => "CODEC",
            Self::Ttl => "TTL",
        }
    }
}

impl AlterCommand {
    /// The condition and the new values of a `DELETE` or an `UPDATE`.
    pub fn mutation_exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let (condition, assignments) = match self {
            Self::Delete { condition, .. } => (Some(condition), Default::default()),
            Self::Update { condition, assignments, .. } => (Some(condition), &mut assignments[..]),
            _ => (None, Default::default()),
        };
        assignments.iter_mut().map(|(_, value)| value).chain(condition)
    }

    /// The `IN PARTITION` that limits a change to rows.
    pub fn limited_to(&self) -> Option<&Partition> {
        match self {
            Self::ClearColumn { partition, .. }
            | Self::MaterializeColumn { partition, .. }
            | Self::MaterializeIndex { partition, .. }
            | Self::MaterializeProjection { partition, .. }
            | Self::MaterializeTtl { partition }
            | Self::Delete { partition, .. }
            | Self::Update { partition, .. } => partition.as_ref(),
            _ => None,
        }
    }

    /// Whether it moves or removes whole parts.
    pub fn is_about_parts(&self) -> bool {
        matches!(
            self,
            Self::DropPartition(_)
                | Self::DetachPartition(_)
                | Self::DropDetachedPartition(_)
                | Self::AttachPartition { .. }
                | Self::ReplacePartition { .. }
                | Self::MovePartition { .. }
        )
    }
}
