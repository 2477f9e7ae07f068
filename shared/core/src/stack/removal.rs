//! What deleting a stack removes, what it leaves, and how to install again over that.

use serde_json::Value;

use super::{
    Target,
    data::STORES,
    parameters::{ARCHITECTURE, ARTIFACT_BUCKET, scalar},
    state::Stack,
    tags::Tags,
    target::shell_word,
    value_of,
};
use crate::Json;

/// It holds only what a plugin's run left behind, and CloudFormation cannot delete a bucket that holds anything.
pub const PLUGIN_BUCKET: &str = "PluginBucket";
/// The policies that users attach to roles of their own.
const CALLER_POLICIES: [&str; 3] = ["ViewerPolicy", "DeployerPolicy", "AdministratorPolicy"];

#[derive(Clone, Debug)]
pub struct Resource {
    pub logical_id: String,
    pub physical_id: String,
    pub resource_type: String,
    pub status: String,
}

pub struct Removal<'a> {
    stack: &'a Stack,
    template: &'a Value,
    pub deleted: Vec<Resource>,
    retained: Vec<Resource>,
}

impl<'a> Removal<'a> {
    /// `template` is the deployed one, since releases differ in what they retain.
    pub fn plan(stack: &'a Stack, template: &'a Value, resources: Vec<Resource>) -> Self {
        let (retained, deleted) = resources
            .into_iter()
            .filter(|one| !one.physical_id.is_empty() && one.status != "DELETE_COMPLETE")
            .partition(|one| {
                let policy = template.text(&format!("/Resources/{}/DeletionPolicy", one.logical_id));
                matches!(policy, "Retain" | "RetainExceptOnCreate")
            });
        Self {
            stack,
            template,
            deleted,
            retained,
        }
    }

