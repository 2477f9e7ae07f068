//! The app that `coracle doctor --smoke-test` deploys, and whether its status shows that a step has passed.

use coracle_protocol::{
    AppName, Application, ClusterKey, Condition, ConditionType, HealthStatus, ObjectKey, OperationPhase, ResultCode,
    SyncStatus,
};
use serde_json::{Value, json};

use super::why::explain;
use crate::{
    k8s::kind::Kind,
    spec::smoke_test::{CHART, REPOSITORY, VERSION},
};

/// An app that deploys the built-in chart to a namespace of its own name.
#[derive(Clone, Debug)]
pub struct ScratchApp {
    pub name: AppName,
    pub project: String,
    pub server: ClusterKey,
}

/// The definitions that the app has during a smoke test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The app is compared with the cluster, and never synced.
    Manual,
    Automated,
    /// Like `Automated`, without [`ScratchApp::prune_object`].
    Pruning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    /// Says what the app's status shows meanwhile.
    Pending(String),
    Failed {
        cause: String,
        remedy: &'static str,
    },
}

impl ScratchApp {
    pub fn manifest(&self, stage: Stage) -> Value {
        let sync_policy = match stage {
            Stage::Manual => json!({}),
            Stage::Automated | Stage::Pruning => json!({"automated": {"prune": true, "selfHeal": true}}),
        };
        let helm = json!({"valuesObject": {"omitPruneConfigMap": stage == Stage::Pruning}});
        json!({
            "apiVersion": Kind::API_VERSION,
            "kind": Kind::App.name(),
            "metadata": {"name": self.name},
            "spec": {
                "project": self.project,
                "source": {"repoURL": REPOSITORY, "chart": CHART, "targetRevision": VERSION, "helm": helm},
                "destination": {"server": self.server, "namespace": self.name},
                "syncPolicy": sync_policy,
            },
        })
    }

    pub fn drift_object(&self) -> ObjectKey {
        ObjectKey::new("", "ConfigMap", self.name.as_str(), "drift")
    }

    pub fn prune_object(&self) -> ObjectKey {
        ObjectKey::new("", "ConfigMap", self.name.as_str(), "prune")
    }

    /// Returns everything that the chart renders.
    pub fn objects(&self) -> Vec<ObjectKey> {
        let namespace = ObjectKey::new("", "Namespace", "", self.name.as_str());
        vec![namespace, self.drift_object(), self.prune_object()]
    }
}

/// Returns the app's objects that are in the cluster, or `None` if the app's status cannot tell.
pub fn existing_objects(app: &Application) -> Option<Vec<ObjectKey>> {
    let existing = app.status.resources.iter().filter(|resource| {
        let health = resource.health.as_ref();
        health.is_none_or(|health| health.status != HealthStatus::Missing)
    });
    (app.status.sync.status != SyncStatus::Unknown).then(|| existing.map(|resource| resource.key.clone()).collect())
}

/// Passes once the app's latest definition has been rendered and compared with the cluster.
pub fn judge_comparison(app: &Application) -> Verdict {
    judge(app, app.status.sync.status != SyncStatus::Unknown)
}

/// Passes once the app is Synced and Healthy, and its last operation has had the result `code` for `object`. The
/// operation with the id `earlier` does not count, because the status shows it until the next one starts.
pub fn judge_sync(app: &Application, earlier: Option<&str>, object: &ObjectKey, code: ResultCode) -> Verdict {
    let status = &app.status;
    let has_synced = status.operation_state.as_ref().is_some_and(|operation| {
        let mut results = operation.sync_result.resources.iter();
        Some(operation.id.as_str()) != earlier
            && operation.phase == OperationPhase::Succeeded
            && results.any(|result| result.key == *object && result.status == code)
    });
    let is_green = status.sync.status == SyncStatus::Synced && status.health.status == HealthStatus::Healthy;
    judge(app, has_synced && is_green)
}

fn judge(app: &Application, has_passed: bool) -> Verdict {
    let failure = app.status.conditions.iter().find_map(|condition| {
        Some(Verdict::Failed {
            remedy: remedy(condition)?,
            cause: condition.message.clone(),
        })
    });
    match failure {
        Some(failure) => failure,
        None if has_passed => Verdict::Passed,
        None => Verdict::Pending(describe(app)),
    }
}

/// Says what the app's status shows, for the message of a step that runs out of time.
pub fn describe(app: &Application) -> String {
    explain(app, &[]).map_or_else(|| "its status has not changed".into(), |why| why.summary)
}

