//! The one error type: a ClickHouse code for programs and a message for people.

use std::fmt;

use arrow::error::ArrowError;

use crate::ErrorCode;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Error {
    pub code: ErrorCode,
    pub message: String,
}

/// What the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Fix the request; sending it again gives the same error.
    Invalid,
    /// Nothing happened. Try again, later or elsewhere.
    Unavailable,
    /// It may or may not have happened.
    OutcomeUnknown,
    /// Stored bytes are damaged and need repair.
    Damaged,
    /// A bug in Pando.
    Internal,
}

/// `error!(UNKNOWN_TABLE, "Table {name} does not exist")`
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)+) => { $crate::Error::new($crate::ErrorCode::$code, format!($($message)+)) };
}

/// Returns early with an [`error!`].
#[macro_export]
macro_rules! fail {
    ($($error:tt)+) => { return Err($crate::error!($($error)+).into()) };
}

impl Error {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Says where the error happened: "`place`: message".
    pub fn context(self, place: impl fmt::Display) -> Self {
        Self { code: self.code, message: format!("{place}: {}", self.message) }
    }

    pub fn kind(&self) -> ErrorKind {
        use ErrorCode as C;
        match self.code {
            C::ALL_CONNECTION_TRIES_FAILED
            | C::ALL_REPLICAS_ARE_STALE
            | C::ABORTED
            | C::KEEPER_EXCEPTION
            | C::NETWORK_ERROR
            | C::NOT_ENOUGH_SPACE
            | C::NO_ACTIVE_REPLICAS
            | C::NO_REPLICA_HAS_PART
            | C::SOCKET_TIMEOUT
            | C::SYSTEM_ERROR
            | C::TABLE_IS_READ_ONLY
            | C::TOO_FEW_LIVE_REPLICAS
            | C::TOO_MANY_SIMULTANEOUS_QUERIES => ErrorKind::Unavailable,
            C::UNKNOWN_STATUS_OF_INSERT | C::TIMEOUT_EXCEEDED | C::UNFINISHED => ErrorKind::OutcomeUnknown,
            C::CHECKSUM_DOESNT_MATCH | C::CORRUPTED_DATA => ErrorKind::Damaged,
            C::LOGICAL_ERROR | C::STD_EXCEPTION => ErrorKind::Internal,
            _ => ErrorKind::Invalid,
        }
    }

    /// Finds an error in text that holds its `Display` form, such as another node's reply.
    pub fn find_in(text: &str) -> Option<Self> {
        let (_, rest) = text.split_once("Code: ")?;
        let (number, message) = rest.split_once(". DB::Exception: ")?;
        let code = ErrorCode(number.parse().ok()?);
        let ending = code.name().and_then(|name| message.rfind(&format!(". ({name})")));
        Some(Self::new(code, message[..ending.unwrap_or(message.len())].trim_end()))
    }
}

/// As ClickHouse words it, since clients parse this text.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Code: {}. DB::Exception: {}", self.code.0, self.message.trim_end_matches('.'))?;
        self.code.name().map_or(Ok(()), |name| write!(f, ". ({name})"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind as Io;
        if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let code = match error.kind() {
            Io::NotFound => ErrorCode::FILE_DOESNT_EXIST,
            Io::StorageFull | Io::QuotaExceeded => ErrorCode::NOT_ENOUGH_SPACE,
            Io::UnexpectedEof => ErrorCode::CANNOT_READ_ALL_DATA,
            Io::TimedOut => ErrorCode::SOCKET_TIMEOUT,
            Io::ConnectionRefused | Io::ConnectionReset | Io::ConnectionAborted | Io::BrokenPipe => {
                ErrorCode::NETWORK_ERROR
            }
            _ => ErrorCode::SYSTEM_ERROR,
        };
        Self::new(code, error.to_string())
    }
}

/// Lets an error cross a `Read` or `Write` boundary and come back whole.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, source) => source.into(),
            ArrowError::ExternalError(ref source) if let Some(ours) = source.downcast_ref::<Self>() => ours.clone(),
            ArrowError::OffsetOverflowError(_) => Self::new(ErrorCode::TOO_LARGE_ARRAY_SIZE, error.to_string()),
            other => Self::new(ErrorCode::LOGICAL_ERROR, other.to_string()),
        }
    }
}
