//! A table's schema with its expressions compiled and its definition checked.

use std::ops::Deref;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use foldhash::HashMap;
use itertools::Itertools;
use pando_types::{DataType, Result, arrow_schema, error, fail};
use parking_lot::Mutex;

use crate::encoding::Compression;
use crate::merge::Engine;
use crate::rows::Rows;
use crate::{Column, ColumnId, CompileOptions, Expression, Expressions, MergeRule, SkipIndex, TableSchema, index, ttl};

pub struct CompiledSchema {
    schema: TableSchema,
    compiler: Compiler,
    arrow_schema: SchemaRef,
    pub(crate) partition_key: Vec<Formula>,
    pub(crate) sorting_key: Vec<Formula>,
    pub(crate) indexes: Vec<CompiledIndex>,
    pub(crate) engine: Engine,
    pub(crate) ttl: ttl::Rules,
}

pub(crate) struct CompiledIndex {
    pub definition: SkipIndex,
    pub formulas: Vec<Formula>,
}

impl CompiledIndex {
    pub fn inputs(&self) -> impl Iterator<Item = &Column> {
        self.formulas.iter().flat_map(|formula| &formula.inputs)
    }
}

impl Deref for CompiledSchema {
    type Target = TableSchema;

    fn deref(&self) -> &TableSchema {
        &self.schema
    }
}

impl std::fmt::Debug for CompiledSchema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.schema.fmt(f)
    }
}

impl CompiledSchema {
    pub fn new(schema: TableSchema, expressions: Arc<dyn Expressions>) -> Result<Arc<Self>> {
        Self::compile(schema, expressions, None)
    }

    /// With a `time`, expressions that read the clock or a random source give the same values on every replica.
    pub(crate) fn compile(
        schema: TableSchema,
        expressions: Arc<dyn Expressions>,
        time: Option<u32>,
    ) -> Result<Arc<Self>> {
        let compiler = Compiler { expressions, time, defaults: Mutex::default(), casts: Mutex::default() };
        let fixed = |sql: &String| {
            let formula = compiler.formula(&schema, sql, None)?;
            if formula.expression.as_ref().is_some_and(|expression| !expression.is_deterministic()) {
                fail!(BAD_ARGUMENTS, "A key or an index cannot use {sql}, whose value changes from call to call");
            }
            Ok(formula)
        };
        let index = |definition: &SkipIndex| {
            let formulas = definition.expressions.iter().map(fixed).collect::<Result<_>>()?;
            let index = CompiledIndex { definition: definition.clone(), formulas };
            index::skip::check(&index).map(|()| index)
        };
        let partition_key: Vec<_> = schema.partition_key.iter().map(fixed).try_collect()?;
        let mut sorting_key: Vec<_> = schema.sorting_key.iter().map(fixed).try_collect()?;
        if let MergeRule::VersionedCollapsing { version, .. } = &schema.engine
            && !schema.sorting_key.contains(version)
        {
            sorting_key.push(Formula::of(schema.stored(version)?));
        }
        if schema.primary_key.as_ref().is_some_and(|key| !schema.sorting_key.starts_with(key)) {
            fail!(BAD_ARGUMENTS, "The primary key must be a prefix of the sorting key");
        }
        schema.columns.iter().try_for_each(|column| compression_of(column).map(drop))?;
        Ok(Arc::new(Self {
            arrow_schema: arrow_schema(&schema.stored_columns().map(Column::field).collect_vec()),
            indexes: schema.indexes.iter().map(index).try_collect()?,
            engine: Engine::new(&schema, partition_key.iter().chain(&sorting_key))?,
            ttl: ttl::Rules::new(&schema, &compiler)?,
            partition_key,
            sorting_key,
            compiler,
            schema,
        }))
    }

    pub(crate) fn at_time(&self, time: u32) -> Result<Arc<Self>> {
        Self::compile(self.schema.clone(), self.compiler.expressions.clone(), Some(time))
    }

    pub fn expressions(&self) -> &Arc<dyn Expressions> {
        &self.compiler.expressions
    }

    /// The Arrow schema of the stored columns.
    pub fn arrow_schema(&self) -> SchemaRef {
        self.arrow_schema.clone()
    }

    /// The stored columns that the partition key or the sorting key reads.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.partition_key.iter().chain(&self.sorting_key).flat_map(|formula| &formula.inputs)
    }

    pub(crate) fn formula(&self, sql: &str, result: Option<&DataType>) -> Result<Formula> {
        self.compiler.formula(&self.schema, sql, result)
    }

    pub(crate) fn default_formula(&self, column: &Column) -> Result<Option<Formula>> {
        let Some(default) = &column.default else { return Ok(None) };
        if let Some(known) = self.compiler.defaults.lock().get(&column.id) {
            return Ok(Some(known.clone()));
        }
        let formula = self.formula(&default.expression, Some(&column.ty))?;
        self.compiler.defaults.lock().insert(column.id, formula.clone());
        Ok(Some(formula))
    }

    /// What `column` holds in rows that store no value for it.
    pub(crate) fn default_values(&self, column: &Column, rows: &dyn Rows) -> Result<ArrayRef> {
        match self.default_formula(column)? {
            Some(formula) => formula.evaluate(rows),
            None => pando_types::default_array(&column.ty, rows.len()),
        }
    }

    pub(crate) fn cast(&self, values: ArrayRef, from: &DataType, to: &DataType) -> Result<ArrayRef> {
        if same_values(from, to) {
            return Ok(values);
        }
        let key = (from.clone(), to.clone());
        let known = self.compiler.casts.lock().get(&key).cloned();
        let cast = match known {
            Some(cast) => cast,
            None => {
                let options = CompileOptions { result: Some(to.clone()), fixed_time: self.compiler.time };
                let cast = self.expressions().compile("x", &[Column::new(ColumnId(0), "x", from.clone())], &options)?;
                self.compiler.casts.lock().entry(key).or_insert(cast).clone()
            }
        };
        let rows = values.len();
        cast.evaluate(&[values][..cast.inputs().len()], rows)
    }
}

