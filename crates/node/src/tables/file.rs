//! `file(path, format, structure)`: reads files under `user_files_path`.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use pando_formats::{Decoder, Format, InputBlock, Options, declared_fields, read_on_thread};
use pando_query::{BatchStream, Engine, QueryContext, RowSource, Source, Table};
use pando_sql::Expr;
use pando_storage::Predicate;
use pando_types::{Error, Field, Result, arrow_schema, batch_of, default_array, error, fail};

use super::arguments::{structure_argument, text_argument};
use crate::Node;
use crate::settings::READONLY;

#[derive(Clone)]
struct Files {
    engine: Engine,
    paths: Vec<PathBuf>,
    format: Format,
    fields: Vec<Field>,
}

pub async fn table(node: &Node, arguments: &[Expr], context: &QueryContext) -> Result<Table> {
    if context.settings.get(READONLY) == 1 {
        fail!(READONLY, "file() cannot be used in readonly mode");
    }
    let ([name, rest @ ..], 1..=3) = (arguments, arguments.len()) else {
        fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "file takes a path, and perhaps a format and a structure")
    };
    let name = text_argument(node, name, context).await?;
    let format = match rest.first() {
        Some(format) => Some(text_argument(node, format, context).await?),
        None => None,
    };
    let format: Format = match format.filter(|format| format != "auto") {
        Some(format) => format.parse()?,
        None => name
            .rsplit('.')
            .next()
            .unwrap_or_default()
            .parse()
            .map_err(|_| error!(BAD_ARGUMENTS, "The name {name} does not tell a format: give one"))?,
    };
    let given = match rest.get(1) {
        Some(structure) => Some(structure_argument(node, structure, context).await?),
        None => None,
    };
    let folder = node.config().user_files_path.clone();
    let look = move || {
        let paths = matching(&folder, &name)?;
        let fields = match given {
            Some(fields) => Some(fields),
            None => declared_fields(format, BufReader::new(File::open(&paths[0])?))?,
        };
        let untyped = || {
            error!(
                NOT_IMPLEMENTED,
                "The columns of a {format} file are not guessed: give a structure, such as 'a UInt8, b String'"
            )
        };
        Ok::<_, Error>((paths, fields.ok_or_else(untyped)?))
    };
    let (paths, fields) = tokio::task::spawn_blocking(look)
        .await
        .map_err(|cause| error!(INCORRECT_DATA, "Cannot read the file: {cause}"))??;
    Ok(Table::of_fields(
        &fields.clone(),
        Source::Rows(Arc::new(Files { engine: node.engine.clone(), paths, format, fields })),
    ))
}

/// The files that `name` means, of which there is at least one. Its last part may have the wildcards `*` and `?`.
fn matching(folder: &Path, name: &str) -> Result<Vec<PathBuf>> {
    // Whether a path outside the folder exists is not the user's to learn, so both cases give one error.
    let missing = || error!(FILE_DOESNT_EXIST, "There is no file {name} inside user_files_path");
    let folder = folder.canonicalize().map_err(|_| missing())?;
    let inside = |path: &Path| path.canonicalize().ok().filter(|real| real.starts_with(&folder));
    let whole = folder.join(name);
    let (parent, last) = whole.parent().and_then(inside).zip(whole.file_name()).ok_or_else(missing)?;
    let pattern = regex::escape(&last.to_string_lossy()).replace(r"\*", ".*").replace(r"\?", ".");
    let pattern = regex::Regex::new(&format!("^{pattern}$")).map_err(|_| missing())?;
    let named =
        std::fs::read_dir(parent)?.flatten().filter(|entry| pattern.is_match(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<_> = named.filter_map(|entry| inside(&entry.path())).filter(|path| path.is_file()).collect();
    paths.sort();
    if paths.is_empty() { Err(missing()) } else { Ok(paths) }
}

#[async_trait]
impl RowSource for Files {
    async fn read(&self, columns: &[Field], _: &Predicate, context: &QueryContext) -> Result<BatchStream> {
        let (Self { engine, paths, format, fields }, columns) = (self.clone(), columns.to_vec());
        let (options, schema) = (Options::new(&context.settings, context.zone)?, arrow_schema(&columns));
        let convert = move |block: InputBlock| {
            let column = |wanted: &Field| match block.columns.iter().find(|given| given.field.name == wanted.name) {
                Some(given) => engine.cast(&given.values, &given.field.ty, &wanted.ty),
                None => default_array(&wanted.ty, block.rows),
            };
            batch_of(schema.clone(), columns.iter().map(column).collect::<Result<_>>()?, block.rows)
        };
        Ok(read_on_thread(stream::empty().boxed(), move |_, emit| {
            paths.iter().try_for_each(|path| {
                let read = || {
                    Decoder::new(format, &fields, &options, BufReader::new(File::open(path)?), None)?
                        .try_for_each(|block| emit(convert(block?)?))
                };
                read().map_err(|error| error.context(path.file_name().unwrap_or_default().display()))
            })
        }))
    }
}
