//! Helm follows the references in a `values.schema.json` to any URL or file. So Coracle embeds the referenced documents
//! in the schema, and rejects any external reference that remains.

use coracle_core::Json as _;
use coracle_protocol::Fault;
use serde_json::{Map, Value};
use url::Url;

use crate::{
    net::public_url,
    render::Context,
    yaml::{self, ParseError},
};

/// The metaschemas built into helm, which it does not fetch.
const DRAFTS: [&str; 6] = [
    "schema",
    "draft-04/schema",
    "draft-06/schema",
    "draft-07/schema",
    "draft/2019-09/schema",
    "draft/2020-12/schema",
];

/// The key for embedded documents. No schema draft gives it a meaning, and a JSON pointer can pass through it.
const BUNDLED: &str = "x-coracle-bundled";

fn parse(name: &str, bytes: &[u8]) -> Result<Value, Fault> {
    let schema =
        yaml::decode(bytes).and_then(|text| serde_json::from_str(&text).map_err(|it| ParseError::from_json(&it)));
    schema.map_err(|parse_error| parse_error.in_file(name))
}

/// Parses a `values.schema.json`. Returns `None` for any other file.
fn schema(name: &str, bytes: &[u8]) -> Result<Option<Value>, Fault> {
    let is_schema = name.split(['/', '\\']).any(|part| part == "values.schema.json");
    (is_schema && !bytes.is_empty()).then(|| parse(name, bytes)).transpose()
}

/// Fetches the documents that a schema refers to over HTTP(S), and embeds them in the schema.
pub(super) fn bundle(name: &str, bytes: &mut Vec<u8>, context: &Context<'_>) -> Result<(), Fault> {
    let Some(mut root) = schema(name, bytes)?.filter(|schema| outside_reference(schema).is_some()) else {
        return Ok(());
    };
    let own = Url::parse(root.text("/$id").trim_end_matches('#')).ok();
    let mut urls = vec![own];
    let mut bundled = Map::new();
    redirect(&mut root, 0, &mut urls);
    while let Some(Some(url)) = urls.get(bundled.len() + 1).cloned() {
        let hint = |fault: Fault| {
            Fault::transient_if(
                fault.transient,
                format!("`{name}`: {fault}; set `helm.skipSchemaValidation` to skip the schema"),
            )
        };
        let mut document = parse(
            &public_url(url.as_str()),
            &context.download(url.as_str()).map_err(hint)?,
        )?;
        for key in ["$id", "id", "$schema"] {
            document.cut("", key);
        }
        redirect(&mut document, bundled.len() + 1, &mut urls);
        bundled.insert((bundled.len() + 1).to_string(), document);
    }
    root.as_object_mut()
        .and_then(|map| map.insert(BUNDLED.to_owned(), bundled.into()));
    *bytes = root.to_string().into();
    Ok(())
}

/// Rewrites the references of document number `own` to point into the bundle. `urls` holds each document's URL,
/// starting with the root schema's.
fn redirect(value: &mut Value, own: usize, urls: &mut Vec<Option<Url>>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| redirect(item, own, urls)),
        Value::Object(map) => {
            for (key, value) in map {
                match value {
                    Value::String(to) if key == "$ref" => *to = redirected(to, own, urls).unwrap_or_else(|| to.clone()),
                    _ => redirect(value, own, urls),
                }
            }
        }
        _ => {}
    }
}

fn redirected(to: &str, own: usize, urls: &mut Vec<Option<Url>>) -> Option<String> {
    let (document, fragment) = to.split_once('#').unwrap_or((to, ""));
    let mut number = own;
    if !document.is_empty() {
        let url = Url::options().base_url(urls.get(own)?.as_ref()).parse(document).ok();
        let url = Some(url.filter(|url| matches!(url.scheme(), "http" | "https"))?);
        number = urls.iter().position(|known| *known == url).unwrap_or(urls.len());
        urls.extend((number == urls.len()).then_some(url));
    }
    let is_pointer = fragment.is_empty() || fragment.starts_with('/');
    Some(if number > 0 && is_pointer {
        format!("#/{BUNDLED}/{number}{fragment}")
    } else {
        format!("#{fragment}")
    })
}

/// Rejects a schema that has an external reference. Other files are accepted.
pub(super) fn check(name: &str, bytes: &[u8]) -> Result<(), Fault> {
    match schema(name, bytes)?.as_ref().and_then(outside_reference) {
        None => Ok(()),
        Some((key, target)) => Err(Fault::permanent(format!(
            "`{name}` has a `{key}` to `{}`, which Coracle does not follow; \
             inline it, or set `helm.skipSchemaValidation`",
            public_url(target)
        ))),
    }
}

fn outside_reference(schema: &Value) -> Option<(&str, &str)> {
    match schema {
        Value::Array(items) => items.iter().find_map(outside_reference),
        Value::Object(map) => map
            .iter()
            .find_map(|(key, value)| match (key.as_str(), value.as_str()) {
                (key @ ("$ref" | "$dynamicRef" | "$recursiveRef"), Some(to)) if !to.starts_with('#') => Some((key, to)),
                (key @ "$schema", Some(to)) if !is_draft(to) => Some((key, to)),
                _ => outside_reference(value),
            }),
        _ => None,
    }
}

fn is_draft(url: &str) -> bool {
    let path = ["http://json-schema.org/", "https://json-schema.org/"]
        .iter()
        .find_map(|site| url.strip_prefix(site));
    path.is_some_and(|path| DRAFTS.contains(&path.strip_suffix('#').unwrap_or(path)))
}
