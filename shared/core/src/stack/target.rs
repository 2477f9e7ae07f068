//! The stack that a command is about, and the commands that a user can paste for it.

#[derive(Clone, Debug)]
pub struct Target {
    /// The stack's name or ARN, as the user gave it.
    pub stack: String,
    pub region: String,
}

impl Target {
    /// Returns the region of a stack that is given by its ARN.
    pub fn region_in(stack: &str) -> Option<&str> {
        let region = stack.strip_prefix("arn:")?.split(':').nth(2);
        region.filter(|region| !region.is_empty())
    }

    pub fn name(&self) -> &str {
        let in_arn = self.stack.strip_prefix("arn:").and_then(|arn| arn.split('/').nth(1));
        in_arn.unwrap_or(&self.stack)
    }

    /// Returns a `coracle` command for this stack.
    pub fn command(&self, verb: &str) -> String {
        format!("coracle {verb} --stack {}", shell_word(&self.stack))
    }

    /// Returns the commands to run after an install. `has_server` says that `CORACLE_SERVER` is set, which the CLI
    /// refuses together with `CORACLE_STACK`.
    pub fn next_commands(&self, has_default_cluster: bool, has_server: bool) -> Vec<String> {
        let mut commands = Vec::new();
        if has_server {
            commands.push("unset CORACLE_SERVER".to_owned());
        }
        commands.push(format!("export CORACLE_STACK={}", shell_word(&self.stack)));
        if has_default_cluster {
            commands.push("coracle doctor --smoke-test".to_owned());
        } else {
            commands.push("coracle cluster add NAME URL".to_owned());
            commands.push("coracle doctor --smoke-test --cluster NAME".to_owned());
        }
        commands.push("coracle repo add URL --password-stdin --webhook".to_owned());
        commands
    }

    /// Returns an `aws` command for this region. The caller quotes what it puts in `words`.
    pub(super) fn aws(&self, words: &str) -> String {
        format!("aws {words} --region {}", shell_word(&self.region))
    }

    pub(super) fn cloudformation(&self, verb: &str) -> String {
        self.aws(&format!(
            "cloudformation {verb} --stack-name {}",
            shell_word(self.name())
        ))
    }

    /// The name of the bucket for the functions' code, which the account's stacks in a region share.
    pub fn default_bucket(&self, account: &str) -> String {
        format!("coracle-artifacts-{account}-{}", self.region)
    }
}

/// Quotes `text` if a shell would not read it as one literal word.
pub(super) fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.,:/=@+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arn_gives_the_name_and_the_region() {
        let stack = "arn:aws:cloudformation:us-west-2:111122223333:stack/gitops/1";
        assert_eq!(Target::region_in(stack), Some("us-west-2"));
        assert_eq!(Target::region_in("gitops"), None);
        let target = Target {
            stack: stack.into(),
            region: "us-west-2".into(),
        };
        assert_eq!(target.name(), "gitops");
    }

    #[test]
    fn the_next_commands_suit_the_stack_and_the_shell() {
        let commands = |cluster, server| crate::stack::fixtures::target().next_commands(cluster, server);
        assert_eq!(
            commands(true, false)[..2],
            ["export CORACLE_STACK=coracle", "coracle doctor --smoke-test"]
        );
        assert_eq!(commands(true, true)[0], "unset CORACLE_SERVER");
        let without_cluster = commands(false, false);
        assert!(without_cluster[1].starts_with("coracle cluster "));
        assert!(without_cluster[2].ends_with("--smoke-test --cluster NAME"));
    }

    #[test]
    fn a_pasted_value_stays_one_word() {
        assert_eq!(shell_word("SubnetIds=subnet-1,subnet-2"), "SubnetIds=subnet-1,subnet-2");
        assert_eq!(shell_word("owner=it's $HOME"), r"'owner=it'\''s $HOME'");
        assert_eq!(shell_word(""), "''");
    }
}
