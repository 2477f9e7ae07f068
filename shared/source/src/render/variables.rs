//! Argo CD's `ARGOCD_APP_*` variables.

use std::cell::Cell;

use crate::RenderRequest;

const PREFIX: &str = "ARGOCD_APP_";

pub(crate) struct Variables {
    /// By name, without the prefix.
    values: Vec<(&'static str, String)>,
    used_commit: Cell<bool>,
}

impl From<&RenderRequest<'_>> for Variables {
    fn from(request: &RenderRequest<'_>) -> Self {
        let (commit, source) = (request.commit, request.source);
        Self::new(&[
            ("NAME", &request.app.instance()),
            ("NAMESPACE", request.namespace),
            ("PROJECT_NAME", request.project),
            ("REVISION", commit.as_str()),
            ("REVISION_SHORT", commit.short()),
            ("REVISION_SHORT_8", commit.as_str().get(..8).unwrap_or_default()),
            ("SOURCE_PATH", &source.path),
            ("SOURCE_REPO_URL", source.repo_url.as_str()),
            ("SOURCE_TARGET_REVISION", &source.target_revision),
        ])
    }
}

impl Variables {
    fn new(values: &[(&'static str, &str)]) -> Self {
        let values = values.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        Self { values, used_commit: Cell::default() }
    }

    /// Those that are known without a repository.
    pub(crate) fn local(name: &str, namespace: &str, path: &str) -> Self {
        Self::new(&[("NAME", name), ("NAMESPACE", namespace), ("SOURCE_PATH", path)])
    }

    pub(super) fn used_commit(&self) -> bool {
        self.used_commit.get()
    }

    /// Whether `text` starts with a `$name` that is none of these variables.
    pub(super) fn starts_with_other(text: &str) -> bool {
        text.strip_prefix('$').and_then(split_name).is_some_and(|(name, _)| name != "$" && !name.starts_with(PREFIX))
    }

    /// Replaces `$NAME` and `${NAME}`. `$$` gives `$`, and an unknown name nothing.
    pub(super) fn expand(&self, text: &str) -> String {
        let (mut out, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            let (value, after) = split_name(after).map_or(("$", after), |(name, after)| (self.value(name), after));
            out.extend([before, value]);
            rest = after;
        }
        out + rest
    }

    fn value(&self, name: &str) -> &str {
        let Some(name) = name.strip_prefix(PREFIX) else { return if name == "$" { "$" } else { "" } };
        if name.starts_with("REVISION") {
            self.used_commit.set(true);
        }
        self.values.iter().find(|(known, _)| *known == name).map_or("", |(_, value)| value)
    }
}

/// Splits off the name that follows a `$`, by the rules of Go's `os.Expand`.
fn split_name(text: &str) -> Option<(&str, &str)> {
    if let Some(braced) = text.strip_prefix('{') {
        return Some(braced.split_once('}').unwrap_or(("", braced)));
    }
    if text.starts_with(|c: char| c.is_ascii_digit() || "*#$@!?-".contains(c)) {
        return text.split_at_checked(1);
    }
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.split_at_checked(end).filter(|_| end > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_argo_cd() {
        let variables = Variables::local("shop", "prod", "apps/shop");
        for (text, expanded) in [
            ("$ARGOCD_APP_NAME-${ARGOCD_APP_NAMESPACE}x", "shop-prodx"),
            ("$$ARGOCD_APP_NAME", "$ARGOCD_APP_NAME"),
            ("a$HOME.b${}c$1d", "a.bcd"),
            ("5$ or $é or $", "5$ or $é or $"),
            ("${open", "open"),
        ] {
            assert_eq!(variables.expand(text), expanded);
        }
        assert!(!variables.used_commit());
        variables.expand("${ARGOCD_APP_REVISION_SHORT}");
        assert!(variables.used_commit());
    }
}
