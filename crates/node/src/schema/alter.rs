//! What the commands of one `ALTER` make of a schema, and what they need done to the rows.

use std::collections::BTreeSet;

use pando_sql::{AlterCommand, ColumnDef, ColumnProperty, Place};
use pando_storage::{Column, Command, CompileOptions, DefaultKind, Expressions, TableSchema};
use pando_types::{DataType, Result, error, fail};

use super::define::{amend, change_settings, check_columns, column, constraint, key, projection, row_ttl, skip_index};
use super::references::{columns_in, engine_columns, expressions, rename_column};

pub struct Altered {
    pub schema: TableSchema,
    /// `None` if the stored rows stay as they are. With no commands, only the bytes of what was dropped have to go.
    pub rewrite: Option<Vec<Command>>,
    /// For each of those commands, the index of the statement's command that it comes from.
    pub origins: Vec<usize>,
}

pub struct Alterer<'a> {
    pub expressions: &'a dyn Expressions,
    /// Whether a changed TTL is applied to the rows that are already stored.
    pub materialize_ttl: bool,
    /// The names in the queries of the materialized views that the table feeds.
    pub used_by_views: &'a BTreeSet<String>,
}

impl Alterer<'_> {
    /// A pure function, since it runs again whenever another replica changes the schema first.
    pub fn alter(&self, before: &TableSchema, commands: &[AlterCommand]) -> Result<Altered> {
        let mut altered = Altered { schema: before.clone(), rewrite: None, origins: Vec::new() };
        for (index, command) in commands.iter().enumerate() {
            self.apply(&mut altered, before, command)?;
            altered.origins.resize(altered.rewrite.as_ref().map_or(0, Vec::len), index);
        }
        check_columns(&altered.schema, self.expressions)?;
        Ok(altered)
    }

    fn apply(&self, altered: &mut Altered, before: &TableSchema, command: &AlterCommand) -> Result<()> {
        use AlterCommand as C;
        let schema = &mut altered.schema;
        let has_index = |name: &str| schema.indexes.iter().any(|index| index.name == name);
        let has_constraint = |name: &str| schema.constraints.iter().any(|constraint| constraint.name == name);
        let has_projection = |name: &str| schema.projections.iter().any(|projection| projection.name == name);
        match command {
            C::AddConstraint { if_not_exists: true, constraint } if has_constraint(&constraint.name) => {}
            C::AddProjection { if_not_exists: true, projection, .. } if has_projection(&projection.name) => {}
            C::AddColumn { if_not_exists: true, column, .. } if schema.column(&column.name).is_some() => {}
            C::AddIndex { if_not_exists: true, index, .. } if has_index(&index.name) => {}
            C::DropIndex { if_exists: true, name } | C::MaterializeIndex { if_exists: true, name, .. }
                if !has_index(name) => {}
            C::DropColumn { if_exists: true, name }
            | C::RenameColumn { if_exists: true, name, .. }
            | C::ModifyColumn { if_exists: true, column: ColumnDef { name, .. }, .. }
            | C::RemoveColumnProperty { if_exists: true, name, .. }
            | C::ClearColumn { if_exists: true, name, .. }
                if members(schema, name).is_empty() => {}

            C::AddColumn { column, place, .. } => self.add_column(altered, column, place)?,
            C::DropColumn { name, .. } => self.drop_column(altered, name)?,
            C::RenameColumn { name, to, .. } => {
                position(schema, name)?;
                self.check_unused_by_views(name)?;
                altered.rename(name, to)?;
            }
            C::ModifyColumn { column, place, .. } => self.modify_column(altered, column, place)?,
            C::RemoveColumnProperty { name, property, .. } => {
                let index = position(schema, name)?;
                remove_property(&mut schema.columns[index], *property)?;
            }
            C::ClearColumn { name, .. } => altered.push(Command::Clear { column: name.clone() }),
            C::MaterializeColumn { name, .. } => altered.push(Command::MaterializeColumn { column: name.clone() }),

            C::AddIndex { index, place, .. } => {
                let index = skip_index(schema, index)?;
                put(&mut schema.indexes, index, place, |index| &index.name)?;
            }
            C::DropIndex { name, .. } if !has_index(name) => fail!(BAD_ARGUMENTS, "The table has no index {name}"),
            C::DropIndex { name, .. } => {
                schema.indexes.retain(|index| index.name != *name);
                altered.rewrite.get_or_insert_default();
            }
            C::MaterializeIndex { name, .. } => altered.push(Command::MaterializeIndex { index: name.clone() }),

            C::AddConstraint { constraint: definition, .. } => schema.constraints.push(constraint(definition)),
            C::DropConstraint { if_exists: false, name } if !has_constraint(name) => {
                fail!(BAD_ARGUMENTS, "The table has no constraint {name}")
            }
            C::DropConstraint { name, .. } => schema.constraints.retain(|constraint| constraint.name != *name),

            C::AddProjection { projection: definition, place, .. } => {
                put(&mut schema.projections, projection(definition), place, |projection| &projection.name)?;
            }
            C::DropProjection { if_exists: false, name } | C::MaterializeProjection { if_exists: false, name, .. }
                if !has_projection(name) =>
            {
                fail!(NO_SUCH_PROJECTION_IN_TABLE, "The table has no projection {name}")
            }
            C::DropProjection { name, .. } => schema.projections.retain(|projection| projection.name != *name),
            C::MaterializeProjection { .. } => {}

            C::ModifyTtl(rules) => {
                schema.ttl = row_ttl(rules);
                if self.materialize_ttl && !rules.is_empty() {
                    altered.push(Command::MaterializeTtl);
                }
            }
            C::MaterializeTtl { .. } => altered.push(Command::MaterializeTtl),
            C::ModifyOrderBy(expr) => extend_sorting_key(schema, before, key(expr))?,
            C::ModifySettings(settings) => change_settings(schema, settings)?,
            C::ModifyComment(comment) => schema.comment = Some(comment.clone()).filter(|comment| !comment.is_empty()),

            C::Delete { condition, .. } => altered.push(Command::Delete { condition: condition.to_string() }),
            C::Update { assignments, condition, .. } => {
                let assignments = assignments.iter().map(|(name, value)| (name.clone(), value.to_string())).collect();
                altered.push(Command::Update { assignments, condition: condition.to_string() });
            }
            other => fail!(NOT_IMPLEMENTED, "This table cannot take {other}, or not together with these commands"),
        }
        Ok(())
    }

    fn check_unused_by_views(&self, name: &str) -> Result<()> {
        if self.used_by_views.contains(name) {
            fail!(ALTER_OF_COLUMN_IS_FORBIDDEN, "Column {name} is used by a materialized view");
        }
        Ok(())
    }

    fn add_column(&self, altered: &mut Altered, definition: &ColumnDef, place: &Option<Place>) -> Result<()> {
        let schema = &mut altered.schema;
        if schema.column(&definition.name).is_some() {
            fail!(DUPLICATE_COLUMN, "Cannot add column {}: it already exists", definition.name);
        }
        let added = column(schema.take_id(), definition, &schema.columns, self.expressions)?;
        // Old rows compute their default on each read, so one that reads the clock has to be fixed now.
        let compile = |sql| self.expressions.compile(sql, &schema.columns, &CompileOptions::default());
        let default = added.default.as_ref().filter(|_| added.is_stored());
        let varies = default.is_some_and(|it| compile(&it.expression).is_ok_and(|it| !it.is_deterministic()));
        put(&mut schema.columns, added, place, |column| &column.name)?;
        if varies {
            altered.push(Command::MaterializeColumn { column: definition.name.clone() });
        }
        Ok(())
    }

    fn drop_column(&self, altered: &mut Altered, name: &str) -> Result<()> {
        let schema = &mut altered.schema;
        let dropped = members(schema, name);
        if dropped.is_empty() {
            position(schema, name)?;
        }
        schema.columns.retain(|column| !dropped.contains(&column.name));
        for name in &dropped {
            self.check_unused_by_views(name)?;
            if engine_columns(&mut schema.engine).iter().any(|used| *used == name) {
                fail!(ALTER_OF_COLUMN_IS_FORBIDDEN, "Cannot drop column {name}, which the table's engine uses");
            }
            for sql in expressions(schema) {
                if columns_in(sql)?.contains(name) {
                    fail!(
                        ALTER_OF_COLUMN_IS_FORBIDDEN,
                        "Cannot drop column {name}: a key, index, default, constraint or TTL uses it ({sql})"
                    );
                }
            }
        }
        altered.rewrite.get_or_insert_default();
        Ok(())
    }

    fn modify_column(&self, altered: &mut Altered, definition: &ColumnDef, place: &Option<Place>) -> Result<()> {
        let (schema, name) = (&mut altered.schema, &definition.name);
        let index = position(schema, name)?;
        let old = schema.columns[index].clone();
        amend(&mut schema.columns[index], definition);
        let new = schema.columns[index].clone();
        if old.is_stored() != new.is_stored() {
            fail!(
                ALTER_OF_COLUMN_IS_FORBIDDEN,
                "Column {name} cannot become, or stop being, ALIAS or EPHEMERAL; drop it and add it"
            );
        }
        let converts = new.is_stored() && !only_widens(&old.ty, &new.ty);
        if converts && fixed_columns(schema)?.contains(name) {
            fail!(
                ALTER_OF_COLUMN_IS_FORBIDDEN,
                "Cannot change the type of column {name}, which a key or an index uses"
            );
        }
        if place.is_some() {
            let moved = schema.columns.remove(index);
            put(&mut schema.columns, moved, place, |column| &column.name)?;
        }
        if converts {
            altered.push(Command::Convert { column: name.clone() });
        }
        if self.materialize_ttl && new.ttl != old.ttl {
            altered.push(Command::MaterializeTtl);
        }
        Ok(())
    }
}