/// Whether values stored as one type can be read as the other as they are.
pub(crate) fn same_values(stored: &DataType, wanted: &DataType) -> bool {
    stored.base() == wanted.base() && (wanted.is_nullable() || !stored.is_nullable())
}

/// Light encodings are always chosen block by block, so only the general-purpose codecs change anything.
pub(crate) fn compression_of(column: &Column) -> Result<Compression> {
    const LIGHT: [&str; 8] = ["default", "delta", "doubledelta", "gorilla", "fpc", "t64", "gcd", "alp"];
    column.codecs.iter().try_fold(Compression::Automatic, |chosen, codec| {
        let (name, argument) = codec.trim_end_matches(')').split_once('(').unwrap_or((codec, ""));
        Ok(match name.to_ascii_lowercase().as_str() {
            "none" => Compression::None,
            "lz4" | "lz4hc" => Compression::Lz4,
            "zstd" => Compression::Zstd(argument.split(',').next().and_then(|level| level.parse().ok()).unwrap_or(1)),
            light if LIGHT.contains(&light) => chosen,
            _ => fail!(UNKNOWN_CODEC, "Column {} has the codec {name}, which is not supported", column.name),
        })
    })
}

impl TableSchema {
    pub(crate) fn stored(&self, name: &str) -> Result<&Column> {
        let column = self.column(name).filter(|column| column.is_stored());
        column.ok_or_else(|| error!(NO_SUCH_COLUMN_IN_TABLE, "The table stores no column {name}"))
    }
}

pub(crate) struct Compiler {
    expressions: Arc<dyn Expressions>,
    time: Option<u32>,
    defaults: Mutex<HashMap<ColumnId, Formula>>,
    casts: Mutex<HashMap<(DataType, DataType), Arc<dyn Expression>>>,
}

impl Compiler {
    pub fn formula(&self, schema: &TableSchema, sql: &str, result: Option<&DataType>) -> Result<Formula> {
        let is_word =
            sql.starts_with(|c: char| c.is_alphabetic()) && sql.chars().all(|c| c.is_alphanumeric() || c == '_');
        if is_word
            && let Ok(column) = schema.stored(sql)
            && result.is_none_or(|ty| *ty == column.ty)
        {
            return Ok(Formula::of(column));
        }
        let options = CompileOptions { result: result.cloned(), fixed_time: self.time };
        let expression = self.expressions.compile(sql, &schema.columns, &options)?;
        let inputs = expression.inputs().iter().map(|input| schema.stored(&input.name).cloned()).try_collect()?;
        if let Some(column) =
            schema.stored_columns().find(|column| pando_types::text::quote_identifier(&column.name) == sql)
            && *expression.result_type() == column.ty
        {
            return Ok(Formula { sql: sql.to_owned(), ..Formula::of(column) });
        }
        Ok(Formula { sql: sql.to_owned(), ty: expression.result_type().clone(), inputs, expression: Some(expression) })
    }
}

/// An expression bound to a table's columns.
#[derive(Clone)]
pub(crate) struct Formula {
    pub sql: String,
    pub ty: DataType,
    pub inputs: Vec<Column>,
    /// `None` for a bare column.
    expression: Option<Arc<dyn Expression>>,
}

impl Formula {
    fn of(column: &Column) -> Self {
        Self { sql: column.name.clone(), ty: column.ty.clone(), inputs: vec![column.clone()], expression: None }
    }

    pub fn as_column(&self) -> Option<&Column> {
        self.inputs.first().filter(|_| self.expression.is_none())
    }

    pub fn is_deterministic(&self) -> bool {
        self.expression.as_ref().is_none_or(|expression| expression.is_deterministic())
    }

    pub fn can_fail(&self) -> bool {
        self.expression.as_ref().is_some_and(|expression| expression.can_fail())
    }

    pub fn evaluate(&self, rows: &dyn Rows) -> Result<ArrayRef> {
        let Some(expression) = &self.expression else { return rows.column(&self.inputs[0]) };
        if rows.len() == 0 {
            return Ok(arrow::array::new_empty_array(&self.ty.to_arrow()));
        }
        let inputs: Vec<_> = self.inputs.iter().map(|column| rows.column(column)).try_collect()?;
        expression.evaluate(&inputs, rows.len())
    }
}

pub(crate) fn evaluate_all(formulas: &[Formula], rows: &dyn Rows) -> Result<Vec<ArrayRef>> {
    formulas.iter().map(|formula| formula.evaluate(rows)).collect()
}
