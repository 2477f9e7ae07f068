//! Checks that Coracle can be admitted to the default cluster.

use coracle_protocol::inspect::Check;

use super::{Target, network::Endpoint, preflight::Preflight, target::shell_word};
use crate::util::text::some_of;

/// Coracle needs aggregated discovery.
const MIN_VERSION: (u32, u32) = (1, 30);
/// CloudFormation names a role by its stack, its logical id and a random suffix.
const ROLE_INFIX: &str = "-ReconcileRole-";

/// What `eks:DescribeCluster` says.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub name: String,
    pub status: String,
    pub version: String,
    /// Whether it runs elsewhere, and is only registered through the EKS Connector.
    pub is_external: bool,
    pub authentication_mode: Option<String>,
    pub endpoint: Endpoint,
}

impl Cluster {
    pub fn has_access_entries(&self) -> bool {
        self.authentication_mode.as_deref() != Some("CONFIG_MAP")
    }

    fn is_too_old(&self) -> bool {
        let parsed = self
            .version
            .split_once('.')
            .and_then(|(major, minor)| Some((major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?)));
        parsed.is_some_and(|version| version < MIN_VERSION)
    }
}

/// `others` are the clusters that the region does have, as far as they could be listed.
pub fn missing(target: &Target, name: &str, others: &[String]) -> Check {
    let known = if others.is_empty() {
        String::new()
    } else {
        format!("; the region has {}", some_of(others, ", "))
    };
    Preflight::Cluster.failed(
        format!("there is no EKS cluster `{name}` in this account in {}", target.region),
        format!("check its name, AWS_REGION and AWS_PROFILE{known}"),
    )
}

pub fn usable(target: &Target, cluster: &Cluster) -> Check {
    let Cluster {
        name, status, version, ..
    } = cluster;
    let message = format!("`{name}` is {status}, with Kubernetes {version}");
    if cluster.is_external {
        return Preflight::Cluster.failed(
            format!("`{name}` is registered through the EKS Connector, and does not run on EKS"),
            "install without `--cluster`, and then add it with `coracle cluster add`",
        );
    }
    match status.as_str() {
        "ACTIVE" | "UPDATING" if cluster.is_too_old() => Preflight::Cluster.failed(
            message,
            format!("upgrade it to Kubernetes {}.{} or later", MIN_VERSION.0, MIN_VERSION.1),
        ),
        "ACTIVE" | "UPDATING" => Preflight::Cluster.passed(message),
        "CREATING" | "PENDING" => {
            let wait = target.aws(&format!("eks wait cluster-active --name {}", shell_word(name)));
            Preflight::Cluster.failed(message, format!("wait for it:\n  {wait}"))
        }
        _ => Preflight::Cluster.failed(message, "choose a cluster that is ACTIVE"),
    }
}

pub fn authentication_mode(target: &Target, cluster: &Cluster) -> Check {
    let Some(mode) = &cluster.authentication_mode else {
        return Preflight::AuthenticationMode.skipped("not checked, because EKS did not report it");
    };
    if cluster.has_access_entries() {
        return Preflight::AuthenticationMode.passed(format!("it is {mode}"));
    }
    let update = target.aws(&format!(
        "eks update-cluster-config --name {} --access-config authenticationMode=API_AND_CONFIG_MAP",
        shell_word(&cluster.name)
    ));
    Preflight::AuthenticationMode.failed(
        format!("it is {mode}, and Coracle signs in through an access entry"),
        format!("allow access entries too; `aws-auth` keeps working, and the change cannot be undone:\n  {update}"),
    )
}