impl Altered {
    fn push(&mut self, command: Command) {
        self.rewrite.get_or_insert_default().push(command);
    }

    fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        // The commands are read under the final schema, where an earlier one's name would mean something else.
        if self.rewrite.as_ref().is_some_and(|commands| !commands.is_empty()) {
            fail!(NOT_IMPLEMENTED, "RENAME COLUMN cannot follow a command that changes rows in the same ALTER");
        }
        if self.schema.column(to).is_some() {
            fail!(DUPLICATE_COLUMN, "Cannot rename column {from}: {to} already exists");
        }
        rename_column(&mut self.schema, from, to)
    }
}

fn position(schema: &TableSchema, name: &str) -> Result<usize> {
    let position = schema.columns.iter().position(|column| column.name == name);
    position.ok_or_else(|| error!(NO_SUCH_COLUMN_IN_TABLE, "The table has no column {name}"))
}

/// The column called `name`, or else the arrays of the `Nested` called that.
fn members(schema: &TableSchema, name: &str) -> Vec<String> {
    let is_member = |column: &str| match schema.column(name) {
        Some(_) => column == name,
        None => column.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')),
    };
    schema.columns.iter().map(|column| column.name.clone()).filter(|column| is_member(column)).collect()
}

fn put<T>(items: &mut Vec<T>, item: T, place: &Option<Place>, name: impl Fn(&T) -> &String) -> Result<()> {
    let index = match place {
        None => items.len(),
        Some(Place::First) => 0,
        Some(Place::After(other)) => match items.iter().position(|item| name(item) == other) {
            Some(index) => index + 1,
            None => fail!(NO_SUCH_COLUMN_IN_TABLE, "Cannot put {} after {other}, which does not exist", name(&item)),
        },
    };
    items.insert(index, item);
    Ok(())
}

