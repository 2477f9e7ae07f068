//! Chart repositories over HTTP.

use std::sync::Arc;

use coracle_protocol::{Content, Fault, Reference, RepoUrl, Revision};
use reqwest::Response;

use super::index_file::Index;
use crate::{
    Resolved, blocking,
    fetcher::Fetcher,
    files::Archive,
    limits::{FETCH_TIME, MAX_INDEX_BYTES},
    net::{Cacheable, HostAuth, HttpCache, body, sha256, url_beneath},
};

#[derive(Clone, Default)]
pub(crate) struct Known {
    digest: String,
    index: Arc<Index>,
}

/// Reads only one index at a time from each repository, which limits memory.
pub(crate) type Indexes = HttpCache<Known>;

impl Cacheable for Known {
    async fn read(response: Response, earlier: Self) -> Result<Self, Fault> {
        let bytes = body(response, MAX_INDEX_BYTES).await?;
        blocking::run(FETCH_TIME, move |_| {
            let digest = sha256(&bytes);
            // A host that sends no `ETag` sends the same index again.
            if digest == earlier.digest {
                return Ok(earlier);
            }
            let index = Arc::new(Index::parse(&bytes)?);
            Ok(Self { digest, index })
        })
        .await
    }

    fn weight(&self) -> usize {
        self.index.bytes()
    }
}

impl Fetcher {
    async fn index(&self, url: &RepoUrl, auth: &HostAuth) -> Result<Arc<Index>, Fault> {
        let place = url_beneath(url, "index.yaml")?;
        let known = self.get_current(&self.shared.indexes, "`index.yaml`", &place, auth);
        Ok(known.await?.index)
    }

    pub(crate) async fn resolve_in_index(&self, url: &RepoUrl, references: &[Reference]) -> Resolved {
        let index = self.index(url, &self.auth(url).await?).await?;
        let resolve = |Reference { target, content, .. }: &Reference| {
            let chart = if let Content::Chart(chart) = content {
                chart.as_str()
            } else {
                ""
            };
            Revision::try_from(index.find(chart, target)?.version.clone()).map_err(Fault::permanent)
        };
        Ok(references.iter().map(resolve).collect())
    }

    pub(crate) async fn chart(
        &self,
        url: &RepoUrl,
        name: &str,
        version: &Revision,
        pass_credentials: bool,
    ) -> Result<Archive, Fault> {
        let auth = self.auth(url).await?;
        let index = self.index(url, &auth).await?;
        let place = index.find(name, version.as_str())?.url.as_deref();
        let place = place.ok_or_else(|| Fault::permanent("the index does not say where the chart is"))?;
        if place.starts_with("oci://") {
            return self.pull_named(place, version).await;
        }
        let place = Self::next_url(&url_beneath(url, "")?, place)?;
        // As in Helm, the repository's credential covers its whole host, unless the chart's URL has its own credential.
        let there = self.onward(&auth, &place).await?;
        let lent = pass_credentials || auth.is_on_host_of(&place);
        let auth = HostAuth {
            authorization: there.authorization.or(auth.authorization.filter(|_| lent)),
            ..there
        };
        Ok(Archive {
            bytes: self.download("chart", &place, &auth).await?,
            is_chart: true,
        })
    }
}
