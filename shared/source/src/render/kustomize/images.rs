//! Finds the image overrides that had no effect. Kustomize passes over them without a word.

use coracle_core::Json as _;
use serde_json::Value;

use crate::render::objects::any_string;

/// The parts of `NAME:TAG@DIGEST`. A part that is absent is empty.
pub(super) struct Image<'a> {
    pub(super) name: &'a str,
    pub(super) tag: &'a str,
    pub(super) digest: &'a str,
}

impl<'a> Image<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let (name, digest) = text.split_once('@').unwrap_or((text, ""));
        let (name, tag) = name
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .unwrap_or((name, ""));
        Self { name, tag, digest }
    }

    /// Returns the parts that an entry of `images` gives to each image that it matches.
    fn set_by(entry: &'a Value) -> Self {
        let name = match (entry.text("/newName"), entry.text("/name")) {
            // Kustomize reads the name as a regular expression, so the images that it matches can have any name.
            ("", pattern) if pattern.contains(['*', '+', '?', '[', '(', '|', '\\']) => "",
            ("", name) => Self::parse(name).name,
            (new_name, _) => new_name,
        };
        Self {
            name,
            tag: entry.text("/newTag"),
            digest: entry.text("/digest"),
        }
    }

    /// Looks at every string, because a kustomization's `configurations` can name any field as an image.
    fn is_in(&self, value: &Value) -> bool {
        any_string(value, &|text| {
            let found = Image::parse(text);
            let fits = |wanted: &str, part: &str| wanted.is_empty() || wanted == part;
            fits(self.name, found.name) && fits(self.tag, found.tag) && fits(self.digest, found.digest)
        })
    }
}

/// Returns a warning for each entry of `images` whose result is in none of the objects that kustomize built.
pub(super) fn warnings(overrides: &[Value], objects: &[Value]) -> Vec<String> {
    let mut warnings = Vec::new();
    for entry in overrides {
        let image = Image::set_by(entry);
        if !objects.iter().any(|object| image.is_in(object)) {
            let name = entry.text("/name");
            warnings.push(format!(
                "the override of `{name}` in `kustomize.images` matches no image, so it has no effect"
            ));
        }
    }
    warnings
}
