//! Columns as other programs hold them in Arrow and Parquet, where the Arrow type carries the meaning.

mod export;
mod import;
pub mod ipc;
pub mod parquet;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType as Arrow, TimeUnit};
use pando_types::Result;
use pando_types::{error, text};

pub use self::export::Export;
pub use self::import::import;

const EXTENSION: &str = "ARROW:extension:name";
const UUID_EXTENSION: &str = "arrow.uuid";
const UNITS: [TimeUnit; 4] = [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond, TimeUnit::Nanosecond];

pub type Batches<'a> = Box<dyn Iterator<Item = Result<RecordBatch>> + 'a>;

pub trait WriteBatches: Send {
    /// Takes a batch, or `None` after the last, and gives the buffer that holds what is ready to send.
    fn put(&mut self, batch: Option<&RecordBatch>) -> Result<&mut Vec<u8>>;
}

pub fn unreadable(cause: impl std::fmt::Display) -> pando_types::Error {
    error!(INCORRECT_DATA, "The input is damaged, or in another format: {cause}")
}

/// Arrow's own cast, which here fails instead of making NULLs.
fn cast(array: &dyn Array, to: &Arrow) -> Result<ArrayRef> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(array, to, &strict).map_err(|cause| error!(CANNOT_CONVERT_TYPE, "{cause}"))
}

/// The same numbers under another type of their width.
fn relabelled(array: &dyn Array, to: Arrow) -> Result<ArrayRef> {
    Ok(arrow::array::make_array(array.to_data().into_builder().data_type(to).build()?))
}

/// Turns UUIDs as they are held into UUIDs as they are written, and back.
fn swapped_halves(uuids: &ArrayRef) -> ArrayRef {
    let swapped = uuids.as_binary_view().iter().map(|uuid| Some(text::swap_uuid_halves(*uuid?.as_array()?)));
    Arc::new(BinaryViewArray::from_iter(swapped))
}
