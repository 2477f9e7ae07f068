//! Builds documents from a YAML parser's events. serde's data model would hide the quoting, tags and order that
//! decide what Kubernetes reads.

use std::collections::HashMap;

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use super::{Document, Flaw, NODE_BYTES, Size, TOO_DEEP, TOO_LARGE, scalar};
use crate::limits::{MAX_ALIAS_BYTES, MAX_DEPTH, MAX_OBJECTS_BYTES};

const CORE_TAGS: &str = "tag:yaml.org,2002:";

type Step = Result<(), &'static str>;

enum Key {
    Named(String),
    Merge,
}

enum Open {
    List(Vec<Value>),
    Map(Map<String, Value>, Option<Key>),
}

#[derive(Default)]
struct Builder {
    /// Unfinished collections with their anchors, outermost first.
    open: Vec<(Open, usize)>,
    anchors: HashMap<usize, Value>,
    copied_bytes: usize,
    built_bytes: usize,
    first_line: usize,
    documents: Vec<Document>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Document>, Flaw> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| describe(&error))?;
        if builder.open.is_empty() {
            builder.first_line = span.start.line();
        }
        builder.take(event).map_err(|reason| Flaw::new(span.start.line(), reason))?;
    }
    Ok(builder.documents)
}

fn describe(error: &ScanError) -> Flaw {
    let reason = match error.kind() {
        // The only message that would quote the text.
        ErrorKind::UnexpectedCharacter { .. } => "unexpected character".to_owned(),
        kind => kind.to_string(),
    };
    Flaw::new(error.marker().line(), format!("invalid YAML: {reason}"))
}

impl Builder {
    fn take(&mut self, event: Event<'_>) -> Step {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                self.scalar(&value, matches!(style, ScalarStyle::Plain { .. }), tag.as_deref(), anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => self.start(Open::List(Vec::new()), anchor_id),
            Event::MappingStart { anchor_id, .. } => self.start(Open::Map(Map::new(), None), anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some((Open::List(items), anchor)) => self.finish(items.into(), anchor),
                Some((Open::Map(map, _), anchor)) => self.finish(map.into(), anchor),
                None => Ok(()),
            },
            Event::Alias { anchor_id, .. } => {
                let value = self.anchors.get(&anchor_id).ok_or("an alias is inside its own anchor")?.clone();
                self.charge_copy(&value)?;
                self.finish(value, 0)
            }
            _ => Ok(()),
        }
    }

    fn scalar(&mut self, text: &str, plain: bool, tag: Option<&Tag>, anchor: usize) -> Step {
        let value = match tag {
            Some(tag) => scalar::tagged(&tag.suffix_in_namespace(CORE_TAGS).unwrap_or_default(), text)?,
            None if plain => scalar::plain(text)?,
            None => text.into(),
        };
        let merges = text == "<<" && tag.map_or(plain, |tag| tag.suffix() == "merge");
        if merges && let Some((Open::Map(_, key @ None), _)) = self.open.last_mut() {
            *key = Some(Key::Merge);
            return Ok(());
        }
        self.finish(value, anchor)
    }

    fn start(&mut self, collection: Open, anchor: usize) -> Step {
        self.open.push((collection, anchor));
        if self.open.len() > MAX_DEPTH { Err(TOO_DEEP) } else { Ok(()) }
    }

    fn charge_copy(&mut self, value: &Value) -> Step {
        let size = Size::of(value);
        self.copied_bytes += size.bytes;
        if self.copied_bytes > MAX_ALIAS_BYTES {
            return Err("aliases expand too far");
        }
        if self.open.len() + size.depth > MAX_DEPTH { Err(TOO_DEEP) } else { Ok(()) }
    }

    /// Hands a whole value to the collection that it is in.
    fn finish(&mut self, value: Value, anchor: usize) -> Step {
        self.built_bytes += NODE_BYTES + value.as_str().map_or(0, str::len);
        if self.built_bytes > MAX_OBJECTS_BYTES {
            return Err(TOO_LARGE);
        }
        if anchor != 0 {
            self.charge_copy(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            None => self.documents.push(Document { line: self.first_line, value }),
            Some((Open::List(items), _)) => items.push(value),
            Some((Open::Map(map, pending), _)) => match pending.take() {
                None => *pending = Some(Key::Named(scalar::key(value)?)),
                Some(Key::Named(key)) => drop(map.insert(key, value)),
                Some(Key::Merge) => merge(map, value)?,
            },
        }
        Ok(())
    }
}

/// Unlike the YAML specification, kubectl lets a merge override the keys written before it.
fn merge(map: &mut Map<String, Value>, value: Value) -> Step {
    let sources = match value {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else { return Err("`<<` takes a map or a list of maps") };
        map.extend(source);
    }
    Ok(())
}
