//! Failures, told apart by what the caller should do next.

use pando_types::ErrorCode;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The operation at `index` found the tree otherwise than it expected. Read again and decide anew.
    #[error("{path} {kind}")]
    Conflict { index: usize, path: String, kind: Conflict },
    /// Nothing was changed. Try again later.
    #[error("{0}")]
    Unavailable(String),
    /// The transaction was sent and no answer came.
    #[error("the coordinator did not confirm the change, so it may or may not have been made")]
    OutcomeUnknown,
    /// Nothing was changed, and trying again will not help.
    #[error("the coordinator refused the request: {0}")]
    Refused(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    #[error("does not exist")]
    Missing,
    #[error("already exists")]
    Exists,
    #[error("has another version")]
    Version,
    #[error("has children")]
    NotEmpty,
}

impl From<Error> for pando_types::Error {
    fn from(error: Error) -> Self {
        pando_types::Error::new(ErrorCode::KEEPER_EXCEPTION, error.to_string())
    }
}
