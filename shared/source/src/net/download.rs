//! Downloads single files over HTTP.

use bytes::Bytes;
use coracle_protocol::{Content, Fault, Reference, Revision};
use reqwest::Response;
use sha2::{Digest, Sha256};
use url::{Position, Url};

use super::{Cacheable, HostAuth, body, public_url};
use crate::{fetcher::Fetcher, limits::MAX_DOWNLOAD_BYTES};

/// Keeps the references that an app follows small enough for one table item.
const MAX_TARGET_BYTES: usize = 1024;

impl Cacheable for Bytes {
    async fn read(response: Response, _earlier: Self) -> Result<Self, Fault> {
        body(response, MAX_DOWNLOAD_BYTES).await
    }

    fn weight(&self) -> usize {
        self.len()
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

pub(crate) fn file_reference(text: &str) -> Result<Reference, Fault> {
    let invalid = |why: &str| Fault::permanent(format!("`{}` {why}", public_url(text)));
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| invalid("is not an HTTP(S) URL"))?;
    let target = url[Position::BeforePath..Position::AfterQuery].to_owned();
    if !url.username().is_empty() || url.password().is_some() {
        return Err(invalid(
            "may not hold a credential; register it as a `repo-creds` Secret",
        ));
    } else if target.len() > MAX_TARGET_BYTES {
        return Err(invalid(&format!("is longer than {MAX_TARGET_BYTES} bytes")));
    }
    let host = url
        .origin()
        .ascii_serialization()
        .parse()
        .map_err(|_| invalid("has no valid host"))?;
    Ok(Reference {
        url: host,
        target,
        content: Content::File,
    })
}

impl Fetcher {
    /// `what` names the file in errors.
    pub(crate) async fn download(&self, what: &str, url: &Url, auth: &HostAuth) -> Result<Bytes, Fault> {
        self.get_current(&self.shared.downloads, what, url, auth).await
    }

    pub(crate) async fn file(&self, Reference { url, target, .. }: &Reference) -> Result<(Revision, Bytes), Fault> {
        let text = format!("{url}{target}");
        let fetch = async {
            let url = Url::parse(&text).map_err(Fault::permanent)?;
            let bytes = self.download("file", &url, &self.auth_for(&url).await?).await?;
            Ok::<_, Fault>((sha256(&bytes).try_into().map_err(Fault::permanent)?, bytes))
        };
        self.limited(url, Box::pin(fetch))
            .await
            .map_err(|fault| fault.context(format!("could not fetch `{}`", public_url(&text))))
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::RepoUrl;

    use super::*;
    use crate::testing::jumbles;

    #[test]
    fn no_text_makes_a_urls_parser_panic_or_keeps_a_password() {
        let pieces = [
            "https://",
            "oci://",
            "ssh://",
            "me:CANARY@",
            "git@",
            "g.test",
            "[::1]",
            ":",
            "/",
            "..",
            "?",
            "#",
            ".git",
        ];
        let mut accepted = 0;
        for text in jumbles(&pieces) {
            for url in text
                .parse::<RepoUrl>()
                .into_iter()
                .chain(file_reference(&text).map(|file| file.url))
            {
                assert!(
                    url.covers(&url) && !url.user_and_path().0.contains(':') && url.as_str().parse() == Ok(url.clone()),
                    "{text}"
                );
                accepted += 1;
            }
        }
        assert!(accepted > 100);
    }
}
