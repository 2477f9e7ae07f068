//! Parses and validates one ApplicationSet generator.

use std::time::Duration;

use coracle_protocol::{Content, Reference, RepoUrl};
use globset::GlobSet;
use serde::Deserialize;
use serde_json::Value;

use super::{PluginGenerator, PullRequests, ScmProvider};
use crate::{
    Json,
    util::{
        glob,
        json::{is_zero, parse},
        labels::{LabelSelector, Labels},
    },
};

/// A matrix or merge generator can be nested in another, but only one level deep.
const DEEPEST: usize = 2;
const USUAL_POLL: Duration = Duration::from_mins(30);
const SHORTEST_POLL: Duration = Duration::from_secs(10);
const UNSUPPORTED_PROVIDERS: [&str; 6] = [
    "gitea",
    "bitbucket",
    "bitbucketServer",
    "azuredevops",
    "azureDevOps",
    "awsCodeCommit",
];

#[derive(Clone, Debug)]
pub struct Generator {
    pub produces: Produces,
    pub selector: LabelSelector,
}

#[derive(Clone, Debug)]
pub enum Produces {
    List(List),
    Clusters(Clusters),
    Git(Git),
    Requests(Box<PullRequests>),
    ScmProvider(Box<ScmProvider>),
    Plugin(PluginGenerator),
    Matrix,
    Merge { keys: Vec<String> },
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct List {
    pub elements: Vec<Value>,
    pub elements_yaml: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Clusters {
    pub(super) selector: LabelSelector,
    pub flat_list: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Git {
    #[serde(rename = "repoURL")]
    repo_url: String,
    revision: String,
    directories: Vec<Pattern>,
    files: Vec<Pattern>,
    pub(super) path_param_prefix: String,
    requeue_after_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Pattern {
    path: String,
    exclude: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Combined {
    merge_keys: Vec<String>,
}

/// The folders, or the files, that a Git generator asks for.
#[derive(Clone, Debug)]
pub struct Paths {
    pub files: bool,
    included: Vec<(String, GlobSet)>,
    excluded: Vec<GlobSet>,
}

/// Returns the generator's type and body. `None` unless exactly one type is set.
fn body(generator: &Value) -> Option<(&str, &Value)> {
    let mut kinds = generator
        .entries("")
        .filter(|(name, body)| *name != "selector" && !body.is_null());
    kinds
        .next()
        .filter(|_| kinds.next().is_none())
        .map(|(name, body)| (name.as_str(), body))
}

impl Generator {
    /// Returns a field of the generator's body: `template`, `values` or `generators`.
    pub fn part<'a>(generator: &'a Value, name: &str) -> &'a Value {
        body(generator)
            .and_then(|(_, body)| body.get(name))
            .unwrap_or(&Value::Null)
    }

    /// Returns the generator without `template`, `values` or `generators`. Those are expanded later, with parameters
    /// that are not known yet.
    pub fn settings(generator: &Value) -> Value {
        let mut settings = generator.clone();
        let Some((kind, _)) = body(generator) else {
            return settings;
        };
        for name in [
            "template",
            if ["matrix", "merge"].contains(&kind) {
                "generators"
            } else {
                "values"
            },
        ] {
            settings.get_mut(kind).and_then(|body| body.cut("", name));
        }
        settings
    }

    pub fn read(settings: &Value, field: &str) -> Result<Self, String> {
        let (kind, body) = body(settings).ok_or_else(|| {
            format!("`{field}` needs exactly one of `list`, `clusters`, `git`, `pullRequest`, `scmProvider`, `plugin`, `matrix` and `merge`; all clusters are `clusters: {{}}`")
        })?;
        let mut body = body.clone();
        let at = format!("{field}.{kind}");
        // Nulls are kept inside a list's elements and a plugin's input, where they can be data.
        let data_field = if kind == "plugin" { "input" } else { "elements" };
        let data = body.cut("", data_field).filter(|data| !data.is_null());
        let mut selector = settings.at("/selector").clone();
        [&mut body, &mut selector]
            .into_iter()
            .for_each(crate::util::json::drop_nulls);
        if let Some(data) = data {
            body.put(&[data_field], data);
        }
        if ["pullRequest", "scmProvider"].contains(&kind)
            && let Some(host) = UNSUPPORTED_PROVIDERS.into_iter().find(|host| body.get(host).is_some())
        {
            return Err(format!("`{at}.{host}` is not supported"));
        }
        let produces = match kind {
            "list" => Produces::List(parse(&at, &body)?),
            "clusters" => Produces::Clusters(parse(&at, &body)?),
            "git" => Produces::Git(parse(&at, &body)?),
            "pullRequest" => Produces::Requests(parse(&at, &body)?),
            "scmProvider" => Produces::ScmProvider(parse(&at, &body)?),
            "plugin" => Produces::Plugin(parse(&at, &body)?),
            "matrix" => parse::<Combined>(&at, &body).map(|_| Produces::Matrix)?,
            "merge" => Produces::Merge {
                keys: parse::<Combined>(&at, &body)?.merge_keys,
            },
            _ => return Err(format!("`{at}` is not supported")),
        };
        let selector: Option<_> = parse(&format!("{field}.selector"), &selector)?;
        Ok(Self {
            produces,
            selector: selector.unwrap_or_default(),
        })
    }
}

pub(super) fn check(generator: &Value, field: &str, depth: usize, notices: &mut Vec<String>) -> Result<(), String> {
    let children = Generator::part(generator, "generators").list("");
    let kind = body(generator).unwrap_or(("", generator)).0;
    let problem = match Generator::read(&Generator::settings(generator), field)?.produces {
        Produces::Matrix | Produces::Merge { .. } if depth == DEEPEST => {
            "is nested too deeply: only one level of nesting is allowed"
        }
        Produces::Matrix if children.len() != 2 => "needs exactly two `generators`",
        Produces::Merge { keys } if keys.is_empty() || children.len() < 2 => {
            "needs `mergeKeys`, and two or more `generators`"
        }
        Produces::Git(git) if git.repo_url.is_empty() || git.directories.is_empty() == git.files.is_empty() => {
            "needs a `repoURL`, and either `directories` or `files`"
        }
        Produces::Requests(requests) => requests.problem(),
        Produces::ScmProvider(provider) => provider.problem(),
        Produces::Plugin(plugin) => plugin.problem(),
        Produces::List(_) if !Generator::part(generator, "values").is_null() => "takes `values` in each element",
        Produces::Git(Git {
            requeue_after_seconds: Some(_),
            ..
        }) => {
            notices.push(format!(
                "`{field}.git.requeueAfterSeconds` has no effect: Coracle regenerates on pushes and at each drift interval"
            ));
            ""
        }
        _ => "",
    };
    if !problem.is_empty() {
        return Err(format!("`{field}.{kind}` {problem}"));
    }
    parse::<Option<Labels>>(&format!("{field}.{kind}.values"), Generator::part(generator, "values"))?;
    if depth > 0 && !is_zero(Generator::part(generator, "template")) {
        notices.push(format!(
            "`{field}.{kind}.template` has no effect inside another generator"
        ));
    }
    let mut children = children.iter().enumerate();
    children.try_for_each(|(index, child)| {
        check(
            child,
            &format!("{field}.{kind}.generators[{index}]"),
            depth + 1,
            notices,
        )
    })
}

pub(super) fn uses(generator: &Value, wanted: &str) -> bool {
    body(generator)
        .is_some_and(|(kind, body)| kind == wanted || body.list("/generators").iter().any(|one| uses(one, wanted)))
}

/// Converts `requeueAfterSeconds` to an interval. `None` means that the generator is not polled.
pub(super) fn poll_interval(seconds: Option<u32>) -> Option<Duration> {
    match seconds {
        None => Some(USUAL_POLL),
        Some(0) => None,
        Some(seconds) => Some(Duration::from_secs(seconds.into()).max(SHORTEST_POLL)),
    }
}

impl Git {
    pub fn reference(&self) -> Result<Reference, String> {
        let url = self
            .repo_url
            .parse::<RepoUrl>()
            .map_err(|error| format!("`repoURL`: {error}"))?;
        if url.is_registry() || self.revision.len() > 255 {
            return Err("it needs a Git repository's `repoURL`, and a `revision` of up to 255 bytes".into());
        }
        Ok(Reference {
            url,
            target: self.revision.clone(),
            content: Content::Tree,
        })
    }

    /// As in Argo CD, `*` does not match `/` in `directories`, but does in `files`.
    pub fn paths(&self) -> Result<Paths, String> {
        let files = self.directories.is_empty();
        let mut paths = Paths {
            files,
            included: Vec::new(),
            excluded: Vec::new(),
        };
        for Pattern { path, exclude } in self.directories.iter().chain(&self.files) {
            let path = path.trim_start_matches("./").replace("**", "*");
            let glob = glob::for_path(&path.replace('{', "[{]").replace('}', "[}]"), !files)?;
            if *exclude {
                paths.excluded.push(glob);
            } else {
                paths.included.push((path, glob));
            }
        }
        Ok(paths)
    }
}

impl Paths {
    /// Returns the globs of the files whose content is read. A generator of directories has none.
    pub fn file_globs(&self) -> impl Iterator<Item = &String> {
        self.included.iter().filter(|_| self.files).map(|(glob, _)| glob)
    }

    pub fn wants(&self, path: &str) -> bool {
        self.included.iter().any(|(_, glob)| glob.is_match(path))
            && !self.excluded.iter().any(|glob| glob.is_match(path))
            && (self.files || !path.split('/').any(|name| name.starts_with('.')))
    }

    /// Whether any path under `folder` could match.
    pub fn may_lie_in(&self, folder: &str) -> bool {
        let folder = format!("{folder}/");
        self.included.iter().any(|(pattern, _)| {
            let fixed = pattern.split(['*', '?', '[', '\\']).next().unwrap_or_default();
            let deep_enough = self.files || pattern.matches('/').count() >= folder.matches('/').count();
            deep_enough && (fixed.starts_with(&folder) || folder.starts_with(fixed))
        })
    }
}
