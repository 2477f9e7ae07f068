//! Generates `openapi.yaml`. Each route is described from its handler's types, so the file cannot fall behind the code.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{Path, State},
    handler::Handler,
    http::{Method, StatusCode},
    middleware,
    routing::{MethodFilter, on},
};
use coracle_core::Json as _;
use coracle_protocol::api::ErrorReply;
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};
use serde_json::{Value, json};

use crate::{
    Api, PREFIX,
    extract::{Body, Named, Params, refuse_unknown_parameters},
    guard::Caller,
};

/// A handler's argument or result type, which can add to the description of its operation.
pub(crate) trait Described {
    fn describe(_operation: &mut Operation, _schemas: &mut SchemaGenerator) {}
}

#[derive(Default)]
pub(crate) struct Operation {
    parameters: Vec<Value>,
    body: Option<Value>,
    reply: Option<Value>,
    /// For a query, the schema of `result` in the request's status.
    result: Option<Value>,
}

fn as_json<T: JsonSchema>(schemas: &mut SchemaGenerator) -> Value {
    json!({"application/json": {"schema": schemas.subschema_for::<T>()}})
}

impl<T> Described for State<T> {}
impl<T> Described for Extension<T> {}
impl Described for Caller {}
/// Path parameters are read from the route's path instead.
impl<T> Described for Path<T> {}
impl Described for StatusCode {}

impl Described for Named {
    fn describe(operation: &mut Operation, _: &mut SchemaGenerator) {
        let description = "The namespace, if it is not the control namespace";
        let schema = json!({"type": "string"});
        operation
            .parameters
            .push(json!({"name": "appNamespace", "in": "query", "schema": schema, "description": description}));
    }
}

impl<T: JsonSchema> Described for Params<T> {
    fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator) {
        let fields = T::json_schema(schemas).to_value();
        for (name, schema) in fields.entries("/properties") {
            let required = fields.list("/required").iter().any(|field| field == name);
            operation
                .parameters
                .push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
        }
    }
}

impl<T: JsonSchema> Described for Body<T> {
    fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator) {
        operation.body = Some(as_json::<T>(schemas));
    }
}

impl<T: JsonSchema> Described for Json<T> {
    fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator) {
        operation.reply = Some(as_json::<T>(schemas));
    }
}

impl<T: Described> Described for (StatusCode, T) {
    fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator) {
        T::describe(operation, schemas);
    }
}

impl<T: Described, E> Described for Result<T, E> {
    fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator) {
        T::describe(operation, schemas);
    }
}

/// Describes a handler from the types of its arguments and its result.
pub(crate) trait Signature<Arguments> {
    fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator);
}

macro_rules! signatures {
    ($(($($argument:ident),*))*) => {$(
        impl<F, R, $($argument: Described),*> Signature<($($argument,)*)> for F
        where
            F: FnOnce($($argument),*) -> R,
            R: Future<Output: Described>,
        {
            fn describe(operation: &mut Operation, schemas: &mut SchemaGenerator) {
                $($argument::describe(operation, schemas);)*
                R::Output::describe(operation, schemas);
            }
        }
    )*};
}

signatures!((A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E));

type Describe = fn(&mut Operation, &mut SchemaGenerator);

struct Route {
    method: Method,
    path: &'static str,
    status: u16,
    summary: &'static str,
    parts: Vec<Describe>,
}

/// The routes under [`PREFIX`].
#[derive(Default)]
pub(crate) struct Routes {
    pub(crate) router: Router<Arc<Api>>,
    all: Vec<Route>,
}

