//! What each command can do with a stack in each of CloudFormation's states.

use coracle_protocol::inspect::Check;

use super::{Target, Values, preflight::Preflight, value_of};

/// Starts the name of each change set that the CLI creates.
pub const CHANGE_SET_PREFIX: &str = "coracle-cli-";
/// Every release's template has these. A stack that failed has parameters too, but no outputs.
const OWN_PARAMETERS: [&str; 3] = ["ControlNamespace", "ExistingTable", "ExistingSealingSecretArn"];
const OTHER_NAME: &str = "check `--stack`, CORACLE_STACK, AWS_REGION and AWS_PROFILE";

#[derive(Clone, Debug, Default)]
pub struct Stack {
    pub id: String,
    pub status: String,
    pub parameters: Values,
    pub outputs: Values,
    pub tags: Values,
    pub has_termination_protection: bool,
    /// The names of its change sets. They are read only for a stack in review.
    pub change_sets: Vec<String>,
}

impl Stack {
    /// Whether it is the empty stack that CloudFormation makes for a first change set.
    pub fn is_in_review(&self) -> bool {
        self.status == "REVIEW_IN_PROGRESS"
    }

    /// Whether its creation failed and was undone. Such a stack can only be deleted.
    pub fn is_rolled_back(&self) -> bool {
        self.status == "ROLLBACK_COMPLETE"
    }

    pub fn is_busy(&self) -> bool {
        self.status.ends_with("_IN_PROGRESS") && !self.is_in_review()
    }

    pub fn is_coracle(&self) -> bool {
        if self.is_in_review() {
            self.change_sets.iter().all(|name| name.starts_with(CHANGE_SET_PREFIX))
        } else {
            OWN_PARAMETERS.iter().all(|name| self.parameters.contains_key(*name))
        }
    }

    pub fn output(&self, name: &str) -> &str {
        value_of(&self.outputs, name)
    }

    /// Whether it has just been created with these parameters and tags.
    pub fn was_created_with(&self, parameters: &[(String, String)], tags: &[(String, String)]) -> bool {
        let has =
            |own: &Values, wanted: &[(String, String)]| wanted.iter().all(|(key, value)| own.get(key) == Some(value));
        self.status == "CREATE_COMPLETE" && has(&self.parameters, parameters) && has(&self.tags, tags)
    }
}

/// Refuses a stack that no command may touch now.
fn refusal(target: &Target, stack: &Stack) -> Option<Check> {
    let name = target.name();
    if !stack.is_coracle() && stack.is_in_review() {
        Some(Preflight::Stack.failed(
            format!("`{name}` is empty, and has a change set from another tool that awaits review"),
            format!(
                "if nobody needs that change set, run:\n  {}",
                target.cloudformation("delete-stack")
            ),
        ))
    } else if !stack.is_coracle() {
        Some(Preflight::Stack.failed(format!("`{name}` is not a stack of Coracle's"), OTHER_NAME))
    } else if stack.is_busy() {
        Some(Preflight::Stack.failed(
            format!("`{name}` is {}", stack.status),
            "run this command again, and it waits for that to end",
        ))
    } else {
        None
    }
}

/// The next move for a stack whose last operation was neither finished nor undone.
pub fn repair(target: &Target, status: &str) -> Option<String> {
    let command = match status {
        "CREATE_FAILED" | "ROLLBACK_FAILED" | "DELETE_FAILED" => target.command("uninstall"),
        "UPDATE_ROLLBACK_FAILED" => target.cloudformation("continue-update-rollback"),
        "UPDATE_FAILED" => target.cloudformation("rollback-stack"),
        _ if status.ends_with("_FAILED") => target.cloudformation("describe-stack-events"),
        _ => return None,
    };
    Some(format!(
        "mend the cause that the stack's events name, and run:\n  {command}"
    ))
}

fn broken(target: &Target, stack: &Stack) -> Option<Check> {
    let remedy = repair(target, &stack.status)?;
    Some(Preflight::Stack.failed(format!("`{}` is {}", target.name(), stack.status), remedy))
}

fn missing(target: &Target) -> Check {
    Preflight::Stack.failed(
        format!("there is no stack `{}` in {}", target.name(), target.region),
        OTHER_NAME,
    )
}

