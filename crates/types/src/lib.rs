//! ClickHouse's data types, their form in Arrow, their form as text, and its error codes.
//!
//! A [`DataType`] says what values mean; Arrow only holds them. Each type has exactly one Arrow form, and many types
//! share one (`Date` is `UInt16`, `UUID` is 16 bytes), so that storage, sorting and hashing need few kernels and Arrow
//! never converts or rescales anything behind our back. The type therefore travels beside the array, in a [`Field`].

mod arrays;
mod data_type;
mod error;
mod error_code;
pub mod kernels;
mod parse_type;
mod print_type;
mod settings;
pub mod text;
pub mod time;
mod value;
mod zone;

pub use arrays::{arrow_schema, batch_of, default_array, list_array, tuple_array, with_nulls};
pub use data_type::{DataType, EnumValues, Field, IntervalUnit, MAX_DECIMAL_PRECISION, from_bfloat16, to_bfloat16};
pub use error::{Error, ErrorKind, Result};
pub use error_code::ErrorCode;
pub use settings::{Setting, SettingInfo, SettingValue, Settings};
pub use value::Value;
pub use zone::TimeZone;