/// How the stack stands to the cluster.
#[derive(Clone, Copy, Debug)]
pub enum Admission<'a> {
    /// The stack will create its role and the role's entry.
    NewRole,
    /// The stack has this role, and will create its entry.
    NewEntry(&'a str),
    /// The stack has this role, and has created its entry.
    Admitted(&'a str),
}

/// Judges the `principals` that have an access entry on the cluster.
pub fn access_entries(target: &Target, cluster: &str, admission: Admission<'_>, principals: &[String]) -> Vec<Check> {
    let command = |verb: &str, role: &str| {
        let (cluster, role) = (shell_word(cluster), shell_word(role));
        target.aws(&format!("eks {verb} --cluster-name {cluster} --principal-arn {role}"))
    };
    let has_entry = |role: &str| principals.iter().any(|principal| principal == role);
    let (own_role, own) = match admission {
        Admission::NewEntry(role) if has_entry(role) => {
            let check = Preflight::AccessEntry.failed(
                format!("`{cluster}` already has an entry for {role}, so CloudFormation cannot create one"),
                format!(
                    "delete it; Coracle cannot reach the cluster until the upgrade has made the new one:\n  {}",
                    command("delete-access-entry", role)
                ),
            );
            (role, check)
        }
        Admission::Admitted(role) if has_entry(role) => {
            (role, Preflight::AccessEntry.passed("the stack's entry exists"))
        }
        Admission::Admitted(role) => {
            let partition = role.split(':').nth(1).unwrap_or("aws");
            let associate = format!(
                "associate-access-policy --access-scope type=cluster \
                 --policy-arn arn:{partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy"
            );
            let check = Preflight::AccessEntry.warning(
                format!("the stack's entry is gone from `{cluster}`, and an upgrade does not bring it back"),
                format!(
                    "create it again:\n  {}\n  {}",
                    command("create-access-entry", role),
                    command(&associate, role)
                ),
            );
            (role, check)
        }
        Admission::NewEntry(role) => (role, Preflight::AccessEntry.passed("it will be created")),
        Admission::NewRole => ("", Preflight::AccessEntry.passed("it will be created")),
    };
    // These cannot collide with the stack's entry, since each role's name has its own random suffix.
    let others = principals
        .iter()
        .filter(|principal| *principal != own_role && principal.contains(ROLE_INFIX));
    let warnings = others.map(|role| {
        Preflight::AccessEntry.warning(
            format!("`{cluster}` has an entry for {role}, the role of another or an earlier stack of Coracle's"),
            format!(
                "if that stack is running, give the two different apps; if it is gone, delete its entry:\n  {}",
                command("delete-access-entry", role)
            ),
        )
    });
    std::iter::once(own).chain(warnings).collect()
}

#[cfg(test)]
mod tests {
    use coracle_protocol::inspect::CheckStatus::{Failed, Passed, Skipped, Warning};

    use super::*;
    use crate::stack::fixtures::{assert_check, target};

    const ROLE: &str = "arn:aws-cn:iam::111122223333:role/coracle-ReconcileRole-A1";

    fn cluster(status: &str, version: &str) -> Cluster {
        Cluster {
            name: "prod".into(),
            status: status.into(),
            version: version.into(),
            ..Cluster::default()
        }
    }

    #[test]
    fn a_cluster_must_be_running_on_eks_and_recent() {
        for (status, version, verdict, words) in [
            ("ACTIVE", "1.30", Passed, "is ACTIVE"),
            ("UPDATING", "1.100", Passed, "is UPDATING"),
            ("ACTIVE", "1.29", Failed, "1.30 or later"),
            ("CREATING", "1.33", Failed, "aws eks wait cluster-active --name prod"),
            ("DELETING", "1.33", Failed, "is DELETING"),
        ] {
            assert_check(&usable(&target(), &cluster(status, version)), verdict, words);
        }
        let external = Cluster {
            is_external: true,
            ..cluster("ACTIVE", "")
        };
        assert_check(&usable(&target(), &external), Failed, "EKS Connector");
    }

    #[test]
    fn only_a_mode_with_access_entries_passes() {
        let checked = |mode: Option<&str>| {
            let cluster = Cluster {
                authentication_mode: mode.map(str::to_owned),
                ..cluster("ACTIVE", "1.33")
            };
            authentication_mode(&target(), &cluster)
        };
        assert_check(&checked(Some("API")), Passed, "API");
        assert_check(&checked(Some("CONFIG_MAP")), Failed, "=API_AND_CONFIG_MAP");
        assert_check(&checked(None), Skipped, "not checked");
    }

    #[test]
    fn an_entry_blocks_only_when_the_stack_must_create_the_same_one() {
        let node = "arn:aws-cn:iam::111122223333:role/node".to_owned();
        let (without, with) = ([node.clone()], [node, ROLE.to_owned()]);
        let checked = |admission, principals: &[String]| access_entries(&target(), "prod", admission, principals);
        let statuses = |checks: Vec<Check>| checks.iter().map(|check| check.status).collect::<Vec<_>>();
        assert_eq!(statuses(checked(Admission::NewRole, &without)), [Passed]);
        assert_eq!(statuses(checked(Admission::NewRole, &with)), [Passed, Warning]);
        assert_eq!(statuses(checked(Admission::NewEntry(ROLE), &without)), [Passed]);
        assert_eq!(statuses(checked(Admission::Admitted(ROLE), &with)), [Passed]);
        assert_check(
            &checked(Admission::NewEntry(ROLE), &with)[0],
            Failed,
            &format!("aws eks delete-access-entry --cluster-name prod --principal-arn {ROLE}"),
        );
        assert_check(
            &checked(Admission::Admitted(ROLE), &without)[0],
            Warning,
            "--policy-arn arn:aws-cn:eks::",
        );
    }
}
