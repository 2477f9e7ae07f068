//! The reference keeps up with the code.

use std::{env, fs, path::Path};

use coracle_rig::{binary, command, project_root, run};
use serde_json::Value;

use super::markdown::Page;

const INTRODUCTION: &str = "\
# Commands

<!-- Generated from the CLI's help by `make reference`. Do not edit. -->

This page shows the `--help` of every command. Each command also takes `--server` and `--stack`, which are listed only under `coracle`. See [CLI behaviour](cli.md) for exit codes, prompts and output formats.
";

/// Adds a section for a command, and then those of its subcommands. `words` follow `coracle`.
fn describe(words: &[&str], sections: &mut Vec<String>) {
    let help = run(command(binary("coracle")).args(words).arg("--help"), "").success();
    let mut paragraphs: Vec<_> = help.trim_end().split("\n\n").collect();
    paragraphs.retain(|paragraph| words.is_empty() || !paragraph.starts_with("Connection:"));
    let level = "#".repeat(words.len().max(1) + 1);
    let title = format!("coracle {}", words.join(" "));
    sections.push(format!(
        "{level} `{}`\n\n```text\n{}\n```\n",
        title.trim_end(),
        paragraphs.join("\n\n")
    ));

    let Some((_, listed)) = help.split_once("\nCommands:\n") else {
        return;
    };
    for name in listed
        .lines()
        .map_while(|line| line.split_whitespace().next())
        .filter(|name| *name != "help")
    {
        let mut subcommand = words.to_vec();
        subcommand.push(name);
        describe(&subcommand, sections);
    }
}

#[test]
fn the_command_reference_is_what_the_help_says() {
    let mut sections = vec![INTRODUCTION.to_owned()];
    describe(&[], &mut sections);
    let path = project_root().join("docs/reference/commands.md");
    let generated = sections.join("\n");
    if env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == generated;
    assert!(
        is_current,
        "docs/reference/commands.md is out of date: run `make reference`"
    );
}

#[track_caller]
fn assert_has_rows(file: &str, names: &[&str]) {
    assert!(names.len() > 5, "only {names:?} were found to look for");
    let page = Page::read(Path::new(file));
    let missing: Vec<_> = names.iter().filter(|name| !page.has_row(name)).collect();
    assert!(missing.is_empty(), "{file} has no row for {missing:?}");
}

/// In an enum's schema, a variant with a description is a `const`, and the others share one `enum`.
fn variants(schema: &Value) -> Vec<&str> {
    let mut names = Vec::new();
    for choice in schema["anyOf"].as_array().unwrap() {
        names.extend(choice["const"].as_str());
        names.extend(
            choice["enum"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str),
        );
    }
    names
}

#[test]
fn every_condition_type_and_failure_reason_is_in_the_reference() {
    let text = fs::read_to_string(project_root().join("docs/openapi.yaml")).unwrap();
    let api: Value = serde_saphyr::from_str(&text).unwrap();
    for name in ["ConditionType", "Reason"] {
        assert_has_rows(
            "docs/reference/status.md",
            &variants(&api["components"]["schemas"][name]),
        );
    }
}

#[test]
fn every_stack_parameter_and_output_is_in_the_reference() {
    let template = fs::read_to_string(project_root().join("template.yaml")).unwrap();
    for heading in ["\nParameters:\n", "\nOutputs:\n"] {
        let (_, rest) = template.split_once(heading).unwrap();
        let section = rest.lines().take_while(|line| !line.starts_with(char::is_alphabetic));
        let keys = section.filter_map(|line| line.strip_prefix("  ")?.strip_suffix(':'));
        let names: Vec<_> = keys.filter(|key| key.chars().all(char::is_alphanumeric)).collect();
        assert_has_rows("docs/reference/stack-parameters.md", &names);
    }
}
