//! Signing in with the kubeconfig given to `serve` or `import`. Coracle never looks for another kubeconfig.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use coracle_protocol::{Fault, Proxy, error_chain};
use kube::{
    Config,
    config::{Kubeconfig, KubeconfigError},
};
use serde_json::Value;
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    cache::KEPT_FOR,
    kubeconfig_file,
    sign_in::{Remedies, Session, bearer},
};

const LOAD_LIMIT: Duration = Duration::from_secs(12);
/// A token file is read again as often as kubectl reads it, since its token rotates.
const TOKEN_FILE_KEPT_FOR: Duration = Duration::from_mins(1);
const REMEDIES: Remedies = Remedies {
    unauthorized: "renew the credentials in the kubeconfig, and try them with kubectl",
    forbidden: "grant the kubeconfig's user that permission with a Role or a ClusterRole",
    unreachable: "check that the cluster is running, and that kubectl reaches it with the same kubeconfig",
};

/// Checks that the file and its context give a server and credentials. It does not call the cluster.
pub async fn check_kubeconfig(path: &Path, context: Option<&str>) -> Result<(), Fault> {
    open(&[path.to_owned()], context).await.map(drop)
}

/// Returns a session, and how long it may be used for new connections.
pub(crate) async fn open(paths: &[PathBuf], context: Option<&str>) -> Result<(Session, Duration), Fault> {
    let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
    let files = paths.to_vec();
    let context = context.map(str::to_owned);
    let loading = spawn_blocking(move || -> Result<_, Fault> {
        let (config, proxy) = read(&files, context)?;
        let rotates = config.auth_info.token_file.is_some();
        let kept_for = if rotates { TOKEN_FILE_KEPT_FOR } else { KEPT_FOR };
        Ok((Session::new(config, proxy.as_ref(), REMEDIES)?, kept_for))
    });
    match timeout(LOAD_LIMIT, loading).await {
        Ok(Ok(session)) => session,
        Ok(Err(_)) => Err(Fault::permanent("its credentials cannot be used")),
        Err(_) => Err(Fault::transient("its credential plugin did not finish in time")),
    }
    .map_err(|fault| fault.context(format!("kubeconfig {}", names.join(":"))))
}

fn read(paths: &[PathBuf], context: Option<String>) -> Result<(Config, Option<Proxy>), Fault> {
    let file = kubeconfig_file::load(paths, context)?;
    let proxy = own_proxy(&file).map_err(|fault| fault.context("`proxy-url`"))?;
    let config = Config::try_from(file).map_err(fault)?;
    // kube panics on a token that is not a valid header value.
    let user = serde_json::to_value(&config.auth_info).unwrap_or_default();
    user.get("token").and_then(Value::as_str).map(bearer).transpose()?;
    Ok((config, proxy))
}

/// As in kubectl, `NO_PROXY` does not apply to this proxy.
fn own_proxy(file: &Kubeconfig) -> Result<Option<Proxy>, Fault> {
    let name = kubeconfig_file::current_context(file).map(|context| &context.cluster);
    let cluster = file.clusters.iter().find(|cluster| Some(&cluster.name) == name);
    let url = cluster.and_then(|named| named.cluster.as_ref()?.proxy_url.as_deref());
    let Some(url) = url.filter(|url| !url.is_empty()) else {
        return Ok(None);
    };
    Ok(Some(Proxy {
        url: url.parse()?,
        no_proxy: String::new(),
    }))
}

fn fault(error: KubeconfigError) -> Fault {
    Fault::permanent(match error {
        KubeconfigError::CurrentContextNotSet => "it has no current context; choose one with `--context`".into(),
        KubeconfigError::LoadContext(name) => format!("it has no context `{name}`"),
        other => error_chain(&other),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn check(cluster: &str, user: &str, context: Option<&str>) -> Result<(), String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "clusters: [{{name: c, cluster: {{server: 'http://127.0.0.1:1', {cluster}}}}}]\n\
             contexts: [{{name: test, context: {{cluster: c, user: u}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]\n"
        );
        std::fs::write(&file, text).unwrap();
        let prefix = format!("kubeconfig {}: ", file.path().display());
        let checked = check_kubeconfig(file.path(), context).await;
        checked.map_err(|fault| fault.message.strip_prefix(&prefix).unwrap().to_owned())
    }

    #[tokio::test]
    async fn a_mistake_is_named_and_no_credential_is_quoted() {
        let token = "token: hunter2";
        let test = Some("test");
        assert_eq!(check("", token, test).await, Ok(()));
        let plugin =
            "exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, args: [-c, 'echo hunter2; false']}";
        for (cluster, user, context, cause) in [
            (
                "",
                token,
                None,
                "it has no current context; choose one with `--context`",
            ),
            ("", token, Some("prod"), "it has no context `prod`"),
            (
                "",
                "token: [hunter2]",
                test,
                "it does not parse, at `users[0].user.token`",
            ),
            (
                "",
                "token: 'hunter2",
                test,
                "it does not parse, at line 3: invalid YAML: unclosed quote",
            ),
            (
                "",
                r#"token: "hunter2\n""#,
                test,
                "the bearer token is empty or holds a control character",
            ),
            (
                "",
                plugin,
                test,
                "the kubeconfig's credential plugin failed; run it by hand to see why",
            ),
            (
                "proxy-url: 'ftp://me:hunter2@127.0.0.1:1'",
                token,
                test,
                "`proxy-url`: a proxy's URL looks like `http://[USER:PASSWORD@]HOST:PORT`, or begins with `https://` or \
                 `socks5://`; percent-encode the password",
            ),
        ] {
            assert_eq!(check(cluster, user, context).await, Err(cause.into()));
        }
    }

    #[tokio::test]
    async fn a_missing_file_is_named() {
        let directory = tempfile::tempdir().unwrap();
        let fault = check_kubeconfig(&directory.path().join("absent"), None)
            .await
            .unwrap_err();
        assert!(fault.message.contains("absent: No such file"), "{fault}");
    }
}
