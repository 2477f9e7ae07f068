//! `make local`: the stack in `sam local`, with an app that a sample webhook deploys.
#![expect(
    clippy::print_stdout,
    clippy::indexing_slicing,
    reason = "it talks on stdout, and reads JSON"
)]

use std::{error::Error, fs, path::Path, sync::mpsc, time::Duration};

use coracle_rig::{
    BaseImage, DOCKER_LABEL, Invocation, SamLocal, User, binary, project_root, scratch_dir, shell_word, tool,
};
use serde_json::Value;

/// As in `template.yaml`.
const SWEEP_PERIOD: Duration = Duration::from_mins(1);
const DRIFT_INTERVAL: &str = "3m";

fn main() -> Result<(), Box<dyn Error>> {
    let image = match std::env::args().nth(1).as_deref() {
        None | Some("aws") => BaseImage::Aws,
        Some("stand-in") => BaseImage::StandIn,
        Some(_) => return Err("IMAGE is `aws` or `stand-in`".into()),
    };
    println!("Starting a cluster, a Git host, moto and `sam local`. SAM takes a while to build its images.");
    let local = SamLocal::start(image, DRIFT_INTERVAL);
    let files = scratch_dir("local");
    deploy_the_shop(&local);
    local.repo.write(
        "shop/banner.yaml",
        read("examples/directory/banner.yaml")?.replace("Winter", "Spring"),
    );
    local.repo.push("Start the spring sale");

    let (report, invocations) = mpsc::channel();
    let _triggers = [
        local.feed_queues(report.clone()),
        local.play_schedule(SWEEP_PERIOD, report),
    ];
    invite(&local, files.path())?;
    for Invocation { messages, failure } in invocations {
        let what = if messages.is_empty() {
            "sweep".into()
        } else {
            format!("reconcile {}", messages.join(" "))
        };
        println!(
            "{what}{}",
            failure.map(|failure| format!(": {failure}")).unwrap_or_default()
        );
    }
    Ok(())
}

fn read(path: &str) -> std::io::Result<String> {
    fs::read_to_string(project_root().join(path))
}

fn deploy_the_shop(local: &SamLocal) {
    local.add_example("directory", "shop");
    local.repo.push("Add the shop");
    local.apply(&local.application("shop", "shop"));
    let _poller = local.feed_queues(mpsc::channel().0);
    local.cli(&["app", "wait", "shop"], "").success();
    local.wait_for_first_check();
}

/// Returns a `curl` command that sends the sample push webhook.
fn curl(local: &SamLocal, files: &Path) -> Result<String, Box<dyn Error>> {
    let event: Value = serde_json::from_str(&read("events/webhook-github-push.json")?)?;
    let body = files.join("push.json");
    fs::write(&body, event["body"].as_str().ok_or("the sample has no body")?)?;
    let headers = ["content-type", "x-github-event", "x-hub-signature-256"]
        .map(|name| format!("-H '{name}: {}'", event["headers"][name].as_str().unwrap_or_default()));
    let url = format!("{}/webhooks/github", local.gateway_url());
    Ok(format!(
        "curl -i {url} {} --data-binary @{}",
        headers.join(" "),
        shell_word(body)
    ))
}

fn invite(local: &SamLocal, files: &Path) -> Result<(), Box<dyn Error>> {
    let folders =
        [local.sam(), binary("coracle"), tool("kubectl")].map(|program| shell_word(program.with_file_name("")));
    println!(
        "
The app `shop` is deployed, and a commit that changes its banner is waiting. In another terminal, in this folder:

  export PATH={path}:\"$PATH\"
  export CORACLE_SERVER={server} CORACLE_TOKEN={token} KUBECONFIG={kubeconfig}

Send the sample webhook, unless the drift check, which runs every {DRIFT_INTERVAL}, finds the commit first:

  {curl}
  kubectl -n shop get configmap banner -o yaml
  coracle app get shop

Invoke a function with a sample. The `sam` on that PATH knows this run's build, image, network and resources:

  sam local invoke WebhookFunction -e events/webhook-gitlab-push.json

To push commits of your own, `git clone {repo}`. Apps know it as {repo_url}.
For the functions' logs, `docker logs` a container of `docker ps --filter label={DOCKER_LABEL}={name}`.
Ctrl-C here stops and removes everything.
",
        path = folders.join(":"),
        server = local.api_url(),
        token = local.token(),
        kubeconfig = shell_word(local.kube.kubeconfig(User::Tester)),
        curl = curl(local, files)?,
        repo = local.repo.url(),
        repo_url = local.repo_url(),
        name = local.name(),
    );
    Ok(())
}
