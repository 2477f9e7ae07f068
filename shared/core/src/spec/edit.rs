//! Applies the edits of `app create`, `app set` and `app unset` to an Application. The result is not validated here.

use coracle_protocol::{Edit, EditAction, EditRequest};
use serde_json::{Value, json};

use super::App;
use crate::Json;

const MAX_DEPTH: usize = 8;
const MAX_EDITS: usize = 1000;

pub fn with_edits(manifest: &Value, request: &EditRequest) -> Result<Value, String> {
    if request.edits.len() > MAX_EDITS {
        return Err(format!("up to {MAX_EDITS} changes can be made at once"));
    }
    let mut manifest = App::with_policy(manifest, request.policy)?;
    for Edit { path, action } in &request.edits {
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        match path.as_slice() {
            _ if path.len() > MAX_DEPTH => return Err(format!("a path may have up to {MAX_DEPTH} parts")),
            ["source", rest @ ..] => edit(source(&mut manifest, request.source_position)?, rest, action),
            ["spec", _, ..] | ["metadata", "labels" | "annotations" | "finalizers", ..] => {
                edit(&mut manifest, &path, action);
            }
            _ => return Err(format!("`{}` cannot be changed", path.join("."))),
        }
    }
    Ok(manifest)
}

pub fn touches_source_or_destination(edit: &Edit) -> bool {
    let path: Vec<_> = edit.path.iter().map(String::as_str).collect();
    matches!(
        path.as_slice(),
        ["source", ..] | ["spec", "source" | "sources" | "destination", ..]
    )
}

fn source(manifest: &mut Value, position: Option<usize>) -> Result<&mut Value, String> {
    let count = manifest.list("/spec/sources").len();
    if count == 0 && !manifest.at("/spec/source").is_object() {
        manifest.put(&["spec", "source"], json!({}));
    }
    let found = match (count, position) {
        (0, None | Some(1)) => manifest.pointer_mut("/spec/source"),
        (1, None) => manifest.pointer_mut("/spec/sources/0"),
        (_, Some(position @ 1..)) => manifest.pointer_mut(&format!("/spec/sources/{}", position - 1)),
        _ => None,
    };
    found.ok_or_else(|| format!("say which source with `--source-position`, from 1 to {}", count.max(1)))
}

/// Applies one edit. A map or list that a removal leaves empty is removed too, because an empty `helm` or `kustomize`
/// block would still select that renderer.
fn edit(parent: &mut Value, path: &[&str], action: &EditAction) {
    let Some((name, rest)) = path.split_first() else { return };
    let mut field = parent.cut("", name).unwrap_or_default();
    let mut entries = if rest.is_empty() {
        field.list("").to_vec()
    } else {
        Vec::new()
    };
    match action {
        _ if !rest.is_empty() => edit(&mut field, rest, action),
        EditAction::Set(value) => field.clone_from(value),
        EditAction::Unset => field = Value::Null,
        EditAction::Add(new) => {
            match entries
                .iter_mut()
                .find(|old| identity(name, old) == identity(name, new))
            {
                Some(old) => old.clone_from(new),
                None => entries.push(new.clone()),
            }
            field = entries.into();
        }
        EditAction::Remove(text) => {
            entries.retain(|old| old.as_str() != Some(text) && identity(name, old) != text);
            field = entries.into();
        }
    }
    let removes = matches!(action, EditAction::Unset | EditAction::Remove(_));
    if !(field.is_null() || (removes && (field == json!({}) || field == json!([])))) {
        parent.put(&[name], field);
    }
}

fn identity<'a>(list: &str, entry: &'a Value) -> &'a str {
    let Some(text) = entry.as_str() else {
        return entry.text("/name");
    };
    match (list, text.split_once('=')) {
        ("images" | "syncOptions", Some((name, _))) => name,
        ("images", None) => {
            let image = text.split_once('@').map_or(text, |(image, _)| image);
            // A colon before a slash is a registry's port.
            image
                .rsplit_once(':')
                .filter(|(_, tag)| !tag.contains('/'))
                .map_or(image, |(name, _)| name)
        }
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::{EditAction::*, *};
    use crate::fixtures::assert_error;

    fn edited(spec: &Value, position: Option<usize>, edits: Vec<(&str, EditAction)>) -> Result<Value, String> {
        let edit = |(path, action): (&str, _)| Edit {
            path: path.split('.').map(Into::into).collect(),
            action,
        };
        let edits = edits.into_iter().map(edit).collect();
        let request = EditRequest {
            edits,
            source_position: position,
            ..EditRequest::default()
        };
        with_edits(&json!({"spec": spec}), &request).map(|manifest| manifest["spec"].clone())
    }

    #[test]
    fn an_image_replaces_only_the_entry_with_the_same_name() {
        let images = |images: Value| json!({"source": {"kustomize": {"images": images}}});
        let before = images(json!(["host:5000/a:1", "host:5000/b", "c=d:1"]));
        let edits = ["host:5000/a@sha256:0", "c:2", "e:1"].map(|one| ("source.kustomize.images", Add(one.into())));
        let after = images(json!(["host:5000/a@sha256:0", "host:5000/b", "c:2", "e:1"]));
        assert_eq!(edited(&before, None, edits.into()), Ok(after));
    }

    #[test]
    fn removing_the_last_setting_removes_its_block_and_removing_nothing_adds_none() {
        let before = json!({"source": {"path": "a", "helm": {"parameters": [{"name": "x", "value": "1"}]}}});
        let edits = vec![
            ("source.helm.parameters", Remove("x".into())),
            ("source.kustomize.namePrefix", Unset),
        ];
        assert_eq!(edited(&before, None, edits), Ok(json!({"source": {"path": "a"}})));
    }

    #[test]
    fn one_of_several_sources_must_be_named_and_the_name_cannot_be_changed() {
        let before = json!({"sources": [{}, {}]});
        let edits = vec![("source.path", Set("b".into()))];
        assert_eq!(
            edited(&before, Some(2), edits.clone()),
            Ok(json!({"sources": [{}, {"path": "b"}]}))
        );
        for position in [None, Some(0), Some(3)] {
            assert_error(edited(&before, position, edits.clone()), "from 1 to 2");
        }
        for path in [
            "metadata.name",
            "metadata.ownerReferences",
            "kind",
            "spec",
            "spec.a.a.a.a.a.a.a.a",
        ] {
            assert!(edited(&before, None, vec![(path, Unset)]).is_err(), "{path}");
        }
    }
}
