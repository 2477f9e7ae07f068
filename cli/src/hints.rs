//! Prints errors, with hints about what to do next.

use std::fmt;

use anyhow::{Error, Result, anyhow};
use coracle_core::Json;
use coracle_protocol::{Application, ClusterStatus, RepoUrl};

use crate::{
    client::{Client, Refused, SETS},
    output::{joined, note},
    project::PROJECTS,
};

/// A command-line mistake that clap cannot detect. It has the same exit code as clap's own errors.
#[derive(Debug)]
pub(crate) struct UsageError(String);

impl std::error::Error for UsageError {}

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) fn usage_error(message: String) -> Error {
    UsageError(message).into()
}

/// A failure to get AWS credentials, or to read the stack with them.
#[derive(Debug)]
pub(crate) struct AwsError {
    pub(crate) message: String,
    pub(crate) hint: Option<&'static str>,
    pub(crate) is_about_credentials: bool,
}

impl std::error::Error for AwsError {}

impl fmt::Display for AwsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n\nhint: {hint}"))
    }
}

/// Returns the message and the hint of an error from connecting to the API or from calling it.
pub(crate) fn message_and_hint(error: &Error) -> (String, Option<&'static str>) {
    let (message, hint) = if let Some(refused) = error.downcast_ref::<Refused>() {
        (refused.message(), refused.hint)
    } else if let Some(aws) = error.downcast_ref::<AwsError>() {
        (aws.message.clone(), aws.hint)
    } else {
        return (format!("{error:#}"), None);
    };
    // Neither type has a source, so the rest of the chain is its context.
    let contexts = error.chain().filter(|cause| cause.source().is_some());
    let parts: Vec<_> = contexts.map(ToString::to_string).chain([message]).collect();
    (parts.join(": "), hint)
}

const NOUNS: [(&str, &str); 6] = [
    ("app", "app"),
    ("set", "appset"),
    ("project", "proj"),
    ("cluster", "cluster"),
    ("repository", "repo"),
    ("registered repository", "repo"),
];

/// For a not-found error, returns the command that lists that kind of thing, and the name that was not found.
fn missing(error: &Error) -> Option<(&'static str, String)> {
    let missing = error.downcast_ref::<Refused>()?.not_found()?;
    let (_, command) = NOUNS.into_iter().find(|(noun, _)| *noun == missing.kind)?;
    Some((command, missing.name.clone()))
}

pub(crate) fn names_something_missing(error: &Error) -> bool {
    missing(error).is_some()
}

pub(crate) async fn report(error: &Error, client: Option<&Client>) {
    if error.is::<reqwest::Error>() {
        // The errors between ours and the root cause add no information.
        let ours = error.chain().take_while(|cause| !cause.is::<reqwest::Error>());
        let causes = joined(ours.chain([error.root_cause()]), ": ");
        let hint = "name your stack with `--stack`, or a server with CORACLE_SERVER, or start `coracle serve`";
        return note(format!("error: {causes}\n\nhint: {hint}"));
    }
    let hint = match missing(error).zip(client) {
        Some(((command, name), client)) => format!("\n\nhint: {}", suggest(client, command, &name).await),
        None => String::new(),
    };
    note(format!("error: {error:#}{hint}"));
}

/// Returns a hint for a name that was not found. `command` is the one whose `list` shows such names.
pub(crate) async fn suggest(client: &Client, command: &str, name: &str) -> String {
    let url = name.parse::<RepoUrl>().ok().filter(|_| command == "repo");
    let name = url.map_or_else(|| name.to_owned(), |url| url.key().to_string());
    match nearest(&name, &names(client, command).await.unwrap_or_default()) {
        Some(other) => format!("did you mean `{other}`?"),
        None => format!("`coracle {command} list` shows the existing names"),
    }
}

/// Adds a hint to `error` if `project` does not exist and a project with a similar name does.
pub(crate) async fn with_similar_project(client: &Client, project: &str, error: Error) -> Error {
    let known = names(client, "proj").await.unwrap_or_default();
    let exists = known.iter().any(|name| name == project);
    match nearest(project, &known) {
        Some(other) if !exists => anyhow!("{error:#}\n\nhint: did you mean `{other}`?"),
        _ => error,
    }
}

pub(crate) async fn names(client: &Client, command: &str) -> Result<Vec<String>> {
    let defined = async |collection, field| -> Result<_> {
        Ok(client
            .definitions(collection)
            .await?
            .iter()
            .map(|one| one.text(field).to_owned())
            .collect())
    };
    match command {
        "app" => Ok(client
            .applications::<Application>(true, &[], &[])
            .await?
            .iter()
            .map(|app| app.name.to_string())
            .collect()),
        "appset" => defined(SETS, "/name").await,
        "proj" => defined(PROJECTS, "/metadata/name").await,
        "repo" => Ok(crate::repo::all(client)
            .await?
            .into_iter()
            .map(|one| one.repo)
            .collect()),
        _ => {
            let clusters: Vec<ClusterStatus> = client.rows("/clusters", "server").await?;
            Ok(clusters
                .into_iter()
                .flat_map(|one| [one.name, one.server.to_string()])
                .collect())
        }
    }
}

/// Returns the closest known name that is a few typos away, is the same in another namespace, or starts with `name`.
fn nearest<'a>(name: &str, known: &'a [String]) -> Option<&'a str> {
    let short = |name: &str| name.rsplit('/').next().unwrap_or_default().to_owned();
    let max_typos = (name.chars().count() / 3).clamp(1, 3);
    let scored = known
        .iter()
        .filter(|other| *other != name)
        .map(|other| (strsim::osa_distance(name, other), other));
    let near = scored.filter(|(distance, other)| {
        *distance <= max_typos || short(other) == short(name) || (name.len() >= 3 && other.starts_with(name))
    });
    near.min().map(|(_, other)| other.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_its_context_and_leaves_out_its_hint() {
        let mut refused = Refused::missing("app", "shop");
        refused.hint = Some("list them");
        let message = format!("the stack: {}", refused.message());
        let error = Error::new(refused).context("the stack");
        assert_eq!(message_and_hint(&error), (message, Some("list them")));
    }

    #[test]
    fn only_a_name_that_is_near_is_suggested() {
        let known = ["shop", "shop-eu", "team/billing", "checkout"].map(String::from);
        let found = ["shpo", "shop-ue", "billing", "check", "cart", ""].map(|name| nearest(name, &known));
        assert_eq!(
            found,
            [
                Some("shop"),
                Some("shop-eu"),
                Some("team/billing"),
                Some("checkout"),
                None,
                None
            ]
        );
    }
}
