//! Keeps a function that makes much out of little, such as `range` or `repeat`, from taking all of the memory.
//!
//! Operators count what they hold between blocks, which is too late for a single block that cannot fit. Memory belongs
//! to the process, and so does this limit.

use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, AsArray};
use arrow::datatypes::DataType as Arrow;
use pando_types::{Result, fail};

static LARGEST_COLUMN: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Sets the most bytes that computing one column of one block may take.
pub fn limit_columns(bytes: usize) {
    LARGEST_COLUMN.store(bytes, Ordering::Relaxed);
}

#[inline]
pub(crate) fn largest_column() -> usize {
    LARGEST_COLUMN.load(Ordering::Relaxed)
}

#[inline]
pub(crate) fn check_column(bytes: usize) -> Result<()> {
    let limit = largest_column();
    if bytes > limit {
        fail!(
            MEMORY_LIMIT_EXCEEDED,
            "The arrays or strings of one block need more than {limit} bytes, which is all that \
             max_server_memory_usage leaves for them"
        );
    }
    Ok(())
}

/// The most members that a function makes for one block, as in ClickHouse.
const MAX_MEMBERS: usize = 500_000_000;
/// What a member takes while it is made: its position, and then its value.
const MEMBER_BYTES: usize = 24;

/// Checks, before making them, that a block's arrays may have this many members.
#[inline]
pub(crate) fn check_members(count: usize) -> Result<usize> {
    if count > MAX_MEMBERS {
        fail!(TOO_LARGE_ARRAY_SIZE, "The arrays of one block may have at most {MAX_MEMBERS} members");
    }
    check_column(count * MEMBER_BYTES).map(|()| count)
}

/// Checks, before it is done, that these rows can be copied. Only the arrays within them can make that large.
pub fn check_copies(array: &dyn Array, rows: &[u32]) -> Result<()> {
    match array.data_type() {
        Arrow::List(_) => {
            let lists = array.as_list::<i32>();
            let members: usize = rows.iter().map(|&row| lists.value_length(row as usize) as usize).sum();
            check_column(members.saturating_mul(mean_bytes(lists.values())))
        }
        Arrow::Struct(_) => array.as_struct().columns().iter().try_for_each(|element| check_copies(element, rows)),
        _ => Ok(()),
    }
}

/// What a copy of one row takes. Copies of a string share its bytes.
fn mean_bytes(array: &dyn Array) -> usize {
    match array.data_type() {
        Arrow::List(_) => {
            let (lists, offsets) = (array.as_list::<i32>(), array.as_list::<i32>().offsets());
            let members = (offsets[lists.len()] - offsets[0]) as usize;
            size_of::<i32>() + members * mean_bytes(lists.values()) / lists.len().max(1)
        }
        Arrow::Struct(_) => array.as_struct().columns().iter().map(|element| mean_bytes(element)).sum(),
        other => other.primitive_width().unwrap_or(size_of::<u128>()),
    }
}