fn is_stack_name(name: &str) -> bool {
    name.len() <= 128
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

pub fn for_install(target: &Target, stack: Option<&Stack>) -> Check {
    let name = target.name();
    let Some(stack) = stack else {
        return if is_stack_name(&target.stack) {
            Preflight::Stack.passed(format!("`{name}` will be created"))
        } else {
            Preflight::Stack.failed(
                format!("`{}` cannot be a new stack's name", target.stack),
                "give `--stack` a letter, followed by up to 127 letters, digits and hyphens",
            )
        };
    };
    if let Some(failed) = refusal(target, stack).or_else(|| broken(target, stack)) {
        failed
    } else if stack.is_in_review() {
        Preflight::Stack.passed(format!(
            "`{name}` is the empty stack of an interrupted run, and is reused"
        ))
    } else if stack.is_rolled_back() {
        Preflight::Stack.passed(format!(
            "`{name}` is left from an install that failed, and is deleted first"
        ))
    } else {
        Preflight::Stack.failed(
            format!("`{name}` is already installed"),
            format!(
                "check it with `{}`, or change it with `{}`",
                target.command("doctor"),
                target.command("upgrade")
            ),
        )
    }
}

pub fn for_upgrade(target: &Target, stack: Option<&Stack>) -> Check {
    let name = target.name();
    let Some(stack) = stack else {
        return missing(target);
    };
    if let Some(failed) = refusal(target, stack).or_else(|| broken(target, stack)) {
        failed
    } else if stack.is_in_review() || stack.is_rolled_back() {
        Preflight::Stack.failed(
            format!("`{name}` is {}, so it was never installed", stack.status),
            format!("run `{}`", target.command("install")),
        )
    } else {
        Preflight::Stack.passed(format!("`{name}` is {}", stack.status))
    }
}

pub fn for_uninstall(target: &Target, stack: Option<&Stack>) -> Check {
    let name = target.name();
    let Some(stack) = stack else {
        return missing(target);
    };
    if let Some(failed) = refusal(target, stack) {
        failed
    } else if stack.has_termination_protection {
        let command = target.cloudformation("update-termination-protection --no-enable-termination-protection");
        Preflight::Stack.failed(
            format!("`{name}` has termination protection"),
            format!("turn that off:\n  {command}"),
        )
    } else {
        Preflight::Stack.passed(format!("`{name}` is {}", stack.status))
    }
}

#[cfg(test)]
mod tests {
    use coracle_protocol::inspect::CheckStatus::{Failed, Passed};

    use super::*;
    use crate::stack::fixtures::{assert_check, pairs, stack, target};

    fn verdicts(stack: Option<&Stack>) -> [Check; 3] {
        let target = target();
        [
            for_install(&target, stack),
            for_upgrade(&target, stack),
            for_uninstall(&target, stack),
        ]
    }

    #[test]
    fn each_state_admits_only_the_commands_that_can_work() {
        for (status, expected) in [
            ("REVIEW_IN_PROGRESS", [Passed, Failed, Passed]),
            ("ROLLBACK_COMPLETE", [Passed, Failed, Passed]),
            ("ROLLBACK_FAILED", [Failed, Failed, Passed]),
            ("DELETE_FAILED", [Failed, Failed, Passed]),
            ("CREATE_COMPLETE", [Failed, Passed, Passed]),
            ("UPDATE_ROLLBACK_COMPLETE", [Failed, Passed, Passed]),
            ("UPDATE_ROLLBACK_FAILED", [Failed, Failed, Passed]),
            ("UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", [Failed; 3]),
        ] {
            let found = verdicts(Some(&stack(status))).map(|check| check.status);
            assert_eq!(found, expected, "{status}");
        }
        assert_eq!(verdicts(None).map(|check| check.status), [Passed, Failed, Failed]);
    }

    #[test]
    fn no_command_touches_somebody_elses_stack() {
        let mut failed = stack("ROLLBACK_COMPLETE");
        failed.parameters.remove("ControlNamespace");
        for check in verdicts(Some(&failed)) {
            assert_check(&check, Failed, "not a stack of Coracle's");
        }
        let mut in_review = stack("REVIEW_IN_PROGRESS");
        in_review.change_sets = vec![format!("{CHANGE_SET_PREFIX}1"), "database".into()];
        for check in verdicts(Some(&in_review)) {
            assert_check(&check, Failed, "another tool");
        }
    }

    #[test]
    fn a_failed_rollback_and_termination_protection_each_have_their_command() {
        assert_check(
            &for_upgrade(&target(), Some(&stack("UPDATE_ROLLBACK_FAILED"))),
            Failed,
            "aws cloudformation continue-update-rollback --stack-name coracle --region eu-west-1",
        );
        let mut protected = stack("CREATE_COMPLETE");
        protected.has_termination_protection = true;
        assert_check(
            &for_uninstall(&target(), Some(&protected)),
            Failed,
            "--no-enable-termination-protection",
        );
    }

    #[test]
    fn a_new_stack_needs_a_name_that_cloudformation_accepts() {
        for name in ["", "1st", "my_stack", "arn:aws:cloudformation:eu-west-1:1:stack/gone/1"] {
            let target = Target {
                stack: name.into(),
                ..target()
            };
            assert_check(&for_install(&target, None), Failed, "cannot be a new stack's name");
        }
    }

    #[test]
    fn a_finished_creation_counts_only_if_it_is_the_one_that_was_asked_for() {
        let created = stack("CREATE_COMPLETE");
        assert!(created.was_created_with(&pairs(&[("ControlNamespace", "argocd")]), &[]));
        assert!(!created.was_created_with(&pairs(&[("ControlNamespace", "other")]), &[]));
        assert!(!created.was_created_with(&[], &pairs(&[("team", "shop")])));
        assert!(!stack("ROLLBACK_COMPLETE").was_created_with(&[], &[]));
    }
}
