use coracle_protocol::Fault;

use super::{AppChange, Change, Cut, Effect, Entry, Preview, Problem, Work};
use crate::{
    fixtures::{commit, key, random_text},
    k8s::kind::Kind,
    spec::parameters::Masker,
};

const HOSTILE: [&str; 12] = [
    "```",
    "````````",
    "\n",
    "\r",
    "/merge",
    "@all",
    "</details>",
    "é",
    "~~~",
    "\u{2028}",
    " ",
    "![](http://EVIL)",
];

fn preview(random: &mut fastrand::Rng, apps: usize, length: usize) -> Preview {
    let mut text = |length: usize| random_text(random, &HOSTILE, length + 1) + "EVIL";
    let entry = |number| {
        let mut change = |effect| {
            let sides = [Some(&text(length).into()), Some(&text(length).into())];
            let yaml = |value: &serde_json::Value| Ok(value.as_str().unwrap().to_owned());
            Change::new(
                &key(&text(5), &text(5)),
                effect,
                &text(5),
                sides,
                &Masker::default(),
                yaml,
            )
        };
        let changes = [Effect::Change, Effect::Delete, Effect::Held].map(&mut change).into();
        let drift = vec![change(Effect::Change)];
        let errors = vec![Problem {
            key: None,
            fault: Fault::permanent(text(20)),
        }];
        let plain = Entry::new(Kind::App, &format!("app{number}").parse().unwrap(), AppChange::Stays);
        Entry {
            changes,
            drift,
            errors,
            warnings: vec![text(9)],
            notes: vec![text(9)],
            withheld: Some(text(9)),
            ..plain
        }
    };
    Preview {
        head: commit('1'),
        problem: None,
        entries: (0..apps).map(entry).collect(),
    }
}

/// The lines that Markdown would not put in a code block.
fn outside_code(markdown: &str) -> Vec<&str> {
    let mut fence = 0;
    let mut outside = Vec::new();
    for line in markdown.split(['\n', '\r']) {
        let ticks = line.trim_start().chars().take_while(|c| *c == '`').count();
        match fence {
            0 if ticks >= 3 => fence = ticks,
            0 => outside.push(line),
            _ if ticks >= fence => fence = 0,
            _ => {}
        }
    }
    assert_eq!(fence, 0, "a block is left open");
    outside
}

#[test]
fn slow_no_text_leaves_its_block_and_no_comment_passes_its_limit() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let apps = random.usize(1..40);
        let length = random.usize(1..200);
        let bytes = random.usize(2000..30_000);
        let preview = preview(&mut random, apps, length);
        let whole = preview.markdown(Some("m"), None);
        let text = preview.markdown(Some("m"), Some(Cut { bytes, command: "all" }));
        assert!(text.len() <= bytes, "seed {seed}: {} of {bytes} bytes", text.len());
        assert!(
            text == whole || text.ends_with("  all\n```\n"),
            "seed {seed}: truncated with no notice"
        );
        assert!(
            !text.split(['\n', '\r', '\u{2028}']).any(|line| line.starts_with('/')),
            "seed {seed}"
        );
        let outside = outside_code(&text).join("\n");
        assert!(
            !["EVIL", "@all", "/merge"].iter().any(|word| outside.contains(word)),
            "seed {seed}: {outside}"
        );
        assert_eq!(
            outside.matches("<details>").count(),
            outside.matches("</details>").count(),
            "seed {seed}"
        );
    }
}

#[test]
fn an_object_whose_crd_another_app_creates_is_not_an_error() {
    let entry = |name: &str| Entry::new(Kind::App, &name.parse().unwrap(), AppChange::Comes);
    let unserved = |kind| Problem {
        key: Some(key(kind, "a")),
        fault: Fault::transient("not served"),
    };
    let mut user = entry("user");
    user.errors = vec![unserved("Widget"), unserved("Wigdet")];
    let mut operator = entry("operator");
    operator.kinds = vec![(String::new(), "Widget".into())];
    let mut work = Work::default();
    work.record(user, Vec::new());
    work.record(operator, Vec::new());
    assert_eq!(work.finish(&commit('1')).entries[1].errors, [unserved("Wigdet")]);
}

#[test]
fn a_childs_secret_parameter_is_in_no_diff() {
    let mut child = crate::fixtures::application();
    child["spec"]["source"]["helm"] =
        serde_json::json!({"parameters": [{"name": "auth.password", "value": "hunter2"}]});
    let key = key("Application", "shop");
    let masker = Masker::default();
    let change = Change::new(&key, Effect::Delete, "", [Some(&child), None], &masker, |value| {
        Ok(value.to_string())
    });
    assert!(change.diff.contains("auth.password") && !change.diff.contains("hunter2"));
}
