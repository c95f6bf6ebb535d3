//! The formats and their names.

use std::fmt;
use std::str::FromStr;

use pando_types::{Error, Result, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    name: &'static str,
    pub(crate) family: Family,
    pub(crate) header: Header,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Csv,
    Tsv {
        raw: bool,
    },
    Tskv,
    Values,
    /// `document` wraps the rows in one object, with their types; `compact` makes each row an array.
    Json {
        document: bool,
        compact: bool,
    },
    Native,
    /// Arrow's own formats: a `file` has a magic number before its stream, and an index after it.
    Arrow {
        file: bool,
    },
    Parquet,
    RowBinary {
        defaults: bool,
    },
    Pretty(Grid),
    Vertical,
    Markdown,
    Null,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Grid {
    Full,
    Compact,
    Space,
}

/// The rows that come before the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(crate) enum Header {
    None,
    Names,
    NamesAndTypes,
}

macro_rules! formats {
    ($([$($plain:literal)*] [$($headed:literal)*] $family:expr;)*) => {
        &[$(
            $(Format { name: $plain, family: $family, header: Header::None },)*
            $(
                Format { name: $headed, family: $family, header: Header::None },
                Format { name: concat!($headed, "WithNames"), family: $family, header: Header::Names },
                Format { name: concat!($headed, "WithNamesAndTypes"), family: $family, header: Header::NamesAndTypes },
            )*
        )*]
    };
}

impl Format {
    /// In each row, the names in the second list also have `WithNames` and `WithNamesAndTypes` forms.
    pub const ALL: &[Self] = formats! {
        [] ["TabSeparated" "TSV"] Family::Tsv { raw: false };
        [] ["TabSeparatedRaw" "TSVRaw" "Raw"] Family::Tsv { raw: true };
        [] ["CSV"] Family::Csv;
        ["TSKV"] [] Family::Tskv;
        ["Values"] [] Family::Values;
        ["JSON"] [] Family::Json { document: true, compact: false };
        ["JSONCompact"] [] Family::Json { document: true, compact: true };
        ["JSONEachRow" "JSONLines" "NDJSON" "JSONL"] [] Family::Json { document: false, compact: false };
        [] ["JSONCompactEachRow"] Family::Json { document: false, compact: true };
        ["Native"] [] Family::Native;
        ["Arrow"] [] Family::Arrow { file: true };
        ["ArrowStream"] [] Family::Arrow { file: false };
        ["Parquet"] [] Family::Parquet;
        [] ["RowBinary"] Family::RowBinary { defaults: false };
        ["RowBinaryWithDefaults"] [] Family::RowBinary { defaults: true };
        ["Pretty" "PrettyNoEscapes" "PrettyMonoBlock" "PrettyNoEscapesMonoBlock"] [] Family::Pretty(Grid::Full);
        ["PrettyCompact" "PrettyCompactNoEscapes" "PrettyCompactMonoBlock" "PrettyCompactNoEscapesMonoBlock"] []
            Family::Pretty(Grid::Compact);
        ["PrettySpace" "PrettySpaceNoEscapes" "PrettySpaceMonoBlock" "PrettySpaceNoEscapesMonoBlock"] []
            Family::Pretty(Grid::Space);
        ["Vertical"] [] Family::Vertical;
        ["Markdown" "MD"] [] Family::Markdown;
        ["Null"] [] Family::Null;
    };

    pub const TAB_SEPARATED: Self = Self::ALL[0];

    pub fn name(self) -> &'static str {
        self.name
    }

    pub fn is_input(self) -> bool {
        !matches!(self.family, Family::Tskv | Family::Pretty(_) | Family::Vertical | Family::Markdown | Family::Null)
    }

    pub fn is_output(self) -> bool {
        self.family != Family::RowBinary { defaults: true }
    }

    pub fn content_type(self) -> &'static str {
        match self.family {
            Family::Csv if self.header == Header::None => "text/csv; charset=UTF-8; header=absent",
            Family::Csv => "text/csv; charset=UTF-8; header=present",
            Family::Tsv { .. } => "text/tab-separated-values; charset=UTF-8",
            Family::Json { document: true, .. } => "application/json; charset=UTF-8",
            Family::Json { compact: false, .. } => "application/x-ndjson; charset=UTF-8",
            Family::Native | Family::RowBinary { .. } | Family::Arrow { .. } | Family::Parquet => {
                "application/octet-stream"
            }
            _ => "text/plain; charset=UTF-8",
        }
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.iter().find(|format| format.name.eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| error!(UNKNOWN_FORMAT, "Unknown format {name}"))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
