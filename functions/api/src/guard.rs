//! Who may call the API.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{FromRequestParts, Request, State, rejection::ExtensionRejection},
    http::{Method, StatusCode, header::AUTHORIZATION, request::Parts},
    middleware::Next,
    response::Response,
};
use coracle_protocol::Secret;
use lambda_http::{RequestExt as _, request::RequestContext};
use percent_encoding::percent_decode_str;
use subtle::ConstantTimeEq;

use crate::{PREFIX, error::ApiError, extract::bad};

pub enum Guard {
    /// API Gateway has checked the signature. A request without an IAM identity from API Gateway is rejected.
    Iam,
    Token(Secret),
}

/// Who made a request, for the history.
#[derive(Clone)]
pub(crate) struct Caller(pub(crate) String);

impl<S: Send + Sync> FromRequestParts<S> for Caller {
    type Rejection = ExtensionRejection;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ExtensionRejection> {
        let Extension(caller) = Extension::<Self>::from_request_parts(parts, state).await?;
        Ok(caller)
    }
}

impl Guard {
    fn caller(&self, request: &Request) -> Option<String> {
        match self {
            Self::Iam => match request.extensions().get::<RequestContext>()? {
                RequestContext::ApiGatewayV2(context) => context.authorizer.as_ref()?.iam.as_ref()?.user_arn.clone(),
                _ => None,
            },
            Self::Token(token) => {
                let (scheme, given) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
                let right = bool::from(given.as_bytes().ct_eq(token.expose().as_bytes()));
                (right && !given.is_empty() && scheme.eq_ignore_ascii_case("bearer")).then(|| "admin".to_owned())
            }
        }
    }
}

pub(crate) async fn admit(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let caller = guard.caller(&request).ok_or_else(|| {
        let need = if matches!(*guard, Guard::Iam) {
            "be signed with AWS credentials"
        } else {
            "carry the server's token; the token is missing or wrong"
        };
        ApiError::new(StatusCode::UNAUTHORIZED, format!("the request must {need}"))
    })?;
    let path = format!("{PREFIX}{}", request.uri().path());
    if matches!(*guard, Guard::Iam) && !is_same_path(request.raw_http_path(), &path) {
        return Err(bad("a path may hold no `?`, `#`, `\\`, `.` or `..` part"));
    }
    let method = request.method().clone();
    request.extensions_mut().insert(Caller(caller.clone()));
    let response = next.run(request).await;
    if method != Method::GET {
        tracing::info!(by = caller, %method, path, status = response.status().as_u16(), "answered a request");
    }
    Ok(response)
}

/// IAM authorizes the raw path, but the router sees the path after URL parsing. If the two could differ,
/// `x/sync?/refresh` would be authorized as a refresh and routed as a sync.
fn is_same_path(authorized: &str, routed: &str) -> bool {
    percent_decode_str(authorized).eq(percent_decode_str(routed))
}
