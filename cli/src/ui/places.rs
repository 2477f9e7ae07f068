//! The lists of clusters and repositories, with failing ones first.

use askama::Template;
use coracle_protocol::{ClusterStatus, Reachability, api::RepositoryStatus};

use super::{
    feed::FeedState,
    page::{Head, Page, Pager, Params, shown},
    parts::{Badge, Tone, When},
};

const PAGE_ROWS: usize = 100;

#[derive(Template)]
#[template(path = "clusters.html")]
struct Clusters<'a> {
    head: Head,
    params: &'a Params,
    rows: Vec<(Badge, &'a ClusterStatus, Option<When>)>,
    pager: Pager,
}

pub(super) async fn clusters(feed: FeedState, params: Params) -> Page {
    let all = feed.clusters().await?;
    let badge = |one: &ClusterStatus| match one.status {
        Reachability::Successful => Tone::Good.says("Reachable"),
        Reachability::Failed => Tone::Bad.says("Failing"),
        Reachability::Unknown if one.apps > 0 => Tone::Unknown.says("Unknown"),
        Reachability::Unknown => Tone::Idle.says("Not checked"),
    };
    let found = all
        .iter()
        .filter(|one| params.finds(|| format!("{} {}", one.name, one.server)));
    let mut rows: Vec<_> = found
        .map(|one| (badge(one), one, one.checked_at.map(When::new)))
        .collect();
    rows.sort_by_key(|(badge, ..)| badge.tone);
    let (rows, pager) = params.page(rows, PAGE_ROWS, 0);
    Ok(shown(&Clusters {
        head: Head::new("Clusters", "clusters", 10),
        params: &params,
        rows,
        pager,
    }))
}

#[derive(Template)]
#[template(path = "repositories.html")]
struct Repositories<'a> {
    head: Head,
    params: &'a Params,
    /// Each row includes the times of the last check and the last webhook.
    rows: Vec<(Badge, &'a RepositoryStatus, [Option<When>; 2])>,
    pager: Pager,
}

pub(super) async fn repositories(feed: FeedState, params: Params) -> Page {
    let all = feed.repositories().await?;
    let badge = |one: &RepositoryStatus| match (one.in_use, one.message.is_empty()) {
        (true, true) => Tone::Good.says("Reachable"),
        (true, false) => Tone::Bad.says("Failing"),
        (false, _) => Tone::Idle.says("Not in use"),
    };
    let times = |one: &RepositoryStatus| [one.checked_at, one.last_webhook_at].map(|at| at.map(When::new));
    let found = all.iter().filter(|one| params.finds(|| one.repo.clone()));
    let mut rows: Vec<_> = found.map(|one| (badge(one), one, times(one))).collect();
    rows.sort_by_key(|(badge, ..)| badge.tone);
    let (rows, pager) = params.page(rows, PAGE_ROWS, 0);
    Ok(shown(&Repositories {
        head: Head::new("Repositories", "repositories", 10),
        params: &params,
        rows,
        pager,
    }))
}
