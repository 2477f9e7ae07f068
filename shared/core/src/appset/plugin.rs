//! The plugin generator: the service that it calls, the request that it sends, and the parameters in the response.

use std::time::Duration;

use coracle_protocol::{AppName, RepoUrl, Secret};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{SecretKey, generator::poll_interval, params, params::Params, provider_query::http_url};
use crate::{Json, util::text::decode_base64};

const DEFAULT_SECRET: &str = "argocd-secret";
const PART_OF: &str = "app.kubernetes.io/part-of";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT: Duration = Duration::from_mins(2);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PluginGenerator {
    config_map_ref: ConfigMapRef,
    input: Input,
    requeue_after_seconds: Option<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigMapRef {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Input {
    parameters: Option<Params>,
}

/// A plugin's service, as its ConfigMap describes it. Only that ConfigMap pairs an address with a Secret, so a set
/// cannot choose where a token goes.
#[derive(Clone, Debug)]
pub struct PluginService {
    pub base_url: RepoUrl,
    pub token_ref: SecretKey,
    pub timeout: Duration,
}

/// Whether the text can name a ConfigMap or a Secret. Any other text could change the path of the request for it.
fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
}

impl PluginGenerator {
    /// Returns an error that does not depend on a matrix's parameters, or an empty string if there is none.
    pub(super) fn problem(&self) -> &'static str {
        if self.config_map_ref.name.is_empty() {
            "needs a `configMapRef` with a `name`"
        } else {
            ""
        }
    }

    pub fn poll(&self) -> Option<Duration> {
        poll_interval(self.requeue_after_seconds)
    }

    /// Returns the name of the plugin's ConfigMap in the control namespace.
    pub fn config_map(&self) -> Result<&str, String> {
        let name = self.config_map_ref.name.as_str();
        if is_object_name(name) {
            Ok(name)
        } else {
            Err(format!("`{name}` is not the name of a ConfigMap"))
        }
    }

    fn input(&self) -> Value {
        let parameters = self.input.parameters.clone().unwrap_or_default();
        json!({"parameters": parameters})
    }

    pub fn request(&self, set: &AppName) -> Value {
        json!({"applicationSetName": set.short(), "input": self.input()})
    }

    /// Returns the parameters in a response. An error never quotes the response, which could repeat the token.
    ///
    /// Argo CD reads a response without `output.parameters` as an empty list. Here it is an error, so that a broken
    /// service deletes no app. A null list is empty, because that is how Go encodes one.
    pub fn params(&self, response: &[u8], go: bool) -> Result<Vec<Params>, String> {
        let mut response: Value = serde_json::from_slice(response).unwrap_or_default();
        let elements = match response.cut("/output", "parameters") {
            Some(Value::Array(elements)) => elements,
            Some(Value::Null) => Vec::new(),
            _ => return Err("the response is not JSON with a list in `output.parameters`".into()),
        };
        // Check the number first, because each element gets a copy of the input.
        if elements.len() > super::MAX_APPS {
            return Err(format!("the response has more than {} elements", super::MAX_APPS));
        }
        let own = params::shaped(json!({"generator": {"input": self.input()}}), go)?;
        let mut all = Vec::new();
        for element in elements {
            let mut one = params::shaped(element, go)?;
            one.extend(own.clone());
            all.push(one);
        }
        Ok(all)
    }
}

impl PluginService {
    /// Reads the ConfigMap. An error never quotes its values, in case someone wrote a token there.
    pub fn read(config_map: &Value) -> Result<Self, String> {
        let base_url = http_url(config_map.text("/data/baseUrl"))
            .ok_or("`baseUrl` in its ConfigMap must look like `https://HOST`")?;
        let (secret_name, key) = config_map
            .text("/data/token")
            .trim()
            .strip_prefix('$')
            .map(|reference| reference.split_once(':').unwrap_or((DEFAULT_SECRET, reference)))
            .filter(|(name, key)| is_object_name(name) && !key.is_empty())
            .ok_or("`token` in its ConfigMap must be `$SECRET:KEY`, or `$KEY` for a key of `argocd-secret`")?;
        let timeout = match config_map.at("/data/requestTimeout").as_str().map(str::parse::<u64>) {
            None | Some(Ok(0)) => DEFAULT_TIMEOUT,
            Some(Ok(seconds)) => Duration::from_secs(seconds).min(LONGEST_TIMEOUT),
            Some(Err(_)) => return Err("`requestTimeout` in its ConfigMap must be a number of seconds".into()),
        };
        Ok(Self {
            base_url,
            token_ref: SecretKey {
                secret_name: secret_name.to_owned(),
                key: key.to_owned(),
            },
            timeout,
        })
    }

