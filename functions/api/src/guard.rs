//! Who may call the API.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION},
    middleware::Next,
    response::Response,
};
use coracle_protocol::Secret;
use lambda_http::request::RequestContext;
use subtle::ConstantTimeEq;

use crate::error::ApiError;

pub enum Guard {
    /// API Gateway has checked the signature. A request that it did not vouch for is refused.
    Iam,
    Token(Secret),
}

/// Who made a request, for the history.
#[derive(Clone)]
pub(crate) struct Caller(pub(crate) String);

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
            "carry the server's token, and has none or another"
        };
        ApiError::new(StatusCode::UNAUTHORIZED, format!("the request must {need}"))
    })?;
    request.extensions_mut().insert(Caller(caller));
    Ok(next.run(request).await)
}
