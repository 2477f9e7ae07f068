//! The rig that tests, the demo and benchmarks share: real programs on loopback, behind a blocking API.
//!
//! Nothing started here outlives the process that started it. See [`Process`].
#![expect(
    clippy::disallowed_methods,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::print_stderr,
    clippy::unwrap_used,
    reason = "the rig lives in real time, and a fault in it fails the test that met it"
)]

mod argo_cd;
mod browser;
mod canary;
mod cloud;
mod distance;
mod eks;
mod fake_api;
mod forward_proxy;
mod front_door;
mod function;
mod gateway;
mod git;
mod gitea;
mod github;
mod http;
mod iam;
mod isolation;
mod kube;
mod loopback;
mod ministack;
mod moto;
mod nat;
mod paths;
mod port;
mod process;
mod provider;
mod proxy;
mod receiver;
mod registry;
mod sam;
mod scratch;
mod serve;
mod site;
mod table;
mod template;
mod tls;
mod wait;
mod webhook;
mod workload;

pub use argo_cd::ArgoCd;
pub use browser::Browser;
pub use canary::{find_canary, run, run_render};
pub use cloud::{Cloud, Invocations, ManagedCluster, ProcessStat, Usage};
pub use distance::{Distance, Remote};
pub use eks::{Eks, IamRole};
pub use fake_api::FakeApi;
pub use forward_proxy::ForwardProxy;
pub use front_door::FrontDoor;
pub use function::Function;
pub use gateway::{api_event, body_text, http_event};
pub use git::{Answer, GitHost, Push, Repo, Sshd, Traffic, unique_repo};
pub use gitea::{Gitea, GiteaOrganization};
pub use github::GitHubApp;
pub use http::http_client;
pub use iam::{Need, Policy, fits};
pub use kube::{AuditEntry, Kube, Kubelet, POD_ANNOTATION, POD_MESSAGE_ANNOTATION, Relay, User, Watch};
pub use ministack::{DeployedStack, MiniStack, Release};
pub use moto::{ACCOUNT, Moto, REGION, Stack};
pub use nat::Nat;
pub use paths::{binary, project_root, system_program, tool};
pub use port::Port;
pub use process::{Output, Process, command};
pub use provider::{ApiCall, FakeProvider, ProviderComment, ProviderStatus, RequestAction};
pub use proxy::{Call, Proxy, Treatment};
pub use receiver::{Received, Receiver};
pub use registry::Registry;
pub use sam::{
    BaseImage, DOCKER_LABEL, Invocation, SAMPLE_SECRET, SamLocal, Trigger, docker, sam_build_dir, shell_word,
};
pub use scratch::{scratch_dir, unique};
pub use serve::Serve;
pub use site::{Site, Visit};
pub use table::Table;
pub use template::Template;
pub use tls::{Authority, TlsFront};
pub use wait::{Outcome, TIMEOUT, poll_functions, poll_server, wait_for, wait_within};
pub use webhook::Webhook;
pub use workload::{Measured, Workload, unit};

/// Returns a JSON value that must be a string.
#[track_caller]
fn string(value: &serde_json::Value) -> String {
    value.as_str().unwrap().to_owned()
}