impl Routes {
    /// Adds a route. `status` is the HTTP status of a successful reply.
    pub(crate) fn add<H, T: 'static, A>(
        mut self,
        method: Method,
        path: &'static str,
        status: u16,
        summary: &'static str,
        handler: H,
    ) -> Self
    where
        H: Handler<T, Arc<Api>> + Signature<A>,
    {
        if let Ok(filter) = MethodFilter::try_from(method.clone()) {
            let mut operation = Operation::default();
            H::describe(&mut operation, &mut SchemaGenerator::default());
            let known: Arc<[String]> = operation
                .parameters
                .iter()
                .map(|one| one.text("/name").to_owned())
                .collect();
            let check = middleware::from_fn_with_state(known, refuse_unknown_parameters);
            self.router = self.router.route(path, on(filter, handler).route_layer(check));
            self.all.push(Route {
                method,
                path,
                status,
                summary,
                parts: vec![H::describe],
            });
        }
        self
    }

    /// Marks the route that was added last as a query whose result is a `T`.
    pub(crate) fn answering<T: JsonSchema>(mut self) -> Self {
        if let Some(route) = self.all.last_mut() {
            route
                .parts
                .push(|operation, schemas| operation.result = Some(schemas.subschema_for::<T>().to_value()));
        }
        self
    }

    pub(crate) fn description(&self) -> Value {
        let mut schemas = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .into_generator();
        let mut paths = public_paths();
        for route in &self.all {
            paths.put(
                &[
                    &format!("{PREFIX}{}", route.path),
                    &route.method.as_str().to_lowercase(),
                ],
                route.describe(&mut schemas),
            );
        }
        let error =
            json!({"description": "Refused or failed, with the cause", "content": as_json::<ErrorReply>(&mut schemas)});
        let iam = json!({"type": "apiKey", "in": "header", "name": "Authorization", "description": "AWS Signature Version 4 for `execute-api`"});
        json!({
            "openapi": "3.1.0",
            "info": {"title": "Coracle", "version": "1", "description": INTRODUCTION},
            "security": [{"token": []}, {"iam": []}],
            "paths": paths,
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}, "iam": iam},
                "responses": {"Error": error},
                "schemas": schemas.take_definitions(true),
            },
        })
    }
}

const INTRODUCTION: &str = "Generated from the code by `make openapi`. On AWS, requests under /api/v1 are signed with SigV4; \
    under `coracle serve` they carry its bearer token. Without either the answer is 401, or API Gateway's own 403. \
    If a route returns `Accepted`, poll `requests/{id}` for its status. A query's `x-result` is the schema of `result`.";

impl Route {
    fn describe(&self, schemas: &mut SchemaGenerator) -> Value {
        let names = self
            .path
            .split('/')
            .filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameters =
            names.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let mut operation = Operation {
            parameters: parameters.collect(),
            ..Operation::default()
        };
        self.parts.iter().for_each(|part| part(&mut operation, schemas));
        let status = self.status.to_string();
        let word = if self.status == 202 {
            "Stored, and in progress"
        } else {
            "Done"
        };
        let mut described = json!({
            "summary": self.summary,
            "responses": {&status: {"description": word}, "default": {"$ref": "#/components/responses/Error"}},
        });
        let parts: [(&[&str], _); 4] = [
            (
                &["parameters"],
                Some(operation.parameters)
                    .filter(|all| !all.is_empty())
                    .map(Value::from),
            ),
            (&["requestBody", "content"], operation.body),
            (&["responses", &status, "content"], operation.reply),
            (&["x-result"], operation.result),
        ];
        for (path, part) in parts {
            if let Some(part) = part {
                described.put(path, part);
            }
        }
        described
    }
}

/// Describes the public routes, which reply in plain text. The webhooks are served by the `webhook` function.
fn public_paths() -> Value {
    let public = |summary: &str, answers: &[(&str, &str)]| {
        let responses: Value = answers
            .iter()
            .map(|(status, text)| (*status, json!({"description": text})))
            .collect();
        json!({"summary": summary, "security": [], "responses": responses})
    };
    let answers = [
        ("200", "Authentic but ignored"),
        ("202", "Accepted"),
        ("400", "Malformed"),
        ("401", "Not authentic"),
        ("503", "The secret or the queue is unavailable"),
    ];
    let webhook = json!({"post": public("A push or pull request event, with its signature or token", &answers)});
    let health = public(
        "Whether the table can be written, and `reconcile` has recently read both secrets",
        &[("200", "Healthy"), ("503", "Not healthy")],
    );
    json!({
        "/api/webhook": webhook, "/healthz": {"get": health}, "/webhooks/github": webhook, "/webhooks/gitlab": webhook,
    })
}
