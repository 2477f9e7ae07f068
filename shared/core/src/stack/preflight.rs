//! The checks that run before a stack is changed. They are reported as `doctor`'s are.

use std::fmt::Display;

use coracle_protocol::inspect::{Check, CheckStatus, Topic};

use super::{CallError, parameters::Parameters};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preflight {
    Region,
    Credentials,
    Stack,
    Parameters,
    Tags,
    Data,
    Bucket,
    Cluster,
    AuthenticationMode,
    Network,
    AccessEntry,
    Concurrency,
}

impl Preflight {
    /// The checks that a user may overrule. They judge the surroundings, which the user may know better.
    pub const IGNORABLE: [Self; 5] = [
        Self::Cluster,
        Self::AuthenticationMode,
        Self::Network,
        Self::AccessEntry,
        Self::Concurrency,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Region => "region",
            Self::Credentials => "credentials",
            Self::Stack => "stack",
            Self::Parameters => "parameters",
            Self::Tags => "tags",
            Self::Data => "data",
            Self::Bucket => "bucket",
            Self::Cluster => "cluster",
            Self::AuthenticationMode => "authentication-mode",
            Self::Network => "network",
            Self::AccessEntry => "access-entry",
            Self::Concurrency => "concurrency",
        }
    }

    /// The parameters that an ignorable check depends on.
    fn inputs(self) -> &'static [&'static str] {
        match self {
            Self::Network => &["ClusterName", "SubnetIds", "SecurityGroupIds", "ProxyUrl"],
            Self::Concurrency => &["UrgentWorkers", "ScheduledWorkers"],
            _ => &["ClusterName"],
        }
    }

    fn topic(self) -> Topic {
        Topic::Other(self.name().to_owned())
    }

    pub fn passed(self, message: impl Display) -> Check {
        self.topic().is(CheckStatus::Passed, message)
    }

    pub fn warning(self, message: impl Display, remedy: impl Into<String>) -> Check {
        self.topic().is(CheckStatus::Warning, message).remedy(remedy)
    }

    pub fn failed(self, message: impl Display, remedy: impl Into<String>) -> Check {
        self.topic().is(CheckStatus::Failed, message).remedy(remedy)
    }

    pub fn skipped(self, cause: impl Display) -> Check {
        self.topic().is(CheckStatus::Skipped, cause)
    }

    pub fn unread(self, error: &CallError) -> Check {
        self.skipped(format!("not checked, because {error}"))
    }
}

/// Turns into warnings the failures that must not stop the command: those that the user `ignored`, and those that an
/// upgrade does not cause. A cluster that is gone must not keep a fix from being deployed.
pub fn tolerate(checks: &mut [Check], ignored: &[String], parameters: &Parameters) {
    for preflight in Preflight::IGNORABLE {
        let is_ignored = ignored.iter().any(|name| name == preflight.name());
        let is_changed = preflight.inputs().iter().any(|name| parameters.is_changed(name));
        if is_ignored || (parameters.is_upgrade() && !is_changed) {
            for check in &mut *checks {
                if check.check == preflight.topic() && check.status == CheckStatus::Failed {
                    check.status = CheckStatus::Warning;
                }
            }
        }
    }
}

/// Whether `doctor` has a failure that a stack can have just after it changed, and then get over by itself.
pub fn may_pass_later(doctor: &[Check]) -> bool {
    let is_lasting = |topic: &Topic| {
        matches!(
            topic,
            Topic::Credentials | Topic::DeadLetters | Topic::Repository | Topic::Renderer
        )
    };
    doctor
        .iter()
        .any(|one| one.status == CheckStatus::Failed && !is_lasting(&one.check))
}

/// Judges the error, if any, of a request for the artifact bucket that named this account as its expected owner.
pub fn bucket(name: &str, error: Option<&CallError>) -> Check {
    let other = "name a bucket of your own in this region, with `--parameter ArtifactBucket=NAME`";
    let Some(error) = error else {
        return Preflight::Bucket.passed(format!("{name} belongs to this account"));
    };
    match error.status {
        Some(404) => Preflight::Bucket.passed(format!("{name} will be created")),
        Some(403) => Preflight::Bucket.failed(
            format!("{name} belongs to another account, or you lack the permission `s3:ListBucket` on it"),
            format!("get that permission, or {other}"),
        ),
        Some(301) => Preflight::Bucket.failed(format!("{name} is in another region"), other),
        _ => Preflight::Bucket.unread(error),
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::inspect::CheckStatus::{Failed, Passed, Skipped, Warning};

    use super::*;
    use crate::stack::fixtures::{assert_check, denied, merged};

    fn tolerated(ignored: &[&str], parameters: &Parameters) -> [CheckStatus; 3] {
        let mut checks = [Preflight::Cluster, Preflight::Network, Preflight::Data].map(|one| one.failed("", ""));
        let ignored: Vec<_> = ignored.iter().map(|&name| name.to_owned()).collect();
        tolerate(&mut checks, &ignored, parameters);
        checks.map(|check| check.status)
    }

    #[test]
    fn an_upgrade_is_stopped_only_by_what_it_changes() {
        let previous = [("ClusterName", "prod")];
        assert_eq!(tolerated(&[], &merged(&previous, &[])), [Warning, Warning, Failed]);
        let moved = merged(&previous, &[("SubnetIds", "subnet-1")]);
        assert_eq!(tolerated(&[], &moved), [Warning, Failed, Failed]);
        assert_eq!(tolerated(&[], &merged(&[], &[])), [Failed; 3]);
    }

    #[test]
    fn the_check_of_the_data_cannot_be_ignored() {
        assert_eq!(
            tolerated(&["network", "data"], &merged(&[], &[])),
            [Failed, Warning, Failed]
        );
    }

    #[test]
    fn doctor_is_repeated_only_for_what_time_mends() {
        let repository = Topic::Repository.is(Failed, "");
        assert!(!may_pass_later(&[repository.clone(), Topic::Sweep.is(Passed, "")]));
        assert!(may_pass_later(&[repository, Topic::Sweep.is(Failed, "")]));
    }

    #[test]
    fn a_bucket_is_used_only_if_it_is_ours_or_free() {
        let answered = |status| {
            let error = CallError {
                status,
                code: String::new(),
                ..denied("s3:ListBucket")
            };
            bucket("b", Some(&error))
        };
        assert_check(&answered(Some(404)), Passed, "will be created");
        assert_check(&answered(Some(403)), Failed, "another account");
        assert_check(&answered(Some(301)), Failed, "another region");
        assert_check(&answered(None), Skipped, "not checked");
    }
}
