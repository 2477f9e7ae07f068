//! Times each step of a smoke test, and reports the results.

use std::{fmt::Write as _, time::Instant};

use coracle_protocol::{AppName, ObjectKey, inspect::CheckStatus};
use serde::{Serialize, Serializer};

use crate::{
    hints::message_and_hint,
    output::{joined, note, titled},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    Connect,
    Render,
    Deploy,
    Drift,
    Prune,
    Delete,
    Verify,
}

pub(super) struct Failure {
    cause: String,
    /// If it is `None`, the step's usual remedy applies.
    remedy: Option<&'static str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    /// The name of the app, and of its namespace.
    name: AppName,
    steps: Vec<StepResult>,
    left_behind: Vec<String>,
    /// The commands that remove what is left behind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cleanup_commands: Vec<String>,
}

#[derive(Serialize)]
struct StepResult {
    step: Step,
    status: CheckStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<&'static str>,
}

impl Step {
    const ALL: [Self; 7] = [
        Self::Connect,
        Self::Render,
        Self::Deploy,
        Self::Drift,
        Self::Prune,
        Self::Delete,
        Self::Verify,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Render => "render",
            Self::Deploy => "deploy",
            Self::Drift => "drift",
            Self::Prune => "prune",
            Self::Delete => "delete",
            Self::Verify => "verify",
        }
    }

    fn activity(self) -> &'static str {
        match self {
            Self::Connect => "finding the API and the cluster",
            Self::Render => "creating the app, and rendering its chart",
            Self::Deploy => "turning on automated sync",
            Self::Drift => "deleting a ConfigMap, and waiting for self-heal",
            Self::Prune => "removing a ConfigMap from the app",
            Self::Delete => "deleting the app and its objects",
            Self::Verify => "checking that the objects are gone",
        }
    }

    fn usual_remedy(self) -> &'static str {
        match self {
            Self::Connect => "run `coracle doctor`, which checks your credentials and the API",
            Self::Render => {
                "check that the project permits the app, or choose another with `--project`; if no worker answered, \
                 run `coracle doctor`"
            }
            Self::Deploy | Self::Prune => {
                "run `coracle doctor`, and read the `reconcile` function's log; if it is only busy, raise `--timeout`"
            }
            Self::Drift => {
                "check that Coracle may list and delete ConfigMaps, and that the scheduled queue's trigger is enabled"
            }
            Self::Delete => {
                "check that Coracle may delete the Namespace, and that no finalizer or unavailable API service holds it"
            }
            Self::Verify => {
                "run `coracle doctor`; if an object remains, check whether an admission webhook protected it or \
                 changed its annotations"
            }
        }
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl Failure {
    pub(super) fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            remedy: None,
        }
    }

    pub(super) fn remedy(self, remedy: &'static str) -> Self {
        Self {
            remedy: Some(remedy),
            ..self
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let (cause, remedy) = message_and_hint(&error);
        Self { cause, remedy }
    }
}

impl Report {
    pub(super) fn new(name: AppName) -> Self {
        Self {
            name,
            steps: Vec::new(),
            left_behind: Vec::new(),
            cleanup_commands: Vec::new(),
        }
    }

    /// Runs a step, and returns whether it passed.
    pub(super) async fn run(&mut self, step: Step, work: impl Future<Output = Result<String, Failure>>) -> bool {
        note(format!("{}: {}", self.name, step.activity()));
        let started = Instant::now();
        let (status, message, remedy) = match work.await {
            Ok(message) => (CheckStatus::Passed, message, None),
            Err(Failure { cause, remedy }) => (CheckStatus::Failed, cause, remedy.or(Some(step.usual_remedy()))),
        };
        let milliseconds = (started.elapsed().as_secs_f64() * 1000.0).round();
        self.steps.push(StepResult {
            step,
            status,
            seconds: Some(milliseconds / 1000.0),
            message,
            remedy,
        });
        status == CheckStatus::Passed
    }

    pub(super) fn record_leftovers(&mut self, has_app: bool, objects: &[ObjectKey]) {
        let name = &self.name;
        if has_app {
            self.left_behind.push(format!("Application {name}"));
        }
        self.left_behind.extend(objects.iter().map(ToString::to_string));
        self.cleanup_commands = match (has_app, objects.is_empty()) {
            (true, true) => vec![format!("coracle app delete {name} --cascade=false")],
            (true, false) => vec![
                format!("coracle app delete {name} --yes"),
                format!("coracle app confirm-deletion {name}"),
            ],
            (false, false) => vec![format!("kubectl delete namespace {name}")],
            (false, true) => Vec::new(),
        };
    }

    pub(super) fn skip_remaining_steps(&mut self) {
        for step in Step::ALL {
            if self.steps.iter().all(|result| result.step != step) {
                self.steps.push(StepResult {
                    step,
                    status: CheckStatus::Skipped,
                    seconds: None,
                    message: "an earlier step failed".into(),
                    remedy: None,
                });
            }
        }
        self.steps.sort_by_key(|result| result.step);
    }

    pub(super) fn has_passed(&self) -> bool {
        self.steps.iter().all(|result| result.status == CheckStatus::Passed)
    }

    /// The table may be truncated to fit the terminal, so each failure is repeated in full below it.
    pub(super) fn show(&self) -> String {
        let rows = self.steps.iter().map(|result| {
            [
                result.step.name().to_owned(),
                format!("{:?}", result.status),
                result
                    .seconds
                    .map(|seconds| format!("{seconds:.1}s"))
                    .unwrap_or_default(),
                result.message.clone(),
            ]
        });
        let mut text = titled(["STEP", "STATUS", "TIME", "DETAIL"], rows);
        // Writing to a string cannot fail.
        for result in &self.steps {
            if let Some(remedy) = result.remedy {
                let _ = write!(
                    text,
                    "\nerror: {}: {}\nhint: {remedy}\n",
                    result.step.name(),
                    result.message
                );
            }
        }
        let verdict = if self.has_passed() { "passed" } else { "failed" };
        if self.left_behind.is_empty() {
            return format!("{text}\nThe smoke test {verdict}, and left nothing behind\n");
        }
        format!(
            "{text}\nThe smoke test {verdict}, and did not see these go:\n  {}\nTo remove them, run:\n  {}\n",
            joined(&self.left_behind, "\n  "),
            joined(&self.cleanup_commands, "\n  ")
        )
    }
}
