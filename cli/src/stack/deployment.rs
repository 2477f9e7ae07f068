//! What `install` and `upgrade` share: from the checks, through the change set, to its execution.

use anyhow::{Context, Result, ensure};
use coracle_core::stack::{
    Values,
    changes::{Change, Effect},
    data,
    events::undeleted,
    parameters::{ARCHITECTURE, ARTIFACT_BUCKET, Parameters},
    preflight::{Preflight, tolerate},
    removal::PLUGIN_BUCKET,
    state::Stack,
    tags::Tags,
};
use coracle_protocol::inspect::Check;

use super::{
    account::Account,
    artifacts::Artifacts,
    buckets::Bucket,
    change_set::ChangeSet,
    flags::DeployFlags,
    preflight::{self, print_text},
    progress::Progress,
};
use crate::output::{joined, note, titled};

pub(super) struct Deployment<'a> {
    pub(super) account: &'a Account,
    pub(super) artifacts: &'a Artifacts,
    flags: &'a DeployFlags,
    /// The stack that is being upgraded.
    previous: Option<&'a Stack>,
    pub(super) parameters: Parameters,
    pub(super) tags: Tags,
}

impl<'a> Deployment<'a> {
    pub(super) fn new(
        account: &'a Account,
        artifacts: &'a Artifacts,
        flags: &'a DeployFlags,
        previous: Option<&'a Stack>,
        removed_tags: &[String],
    ) -> Self {
        let none = Stack::default();
        let stack = previous.unwrap_or(&none);
        let supplied = Values::from([
            (ARTIFACT_BUCKET.to_owned(), account.default_bucket()),
            (ARCHITECTURE.to_owned(), artifacts.manifest.architecture.clone()),
        ]);
        Self {
            account,
            artifacts,
            flags,
            previous,
            parameters: Parameters::merge(&artifacts.template, &stack.parameters, &flags.parameters, &supplied),
            tags: Tags::merge(&stack.tags, &flags.tags, removed_tags),
        }
    }

    /// Runs and reports every check. `given` holds the failures of the user's own parameters.
    pub(super) async fn preflight(&self, state: Check, given: Vec<Check>, may_switch_data: bool) -> Result<()> {
        let Self {
            artifacts, parameters, ..
        } = self;
        let mut of_parameters = given;
        of_parameters.extend(parameters.check_others(&artifacts.template));
        of_parameters.extend(parameters.check_architecture(&artifacts.manifest.architecture));
        if of_parameters.is_empty() {
            let (version, architecture) = (&artifacts.manifest.version, &artifacts.manifest.architecture);
            of_parameters.push(Preflight::Parameters.passed(format!("they suit Coracle {version} for {architecture}")));
        }
        let mut checks = self.account.checks();
        checks.push(state);
        checks.extend(of_parameters);
        checks.extend(self.tags.check());
        checks.extend(data::check(parameters, may_switch_data));
        checks.extend(Box::pin(preflight::surroundings(self.account, self.previous, parameters)).await);
        tolerate(&mut checks, &self.flags.ignored_checks, parameters);
        preflight::report(&checks)
    }

    /// Deploys to `stack`, which must be made if `is_missing`. Returns the stack's id, unless nothing was executed.
    pub(super) async fn run(&self, stack: &str, is_missing: bool) -> Result<Option<String>> {
        note("Creating the change set");
        let change_set = Box::pin(ChangeSet::create(self, stack)).await?;
        let progress = match Box::pin(self.prepare(&change_set)).await {
            Ok(Some(progress)) => progress,
            stopped => {
                let discarded = Box::pin(change_set.discard(is_missing)).await;
                let discarded = discarded.context("could not remove the change set");
                if let (Err(_), Err(error)) = (&stopped, &discarded) {
                    note(format!("warning: {error:#}"));
                }
                stopped?;
                return discarded.map(|()| None);
            }
        };
        change_set.execute().await?;
        let outcome = Box::pin(progress.follow()).await?;
        let wanted = if self.previous.is_some() {
            "UPDATE_COMPLETE"
        } else {
            "CREATE_COMPLETE"
        };
        outcome.require(self.account, wanted)?;
        for event in undeleted(&outcome.events) {
            note(format!(
                "warning: {} has left the stack, but you must delete it yourself: {}",
                event.physical_id, event.reason
            ));
        }
        Ok(Some(change_set.stack_id.clone()))
    }

    /// Shows and judges the change set, asks, and uploads. Returns `None` if it is not to be executed.
    async fn prepare<'b>(&'b self, change_set: &'b ChangeSet<'_>) -> Result<Option<Progress<'b>>> {
        let version = &self.artifacts.manifest.version;
        let Some(changes) = change_set.changes().await? else {
            ensure!(
                !self.parameters.has_given_change() && !self.tags.is_changed(),
                "the new values would change no resource, and CloudFormation does not store such values"
            );
            print_text(&format!(
                "\nNothing changes: the stack already runs this build of Coracle {version}, with these values.\n"
            ))?;
            return Ok(None);
        };
        print_text(&self.summary(&changes))?;
        let dangers = data::dangers(&changes, &self.parameters);
        ensure!(
            dangers.is_empty(),
            "nothing was changed, because the change set {}\n\nhint: Coracle's record of what it deployed would be \
             lost; leave out the parameter that causes this, or read this release's upgrade steps in the changelog",
            joined(&dangers, ", and ")
        );
        if self.flags.approval.dry_run {
            note("This is a dry run, so nothing was changed.");
            return Ok(None);
        }
        let question = format!("Deploy Coracle {version} as {}?", self.account.subject());
        self.flags.approval.ask(&question)?;
        let bucket = Bucket::new(self.account, self.parameters.value(ARTIFACT_BUCKET));
        Box::pin(bucket.upload(self.artifacts)).await?;
        for change in &changes {
            if change.logical_id == PLUGIN_BUCKET && matches!(change.effect, Effect::Remove | Effect::Delete) {
                Box::pin(Bucket::new(self.account, &change.physical_id).empty()).await?;
            }
        }
        Ok(Some(Progress::from_now(self.account, &change_set.stack_id).await?))
    }

    fn summary(&self, changes: &[Change]) -> String {
        let rows = changes.iter().map(|change| {
            [
                change.effect.label().to_owned(),
                change.logical_id.clone(),
                change.resource_type.clone(),
            ]
        });
        let mut tables = vec![if changes.is_empty() {
            "No resource changes.\n".to_owned()
        } else {
            titled(["CHANGE", "RESOURCE", "TYPE"], rows)
        }];
        for (title, rows) in [
            ("PARAMETER", self.parameters.differences()),
            ("TAG", self.tags.differences()),
        ] {
            if !rows.is_empty() {
                tables.push(titled([title, "BEFORE", "AFTER"], rows));
            }
        }
        format!("\n{}\n", tables.join("\n"))
    }
}
