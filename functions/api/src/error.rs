//! The API's error replies.

use std::fmt::Display;

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use coracle_protocol::{api::ErrorReply, shorten};
use coracle_store::StoreError;

const MAX_DETAILS: usize = 100;

#[derive(Debug)]
pub(crate) struct ApiError {
    status: StatusCode,
    reply: ErrorReply,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, error: impl Display) -> Self {
        Self {
            status,
            reply: ErrorReply::new(error),
        }
    }

    pub(crate) fn conflict(error: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }

    pub(crate) fn unprocessable(error: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, error)
    }

    pub(crate) fn invalid(errors: &[String]) -> Self {
        Self::unprocessable("nothing was stored, because of these errors").with_details(errors)
    }

    pub(crate) fn not_found(kind: &str, name: impl Display) -> Self {
        Self {
            status: StatusCode::NOT_FOUND,
            reply: ErrorReply::not_found(kind, name),
        }
    }

    pub(crate) fn with_details(mut self, details: &[String]) -> Self {
        self.reply.details = details.iter().take(MAX_DETAILS).map(|detail| shorten(detail)).collect();
        if details.len() > MAX_DETAILS {
            self.reply
                .details
                .push(format!("and {} more", details.len() - MAX_DETAILS));
        }
        self
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        if error == StoreError::Conflict {
            Self::conflict(error)
        } else {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        if self.status.is_server_error() {
            tracing::error!(cause = self.reply.error, "a request failed");
        }
        (self.status, Json(self.reply)).into_response()
    }
}
