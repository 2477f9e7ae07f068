//! Running a plugin in a Lambda function whose role has no permissions.
//!
//! An invocation carries only 6 MB, so the repository and the output go through S3. The function gets a presigned URL
//! for each, and can reach nothing else in the bucket.

use std::{
    os::unix::process::ExitStatusExt as _,
    process::ExitStatus,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use aws_credential_types::provider::{ProvideCredentials as _, SharedCredentialsProvider};
use aws_sigv4::{
    http_request::{
        PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningInstructions, SigningSettings,
        sign,
    },
    sign::v4::SigningParams,
};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use coracle_protocol::{Clock, Fault, Ids, Timestamp, error_chain};
use reqwest::{Client, Method, RequestBuilder};
use serde::{Deserialize, Serialize};
use url::Url;

use super::runner::Commands;
use crate::{
    blocking::{self, Caller},
    limits::{MAX_OUTPUT_BYTES, RENDER_TIME},
    render::{program::Ended, scratch::Inputs},
};

const URL_LIFETIME: Duration = Duration::from_mins(5);
const TRANSFER_TIME: Duration = Duration::from_secs(30);
/// Enough for one command's stdout in base64, plus the end of each command's stderr.
const MAX_RESULT_BYTES: usize = 2 * MAX_OUTPUT_BYTES;
const STDERR_KEPT_BYTES: usize = 4096;

pub struct PluginFunction {
    pub invoke_url: Url,
    pub bucket_url: Url,
    pub region: String,
    pub credentials: SharedCredentialsProvider,
    pub clock: Arc<dyn Clock>,
    pub ids: Arc<dyn Ids>,
}

#[derive(Serialize, Deserialize)]
pub struct PluginInvocation {
    commands: Commands,
    input_url: String,
    output_url: String,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    wait_status: Option<i32>,
    stdout_base64: String,
    stderr: String,
}

impl PluginFunction {
    pub(super) fn run(&self, commands: &Commands, inputs: &Inputs, caller: &Caller) -> Result<Vec<Ended>, Fault> {
        let archive = inputs
            .to_archive()
            .map_err(|error| Fault::permanent(format!("could not pack the repository: {error}")))?;
        let client = client()?;
        let run = self.ids.next();
        let input = format!("{run}/input");
        let output = format!("{run}/output");
        caller.wait(async {
            let outcomes = self.exchange(&client, commands, archive, &input, &output).await;
            // The output can hold Secrets. The bucket's lifecycle rule removes what a failure leaves.
            for object in [&input, &output] {
                let url = self.presign(&Method::DELETE, object).await?;
                send("remove the plugin's files", client.delete(url)).await.ok();
            }
            outcomes?.into_iter().map(Outcome::into_ended).collect()
        })
    }

    async fn exchange(
        &self,
        client: &Client,
        commands: &Commands,
        archive: Vec<u8>,
        input: &str,
        output: &str,
    ) -> Result<Vec<Outcome>, Fault> {
        send(
            "store the repository",
            client.put(self.presign(&Method::PUT, input).await?).body(archive),
        )
        .await?;
        let invocation = PluginInvocation {
            commands: commands.clone(),
            input_url: self.presign(&Method::GET, input).await?,
            output_url: self.presign(&Method::PUT, output).await?,
        };
        let event = serde_json::to_vec(&invocation).map_err(Fault::permanent)?;
        let url = self.invoke_url.as_str();
        let body = SignableBody::Bytes(&event);
        let signature = self
            .sign("lambda", &Method::POST, url, body, SigningSettings::default())
            .await?;
        let request = signature
            .headers()
            .fold(client.post(url), |request, (name, value)| request.header(name, value));
        let answer = send(
            "invoke the plugin's function",
            request.timeout(2 * RENDER_TIME).body(event),
        )
        .await?;
        // The plugin can forge the function's response, so only check that it is `null`.
        if read(answer).await?.trim_ascii() != b"null" {
            return Err(Fault::transient(
                "the plugin's function failed, ran out of memory or timed out",
            ));
        }
        let stored = send(
            "read the plugin's output",
            client.get(self.presign(&Method::GET, output).await?),
        )
        .await?;
        serde_json::from_slice(&read(stored).await?).map_err(|_| unusable_output())?
    }

    async fn presign(&self, method: &Method, object: &str) -> Result<String, Fault> {
        let mut url = self.bucket_url.clone();
        url.set_path(&format!("{}/{object}", url.path().trim_end_matches('/')));
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(URL_LIFETIME);
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        let signature = self
            .sign("s3", method, url.as_str(), SignableBody::UnsignedPayload, settings)
            .await?;
        url.query_pairs_mut().extend_pairs(signature.params());
        Ok(url.into())
    }

    async fn sign(
        &self,
        service: &str,
        method: &Method,
        url: &str,
        body: SignableBody<'_>,
        settings: SigningSettings,
    ) -> Result<SigningInstructions, Fault> {
        let credentials = self.credentials.provide_credentials().await;
        let identity = credentials
            .map_err(|error| Fault::transient(error_chain(&error)))?
            .into();
        let now = UNIX_EPOCH + self.clock.now().since(Timestamp::default());
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(service)
            .time(now);
        let params = params.settings(settings).build().map_err(Fault::permanent)?.into();
        let request = SignableRequest::new(method.as_str(), url, std::iter::empty(), body).map_err(Fault::permanent)?;
        Ok(sign(request, &params).map_err(Fault::permanent)?.into_parts().0)
    }
}

impl PluginInvocation {
    /// Runs inside the plugin function: fetches the repository, runs the commands, and stores their results.
    pub async fn run(self) -> Result<(), Fault> {
        let client = client()?;
        let archive = send("fetch the repository", client.get(&self.input_url))
            .await?
            .bytes()
            .await;
        let archive = archive.map_err(|error| Fault::transient(error_chain(&error.without_url())))?;
        let commands = self.commands;
        let outcomes = blocking::run(2 * RENDER_TIME, move |caller| {
            let inputs = Inputs::from_archive(&archive).map_err(Fault::transient)?;
            let results = commands.run_here(&inputs, None, caller)?;
            let last = results.len().saturating_sub(1);
            Ok(results
                .iter()
                .enumerate()
                .map(|(index, ended)| Outcome::of(ended, index == last))
                .collect::<Vec<_>>())
        });
        let outcomes = serde_json::to_vec(&outcomes.await).map_err(Fault::permanent)?;
        send("store the plugin's output", client.put(&self.output_url).body(outcomes))
            .await
            .map(drop)
    }
}

impl Outcome {
    /// Only the last command's stdout is ever read.
    fn of(Ended { status, stdout, stderr }: &Ended, is_last: bool) -> Self {
        let start = stderr.ceil_char_boundary(stderr.len().saturating_sub(STDERR_KEPT_BYTES));
        Self {
            wait_status: status.map(ExitStatus::into_raw),
            stdout_base64: if is_last {
                BASE64_STANDARD.encode(stdout)
            } else {
                String::new()
            },
            stderr: stderr.get(start..).unwrap_or_default().to_owned(),
        }
    }

    fn into_ended(self) -> Result<Ended, Fault> {
        let stdout = BASE64_STANDARD
            .decode(self.stdout_base64)
            .map_err(|_| unusable_output())?;
        Ok(Ended {
            status: self.wait_status.map(ExitStatus::from_raw),
            stdout,
            stderr: self.stderr,
        })
    }
}

fn unusable_output() -> Fault {
    Fault::permanent("the output of the plugin's function cannot be read")
}

fn client() -> Result<Client, Fault> {
    coracle_net::with_proxy_variables(Client::builder())
        .timeout(TRANSFER_TIME)
        .build()
        .map_err(|error| Fault::permanent(error_chain(&error)))
}

/// A presigned URL is a credential, so errors leave the URL out.
async fn send(what: &str, request: RequestBuilder) -> Result<reqwest::Response, Fault> {
    let response = coracle_net::send("plugin storage", request)
        .await
        .and_then(reqwest::Response::error_for_status);
    response.map_err(|error| Fault::transient(format!("could not {what}: {}", error_chain(&error.without_url()))))
}

async fn read(mut response: reqwest::Response) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| Fault::transient(error_chain(&error.without_url())))?
    {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > MAX_RESULT_BYTES {
            return Err(unusable_output());
        }
    }
    Ok(bytes)
}
