//! The examples that end each command's help.

use clap::Command;

/// Each example appears in the help of the command that it starts with.
const EXAMPLES: &[&str] = &[
    "apply -f apps.yaml",
    "apply -f apps/ -R --dry-run",
    "app list",
    "app list -l env=prod -o json",
    "app get shop",
    "app get shop --refresh -o yaml",
    "app create shop --repo https://github.com/team/shop.git --path deploy --dest-name in-cluster --dest-namespace shop",
    "app create cache --repo https://charts.example.com --helm-chart redis --revision 1.2.3 --dest-name prod -p replicas=2",
    "app create -f shop.yaml --upsert",
    "app set shop --sync-policy automated --auto-prune --self-heal",
    "app set shop --revision v2 --kustomize-image nginx:1.28",
    "app unset shop -p replicas",
    "app diff shop",
    "app diff shop --local deploy/",
    "app sync shop",
    "app sync shop --prune --dry-run",
    "app sync shop --resource apps:Deployment:web",
    "app wait shop --timeout 600",
    "app wait shop --revision 3f2a9c1",
    "app wait -l env=prod --health",
    "app history shop",
    "app resources shop",
    "app resources shop --tree",
    "app manifests shop --revision main",
    "app rollback shop 3",
    "app terminate-op shop",
    "app pause shop",
    "app pause --all",
    "app resume --all",
    "app delete shop",
    "app delete shop --cascade=false",
    "app confirm-deletion shop",
    "appset list",
    "appset get regions",
    "appset generate regions.yaml",
    "appset confirm-deletion regions",
    "appset rm regions --cascade=false",
    "proj list",
    "proj get default -o yaml",
    "proj rm team",
    "cluster add prod https://0123.gr7.eu-west-1.eks.amazonaws.com --aws-cluster-name prod",
    "cluster list",
    "cluster get prod",
    "cluster confirm prod",
    "cluster rm prod",
    "repo add https://github.com/team/shop.git --password-stdin --webhook",
    "repo add git@github.com:team/shop.git --ssh-private-key-path deploy-key",
    "repo list",
    "repo get https://github.com/team/shop.git",
    "repo rm https://github.com/team/shop.git",
    "repo preview https://github.com/team/shop.git 42",
    "export > backup.yaml",
    "import --context prod",
    "import --context prod --apply",
    "render deploy/",
    "render chart/ --values production.yaml -o json",
    "health deployment.yaml",
    "ui --stack coracle",
    "ui --port 7481 --no-browser",
    "install --cluster prod",
    "install --cluster prod --parameter AlarmEmail=ops@example.com --tag team=platform --dry-run",
    "upgrade",
    "upgrade --parameter DriftInterval=5m --yes",
    "upgrade --parameter ExistingTable=coracle-restored --switch-data",
    "uninstall --dry-run",
    "uninstall --stack coracle-test",
    "serve --data-dir .coracle --kubeconfig ~/.kube/config",
    "completions bash > ~/.local/share/bash-completion/completions/coracle",
    "completions fish > ~/.config/fish/completions/coracle.fish",
];

/// Adds the examples to the help of `command` and its subcommands. `path` is its name, such as `"app sync "`.
pub(crate) fn attach(command: Command, path: &str) -> Command {
    if command.has_subcommands() {
        return command.mut_subcommands(|child| {
            let path = format!("{path}{} ", child.get_name());
            attach(child, &path)
        });
    }
    let own = EXAMPLES
        .iter()
        .filter(|example| format!("{example} ").starts_with(path));
    let lines: String = own.flat_map(|example| ["\n  coracle ", example]).collect();
    let style = *command.get_styles().get_header();
    if lines.is_empty() {
        command
    } else {
        command.after_help(format!("{style}Examples:{style:#}{lines}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the number of examples.
    fn check(command: &Command, path: &str) -> usize {
        for argument in command.get_arguments() {
            assert!(
                argument.get_help().is_some(),
                "`{path}` has no help for `{}`",
                argument.get_id()
            );
        }
        if command.has_subcommands() {
            return command
                .get_subcommands()
                .map(|child| check(child, &format!("{path} {}", child.get_name())))
                .sum();
        }
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples: Vec<_> = help
            .lines()
            .map(str::trim)
            .filter(|line| line.starts_with(path))
            .collect();
        assert!(!examples.is_empty(), "`{path}` has no example");
        for example in &examples {
            let words = example.split(' ').take_while(|word| ![">", "|"].contains(word));
            crate::command()
                .try_get_matches_from(words)
                .unwrap_or_else(|error| panic!("{example}\n{error}"));
        }
        examples.len()
    }

    #[test]
    fn every_command_has_an_example_that_parses() {
        crate::command().debug_assert();
        assert!(
            check(&crate::command(), "coracle") >= EXAMPLES.len(),
            "an example names no command"
        );
    }
}
