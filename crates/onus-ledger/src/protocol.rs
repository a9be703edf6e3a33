//! What passes between a command and the writer: JSON, posted to `/v1/ROUTE`.

use onus_core::{Code, Digest, Error, ErrorKind, Result, json};
use onus_http::{Response, StatusCode};
use serde::{Deserialize, Serialize};

use crate::rows::Select;

pub const MOST_BYTES: usize = 1 << 30;

onus_core::words! {
    pub enum Route {
        Read = "read",
        Submit = "submit",
        Import = "import",
        Redact = "redact",
        Checkpoint = "checkpoint",
        Action = "action",
        Ingress = "ingress",
        Whoami = "whoami",
        LastAction = "last-action",
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Query<'a> {
    Origin,
    Size,
    Page(#[serde(borrow)] Select<'a>, u32),
    Blob(Digest),
    Blobs(Digest, Digest),
    Faults,
}

/// An error on its way back to the caller.
#[derive(Serialize, Deserialize)]
struct Failure {
    /// Text, because a writer of a later release may have more codes.
    code: String,
    message: String,
    hint: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Failed {
    error: Failure,
}

pub fn status_of(error: &Error) -> StatusCode {
    match (error.code, error.kind) {
        (Code::UnknownCaller | Code::BadToken, _) => StatusCode::UNAUTHORIZED,
        (Code::NotAllowed | Code::WrongActor, _) => StatusCode::FORBIDDEN,
        (Code::AppendOnly, _) => StatusCode::METHOD_NOT_ALLOWED,
        (Code::TooLarge, ErrorKind::Refused) => StatusCode::PAYLOAD_TOO_LARGE,
        (Code::RateLimit, _) => StatusCode::TOO_MANY_REQUESTS,
        (_, ErrorKind::Refused) => StatusCode::BAD_REQUEST,
        (_, ErrorKind::Altered) => StatusCode::INTERNAL_SERVER_ERROR,
        (Code::Store | Code::DiskFull | Code::Unreachable, _) => StatusCode::SERVICE_UNAVAILABLE,
        (_, ErrorKind::NotEvaluable) => StatusCode::UNPROCESSABLE_ENTITY,
    }
}

pub fn respond(answer: Result<impl Serialize>) -> Response {
    match answer {
        Ok(value) => Response::json(StatusCode::OK, &value),
        Err(error) => {
            let status = status_of(&error);
            let error = Failure {
                code: error.code.to_string(),
                message: error.message,
                hint: error.hint,
            };
            Response::json(status, &Failed { error })
        }
    }
}

/// The inverse of [`respond`] for an error.
pub(crate) fn error_of(status: StatusCode, body: &[u8]) -> Error {
    let Ok(Failed {
        error: Failure {
            code,
            message,
            hint,
        },
    }) = json::parse(body)
    else {
        let message = format!("the answer, with status {status}, is not that of an onus writer");
        return Error::not_evaluable(Code::Unreachable, message);
    };
    let kind = match status {
        StatusCode::INTERNAL_SERVER_ERROR => ErrorKind::Altered,
        StatusCode::UNPROCESSABLE_ENTITY
        | StatusCode::TOO_MANY_REQUESTS
        | StatusCode::SERVICE_UNAVAILABLE => ErrorKind::NotEvaluable,
        _ => ErrorKind::Refused,
    };
    Error {
        kind,
        hint,
        ..Error::refused(code.parse().unwrap_or(Code::Writer), message)
    }
}