    /// Returns the noun of a store that would be deleted. No release's template does that, but an edited one could.
    pub fn lost_data(&self) -> Option<&'static str> {
        let is_deleted = |id: &str| self.deleted.iter().any(|one| one.logical_id == id);
        let store = STORES.iter().find(|store| is_deleted(store.logical_id))?;
        Some(store.noun)
    }

    /// Whether it deletes a caller policy, as the first release does. IAM refuses that while the policy is attached.
    pub fn deletes_policies(&self) -> bool {
        self.deleted
            .iter()
            .any(|one| CALLER_POLICIES.contains(&one.logical_id.as_str()))
    }

    pub fn plugin_bucket(&self) -> Option<&str> {
        let bucket = self.deleted.iter().find(|one| one.logical_id == PLUGIN_BUCKET)?;
        Some(&bucket.physical_id)
    }

    /// The name of each store, whether the stack made it or was given it. It is empty if there is none.
    fn stores(&self) -> [&str; 2] {
        STORES.map(|store| {
            let own = self.retained.iter().find(|one| one.logical_id == store.logical_id);
            own.map_or(value_of(&self.stack.parameters, store.parameter), |one| {
                one.physical_id.as_str()
            })
        })
    }

    /// What stays in the account, each with its name.
    pub fn leftovers(&self) -> Vec<[String; 2]> {
        let stores = STORES.map(|store| store.noun).into_iter().zip(self.stores());
        let others = self
            .retained
            .iter()
            .filter(|one| STORES.iter().all(|store| store.logical_id != one.logical_id))
            .map(|one| (one.logical_id.as_str(), one.physical_id.as_str()));
        let bucket = ("artifact bucket", value_of(&self.stack.parameters, ARTIFACT_BUCKET));
        let all = stores.chain(others).chain([bucket]);
        all.filter(|(_, name)| !name.is_empty())
            .map(|(what, name)| [what.to_owned(), name.to_owned()])
            .collect()
    }

    /// Returns the command that installs a stack with the same data, parameters and tags, if data stays.
    pub fn install_again(&self, target: &Target, default_bucket: &str) -> Option<String> {
        let stores = self.stores();
        if stores.contains(&"") {
            return None;
        }
        let mut parameters = self.stack.parameters.clone();
        parameters.retain(|name, value| {
            let default = match name.as_str() {
                // The next install's artifacts decide this.
                ARCHITECTURE => return false,
                ARTIFACT_BUCKET => Some(default_bucket.to_owned()),
                _ => scalar(self.template.at(&format!("/Parameters/{name}/Default"))),
            };
            default.as_deref() != Some(value.as_str())
        });
        for (store, name) in STORES.iter().zip(stores) {
            parameters.insert(store.parameter.to_owned(), name.to_owned());
        }
        let mut lines = vec![format!(
            "AWS_REGION={} coracle install --stack {}",
            shell_word(&target.region),
            shell_word(target.name())
        )];
        let tags = Tags::merge(&self.stack.tags, &[], &[]).merged;
        for (flag, values) in [("--parameter", parameters), ("--tag", tags)] {
            let words = values.iter().map(|(key, value)| shell_word(&format!("{key}={value}")));
            lines.extend(words.map(|word| format!("{flag} {word}")));
        }
        Some(lines.join(" \\\n    "))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::stack::fixtures::{self, stack, target, values};

    fn resource(logical_id: &str) -> Resource {
        Resource {
            logical_id: logical_id.into(),
            physical_id: logical_id.to_lowercase(),
            resource_type: String::new(),
            status: "CREATE_COMPLETE".into(),
        }
    }

    fn template(retained: &[&str]) -> Value {
        let mut template = fixtures::template();
        for &id in retained {
            template.put(&["Resources", id], json!({"DeletionPolicy": "RetainExceptOnCreate"}));
        }
        template
    }

    fn resources() -> Vec<Resource> {
        vec![
            resource("Table"),
            resource("SealingSecret"),
            resource("ViewerPolicy"),
            resource("PluginBucket"),
        ]
    }

    #[test]
    fn the_deployed_template_decides_what_stays() {
        let stack = stack("CREATE_COMPLETE");
        let older = template(&["Table", "SealingSecret"]);
        let removal = Removal::plan(&stack, &older, resources());
        assert_eq!(
            removal.leftovers(),
            [["table", "table"], ["sealing secret", "sealingsecret"]]
        );
        assert!(removal.deletes_policies() && removal.lost_data().is_none());
        assert_eq!(removal.plugin_bucket(), Some("pluginbucket"));

        let newer = template(&["Table", "SealingSecret", "ViewerPolicy"]);
        let removal = Removal::plan(&stack, &newer, resources());
        assert_eq!(removal.leftovers()[2], ["ViewerPolicy", "viewerpolicy"]);
        assert!(!removal.deletes_policies());

        let edited = template(&["SealingSecret"]);
        assert_eq!(Removal::plan(&stack, &edited, resources()).lost_data(), Some("table"));
    }

    #[test]
    fn the_next_install_has_the_data_and_everything_that_was_chosen() {
        let mut stack = stack("UPDATE_COMPLETE");
        stack.tags = values(&[("owner", "the shop")]);
        stack.parameters.extend(values(&[
            ("Architecture", "arm64"),
            ("ArtifactBucket", "usual"),
            ("ClusterName", "prod"),
            ("ExistingTable", "restored"),
            ("UrgentWorkers", "4"),
        ]));
        let template = template(&["SealingSecret"]);
        let removal = Removal::plan(&stack, &template, vec![resource("SealingSecret")]);
        assert_eq!(
            removal
                .install_again(&target(), "usual")
                .unwrap()
                .replace("\\\n    ", ""),
            "AWS_REGION=eu-west-1 coracle install --stack coracle --parameter ClusterName=prod \
             --parameter ExistingSealingSecretArn=sealingsecret --parameter ExistingTable=restored \
             --tag 'owner=the shop'"
        );
        assert_eq!(removal.leftovers()[2], ["artifact bucket", "usual"]);
    }

    #[test]
    fn a_stack_that_was_rolled_back_leaves_no_data() {
        let (stack, template) = (stack("ROLLBACK_COMPLETE"), template(&["Table", "SealingSecret"]));
        let mut gone = resources();
        for one in &mut gone {
            one.status = "DELETE_COMPLETE".into();
        }
        let removal = Removal::plan(&stack, &template, gone);
        assert!(removal.deleted.is_empty() && removal.leftovers().is_empty());
        assert_eq!(removal.install_again(&target(), "usual"), None);
    }
}