fn remove_property(column: &mut Column, property: ColumnProperty) -> Result<()> {
    let mut default = |kind| column.default.take_if(|default| default.kind == kind).is_some();
    let had = match property {
        ColumnProperty::Default => default(DefaultKind::Default),
        ColumnProperty::Materialized => default(DefaultKind::Materialized),
        ColumnProperty::Alias => default(DefaultKind::Alias),
        ColumnProperty::Comment => column.comment.take().is_some(),
        ColumnProperty::Codec => !std::mem::take(&mut column.codecs).is_empty(),
        ColumnProperty::Ttl => column.ttl.take().is_some(),
    };
    if !had {
        fail!(BAD_ARGUMENTS, "Column {} has no {} to remove", column.name, property.keyword());
    }
    Ok(())
}

/// Whether every stored value stays as it is: the types differ by `LowCardinality`, or an enum has gained members.
fn only_widens(old: &DataType, new: &DataType) -> bool {
    let keeps_members = match (old.base(), new.base()) {
        (DataType::Enum8(old), DataType::Enum8(new)) | (DataType::Enum16(old), DataType::Enum16(new)) => {
            old.iter().all(|member| new.contains(member))
        }
        (old, new) => old == new,
    };
    keeps_members && old.is_nullable() == new.is_nullable()
}

/// The columns whose values decide where rows are, and what indexes hold.
fn fixed_columns(schema: &TableSchema) -> Result<BTreeSet<String>> {
    let indexed = schema.indexes.iter().flat_map(|index| &index.expressions);
    let mut waiting: Vec<_> = schema.partition_key.iter().chain(&schema.sorting_key).chain(indexed).collect();
    let mut fixed: BTreeSet<_> =
        engine_columns(&mut schema.engine.clone()).into_iter().map(|name| name.clone()).collect();
    while let Some(sql) = waiting.pop() {
        for name in columns_in(sql)? {
            let alias = schema.column(&name).filter(|column| !column.is_stored()).and_then(|it| it.default.as_ref());
            if fixed.insert(name) {
                waiting.extend(alias.map(|alias| &alias.expression));
            }
        }
    }
    Ok(fixed)
}

/// Stored parts stay sorted only if what the key gains is the same in all their rows: a new column without a default.
fn extend_sorting_key(schema: &mut TableSchema, before: &TableSchema, key: Vec<String>) -> Result<()> {
    let kept = schema.sorting_key.iter().zip(&key).take_while(|(old, new)| old == new).count();
    for sql in &key[kept..] {
        for column in columns_in(sql)?.iter().filter_map(|name| schema.column(name)) {
            if column.id.0 < before.next_id || column.default.is_some() {
                fail!(
                    BAD_ARGUMENTS,
                    "The sorting key can gain only columns that the same ALTER adds without a default, not {}",
                    column.name
                );
            }
        }
    }
    schema.primary_key.get_or_insert(schema.sorting_key.clone());
    schema.sorting_key = key;
    Ok(())
}
