//! Between a table as SQL declares it and its [`TableSchema`](pando_storage::TableSchema). Nothing here does I/O.

mod alter;
mod define;
mod describe;
mod references;

pub use alter::{Altered, Alterer};
pub use define::{change_settings, check_columns, constraint, define_columns, define_layout, merge_rule, projection};
pub use describe::{column_def, create_statement, engine_of, index_def, key_text, projection_def};
pub use references::{columns_in, columns_in_query, qualify_tables, rename_tables, source_table};