    pub fn endpoint(&self) -> String {
        format!(
            "{}/api/v1/getparams.execute",
            self.base_url.as_str().trim_end_matches('/')
        )
    }

    /// Reads the token from the Secret that `token_ref` names. The label keeps the namespace's other Secrets, such as
    /// those of clusters, from being sent.
    pub fn token(&self, secret: &Value) -> Result<Secret, String> {
        let SecretKey { secret_name, key } = &self.token_ref;
        if secret.label(PART_OF) != Some("argocd") {
            return Err(format!(
                "the Secret `{secret_name}` needs the label `{PART_OF}: argocd`"
            ));
        }
        let encoded = secret.at("/data").get(key).and_then(Value::as_str);
        encoded
            .and_then(decode_base64)
            .map(|text| Secret::new(text.trim()))
            .ok_or_else(|| format!("the Secret `{secret_name}` has no key `{key}`"))
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine as _, prelude::BASE64_STANDARD};

    use super::*;

    fn generator() -> PluginGenerator {
        serde_json::from_value(json!({"configMapRef": {"name": "a"}, "input": {"parameters": {"tier": "gold"}}}))
            .unwrap()
    }

    fn service(token: &str) -> Result<PluginService, String> {
        PluginService::read(&json!({"data": {"baseUrl": "https://plugin.test/", "token": token}}))
    }

    #[test]
    fn nested_output_is_flattened_unless_the_set_uses_go_templates() {
        let response = br#"{"output": {"parameters": [{"a": {"b": [1, true]}}]}}"#;
        let params = |go| json!(generator().params(response, go).unwrap());
        assert_eq!(
            params(false),
            json!([{"a.b.0": "1", "a.b.1": "true", "generator.input.parameters.tier": "gold"}])
        );
        assert_eq!(
            params(true),
            json!([{"a": {"b": [1, true]}, "generator": {"input": {"parameters": {"tier": "gold"}}}}])
        );
    }

    #[test]
    fn a_response_without_a_list_is_an_error_and_not_an_empty_list() {
        for response in [
            "",
            "<html>",
            "{}",
            r#"{"output": {}}"#,
            r#"{"output": {"parameters": [1]}}"#,
        ] {
            assert!(generator().params(response.as_bytes(), true).is_err(), "{response}");
        }
        let null = br#"{"output": {"parameters": null}}"#;
        assert!(generator().params(null, true).unwrap().is_empty());
    }

    #[test]
    fn the_token_is_a_reference_to_a_secret_and_is_never_quoted() {
        assert_eq!(service("$a.b").unwrap().token_ref.secret_name, "argocd-secret");
        assert_eq!(service("$own:a.b").unwrap().token_ref.secret_name, "own");
        for token in ["hunter2", "$../hunter2:a", "$hunter2:"] {
            assert!(!service(token).unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn only_a_secret_with_argo_cds_label_is_read() {
        let service = service("$own:token").unwrap();
        assert_eq!(service.endpoint(), "https://plugin.test/api/v1/getparams.execute");
        let mut secret = json!({"data": {"token": BASE64_STANDARD.encode("hunter2\n")}});
        assert!(service.token(&secret).unwrap_err().contains("needs the label"));
        secret.put(&["metadata", "labels", PART_OF], "argocd".into());
        assert_eq!(service.token(&secret).unwrap().expose(), "hunter2");
    }

    #[test]
    fn the_request_timeout_has_a_default_and_a_limit() {
        let seconds = |text: &str| {
            let data = json!({"baseUrl": "https://plugin.test", "token": "$a", "requestTimeout": text});
            let service = PluginService::read(&json!({"data": data})).ok()?;
            Some(service.timeout.as_secs())
        };
        assert_eq!(
            ["0", "5", "9999", "5s"].map(seconds),
            [Some(30), Some(5), Some(120), None]
        );
    }
}
