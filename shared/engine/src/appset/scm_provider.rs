//! Runs an SCM provider generator: lists an organization's or a group's repositories, and filters their branches.

use coracle_core::{
    appset::{AppSet, MAX_APPS, PathCheck, ProviderQuery, RepositoryFilters, ScmProvider, params::Params},
    spec::project::Repositories,
};
use coracle_protocol::{Fault, HostedRepository, Permission, ProviderAccess, Revision};
use coracle_report::ProviderError;
use futures_util::future::try_join_all;

use super::credentials::sign_in;
use crate::step::Step;

/// How many repositories are read at once. Providers limit a token's concurrent requests.
const CONCURRENT_REPOSITORIES: usize = 8;

struct Scan<'a> {
    step: &'a Step<'a>,
    generator: &'a ScmProvider,
    filters: RepositoryFilters,
    access: ProviderAccess,
}

/// Returns the parameters of every branch that passes the filters. If any request fails, it returns none of them.
pub(super) async fn run(
    step: &Step<'_>,
    set: &AppSet,
    generator: &ScmProvider,
    query: &ProviderQuery<'_>,
    permitted: &Repositories,
) -> Result<Vec<Params>, ProviderError> {
    let filters = generator.filters().map_err(Fault::permanent)?;
    let is_tenant = set.name.namespace().is_some();
    if is_tenant {
        // The listing reveals every repository's name, so the project must permit the whole organization.
        permitted.admit(&format!("{}/*", query.url))?;
    }
    let access = Box::pin(sign_in(step, set, query, permitted, Permission::ReadContents)).await?;
    let scope = generator.scope();
    let mut repositories = step.engine.providers.repositories(&access, &scope).await?;
    repositories.retain(|repository| filters.may_pass(repository));
    if is_tenant {
        for repository in &repositories {
            permitted.admit(generator.url(repository).map_err(Fault::permanent)?)?;
        }
    }
    let scan = Scan {
        step,
        generator,
        filters,
        access,
    };
    let mut all = Vec::new();
    for batch in repositories.chunks(CONCURRENT_REPOSITORIES) {
        let reads: Vec<_> = batch.iter().map(|repository| scan.params(repository)).collect();
        let found = try_join_all(reads).await?;
        all.extend(found.into_iter().flatten());
        if all.len() > MAX_APPS {
            return Err(Fault::permanent(format!("more than {MAX_APPS} branches pass the filters")).into());
        }
    }
    Ok(all)
}

impl Scan<'_> {
    async fn params(&self, repository: &HostedRepository) -> Result<Vec<Params>, ProviderError> {
        let access = ProviderAccess {
            path: repository.path(),
            ..self.access.clone()
        };
        let only = if self.generator.all_branches() {
            None
        } else {
            Some(repository.default_branch.as_deref().ok_or_else(|| {
                Fault::permanent(format!(
                    "`{}` shows no default branch; check that the token may read its code",
                    access.path
                ))
            })?)
        };
        let branches = self.step.engine.providers.branches(&access, only).await?;
        let mut all = Vec::new();
        for branch in branches {
            for checks in self.filters.path_checks(repository, &branch.name) {
                if self.passes(&access, &branch.head, &checks).await? {
                    all.push(self.generator.params(repository, &branch).map_err(Fault::permanent)?);
                    break;
                }
            }
        }
        Ok(all)
    }

    async fn passes(
        &self,
        access: &ProviderAccess,
        commit: &Revision,
        checks: &[PathCheck],
    ) -> Result<bool, ProviderError> {
        for check in checks {
            if self.step.engine.providers.has_path(access, commit, &check.path).await? != check.exists {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
