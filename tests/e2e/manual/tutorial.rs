//! The laptop tutorial, run as it is written.
//!
//! Two things differ from a reader's run: the repository is on the rig's Git host, and the server has a port of its own.

use std::{env, fs, path::Path, process::Command};

use coracle_rig::{
    Kube, Port, Process, Repo, User, binary, command, project_root, run, scratch_dir, tool, unique_repo,
};

use super::markdown::{CodeBlock, Page};

const PAGE_REPOSITORY: &str = "https://github.com/YOU/hello.git";
const PAGE_SERVER: &str = "http://127.0.0.1:7480";

/// A reader's terminal, in their clone, with both outputs in one stream.
fn shell(script: &str, home: &Path, repo: &Repo, port: &Port) -> Command {
    let programs = [binary("coracle"), tool("kubectl")];
    let mut folders: Vec<_> = programs
        .iter()
        .map(|program| program.parent().unwrap().to_owned())
        .collect();
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap()));

    let mut shell = command("/bin/sh");
    shell
        .arg("-ec")
        .arg(format!("exec 2>&1\n{script}"))
        .current_dir(repo.dir());
    shell
        .env("PATH", env::join_paths(folders).unwrap())
        .env("HOME", home)
        .env("CORACLE_SERVER", port.url());
    shell
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_CONFIG_GLOBAL", project_root().join("tests/src/git/gitconfig"));
    for role in ["AUTHOR", "COMMITTER"] {
        shell
            .env(format!("GIT_{role}_NAME"), "Dev")
            .env(format!("GIT_{role}_EMAIL"), "dev@example.com");
    }
    shell
}

/// Each `sh` block, with the `text` block that shows its output, or with nothing.
fn steps(page: &Page) -> Vec<(&CodeBlock, &str)> {
    let mut steps = Vec::new();
    for (index, block) in page
        .blocks
        .iter()
        .enumerate()
        .filter(|(_, block)| block.language == "sh")
    {
        let shown = page.blocks.get(index + 1).filter(|next| next.language == "text");
        steps.push((block, shown.map_or("", |next| next.text.as_str())));
    }
    steps
}

fn masked(word: &str) -> &str {
    if word.len() >= 7 && word.chars().all(|digit| digit.is_ascii_hexdigit()) {
        "COMMIT"
    } else if word.starts_with("20") && word.ends_with('Z') {
        "TIME"
    } else {
        word
    }
}

/// The lines that are not blank, without what differs between runs: commit ids, times and the widths of columns.
fn comparable(text: &str) -> Vec<String> {
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    lines
        .map(|line| line.split_whitespace().map(masked).collect::<Vec<_>>().join(" "))
        .collect()
}

/// A line `...` in the page stands for any number of lines.
fn lines_match(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line == "..." => (0..=printed.len()).any(|skip| lines_match(rest, &printed[skip..])),
        Some((line, rest)) => printed.first() == Some(line) && lines_match(rest, &printed[1..]),
    }
}

#[test]
fn the_laptop_tutorial_prints_what_it_shows() {
    let home = scratch_dir("home");
    let port = Port::reserve();
    let repo = unique_repo("you/hello");
    fs::create_dir(home.path().join(".kube")).unwrap();
    fs::copy(
        Kube::shared().kubeconfig(User::Tester),
        home.path().join(".kube/config"),
    )
    .unwrap();
    let page = Page::read(Path::new("docs/tutorials/first-app.md"));
    let steps = steps(&page);
    assert!(steps.len() > 10, "only {} steps were found", steps.len());

    let (serve, greeting) = steps[0];
    let start = format!("exec {} --listen {}", serve.text.trim_end(), port.address());
    let server = Process::start(&mut shell(&start, home.path(), &repo, &port));
    let greeting = comparable(&greeting.replace(PAGE_SERVER, &port.url()));
    server.wait_for("the output of `coracle serve`", || {
        lines_match(&greeting, &comparable(&server.log()))
    });

    // Each step has a new shell, so the earlier steps' variables are set again.
    let mut exports = String::new();
    for (block, shown) in &steps[1..] {
        let script = block.text.replace(PAGE_REPOSITORY, repo.url());
        let output = run(&mut shell(&format!("{exports}{script}"), home.path(), &repo, &port), "");
        // `app diff` exits with 1 when it shows a difference.
        let code = i32::from(script.starts_with("coracle app diff"));
        assert!(
            output.code == code && lines_match(&comparable(shown), &comparable(&output.stdout)),
            "{} shows\n{shown}but the command ended with {output}",
            block.location
        );
        if script.starts_with("export ") {
            exports.push_str(&script);
        }
    }
}