/// Returns `None` for a condition that does not fail a step.
fn remedy(condition: &Condition) -> Option<&'static str> {
    Some(match condition.kind {
        ConditionType::InvalidSpecError => "change the project, or choose another with `--project`",
        ConditionType::ComparisonError if condition.message.contains(REPOSITORY) => {
            "the chart is built into Coracle, so the server must be as new as this CLI; run `coracle upgrade`"
        }
        ConditionType::ComparisonError => {
            "run `coracle doctor`, which checks Helm and the access to each cluster; or choose another `--cluster` or \
             `--project`"
        }
        ConditionType::SyncError => {
            "check that RBAC and the cluster's admission policies let Coracle create and delete a Namespace and \
             ConfigMaps"
        }
        ConditionType::WaitingNotice => "run this again while the project allows syncs, or choose another `--project`",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use coracle_protocol::Settings;

    use super::*;
    use crate::{
        Json as _,
        fixtures::at,
        spec::{App, smoke_test::is_smoke_test},
        util::json::merge,
    };

    fn scratch() -> ScratchApp {
        ScratchApp {
            name: "coracle-smoke-test-1".parse().unwrap(),
            project: "default".into(),
            server: ClusterKey::of_default(),
        }
    }

    /// An app whose operation `2` has synced the drift object, with `changes` to its status.
    fn app(changes: &Value) -> Application {
        let mut result = json!(scratch().drift_object());
        merge(&mut result, &json!({"status": "Synced", "message": ""}));
        let mut status = json!({
            "sync": {"status": "Synced"}, "health": {"status": "Healthy"},
            "conditions": [], "resources": [], "history": [],
            "operationState": {
                "id": "2", "phase": "Succeeded", "message": "", "operation": {"initiatedBy": {}},
                "startedAt": at(0), "deadline": at(60), "retryCount": 0, "syncResult": {"resources": [result]},
            },
        });
        merge(&mut status, changes);
        let app = json!({"apiVersion": "", "kind": "", "name": "a", "metadata": {}, "spec": {}, "status": status});
        serde_json::from_value(app).unwrap()
    }

    #[test]
    fn each_stage_is_a_valid_app_and_only_the_built_in_chart_counts_as_a_smoke_test() {
        for stage in [Stage::Manual, Stage::Automated, Stage::Pruning] {
            let app = App::read(&scratch().manifest(stage), &Settings::default(), &mut Vec::new()).unwrap();
            assert_eq!(app.automated().is_some(), stage != Stage::Manual);
            assert!(is_smoke_test(&app.manifest));
        }
        let changes: [(&[&str], Value); 4] = [
            (&["metadata", "name"], json!("shop")),
            (&["spec", "source", "repoURL"], json!("https://charts.example.test")),
            (&["spec", "source", "plugin"], json!({"name": "any"})),
            (&["spec", "sources"], json!([{}])),
        ];
        for (path, value) in changes {
            let mut other = scratch().manifest(Stage::Manual);
            other.put(path, value);
            assert!(!is_smoke_test(&other), "{path:?}");
        }
    }

    #[test]
    fn a_step_passes_only_on_a_new_operation_that_did_what_it_expects() {
        let object = scratch().drift_object();
        let verdict = |changes: &Value, earlier: &str, code| judge_sync(&app(changes), Some(earlier), &object, code);
        assert_eq!(verdict(&json!({}), "1", ResultCode::Synced), Verdict::Passed);
        for pending in [
            verdict(&json!({}), "2", ResultCode::Synced),
            verdict(&json!({}), "1", ResultCode::Pruned),
            verdict(&json!({"sync": {"status": "OutOfSync"}}), "1", ResultCode::Synced),
            verdict(
                &json!({"operationState": {"phase": "Running"}}),
                "1",
                ResultCode::Synced,
            ),
        ] {
            assert!(matches!(pending, Verdict::Pending(_)), "{pending:?}");
        }
        let refused = json!({"conditions": [{"type": "SyncError", "message": "denied"}]});
        let failed = verdict(&refused, "1", ResultCode::Synced);
        assert!(matches!(failed, Verdict::Failed { cause, .. } if cause == "denied"));
    }

    #[test]
    fn an_app_that_was_not_compared_does_not_show_that_its_objects_are_gone() {
        let unknown = app(&json!({"sync": {"status": "Unknown"}}));
        assert_eq!(existing_objects(&unknown), None);
        assert!(matches!(judge_comparison(&unknown), Verdict::Pending(_)));
    }
}
