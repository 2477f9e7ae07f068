//! Reads as much Markdown as the manual uses.

use std::{
    fs,
    path::{Path, PathBuf},
};

use coracle_rig::project_root;

pub(super) struct Page {
    pub(super) path: PathBuf,
    /// The lines outside code blocks.
    pub(super) prose: Vec<String>,
    pub(super) blocks: Vec<CodeBlock>,
}

pub(super) struct CodeBlock {
    /// The file and the line, for the message of a failure.
    pub(super) location: String,
    pub(super) language: String,
    pub(super) text: String,
}

impl Page {
    /// `path` is absolute, or relative to the project's root.
    pub(super) fn read(path: &Path) -> Self {
        let path = project_root().join(path);
        let text = fs::read_to_string(&path).unwrap();
        let mut prose = Vec::new();
        let mut blocks = Vec::new();
        let mut lines = text.lines().enumerate();
        while let Some((index, line)) = lines.next() {
            if !line.trim_start().starts_with("```") {
                prose.push(line.to_owned());
                continue;
            }
            // The closing fence has the same indentation and as many backticks, so one block can show another.
            let language = line.trim_start().trim_start_matches('`');
            let fence = line.strip_suffix(language).unwrap();
            let body: Vec<_> = lines
                .by_ref()
                .map(|(_, inner)| inner)
                .take_while(|inner| *inner != fence)
                .collect();
            blocks.push(CodeBlock {
                location: format!("{}:{}", path.display(), index + 1),
                language: language.to_owned(),
                text: body.join("\n") + "\n",
            });
        }
        Self { path, prose, blocks }
    }

    /// The pages in the project's root, and all those under `docs`.
    pub(super) fn all() -> Vec<Self> {
        let mut paths = entries(&project_root());
        let mut unvisited = vec![project_root().join("docs")];
        while let Some(path) = unvisited.pop() {
            if path.is_dir() {
                unvisited.extend(entries(&path));
            } else {
                paths.push(path);
            }
        }
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
        paths.sort();
        paths.iter().map(|path| Self::read(path)).collect()
    }

    /// The target of each link and image, as it is written.
    pub(super) fn links(&self) -> Vec<&str> {
        let openings = self.prose.iter().flat_map(|line| line.split("](").skip(1));
        openings
            .filter_map(|rest| rest.split_once(')'))
            .map(|(target, _)| target)
            .collect()
    }

    pub(super) fn has_anchor(&self, anchor: &str) -> bool {
        let mut headings = self.prose.iter().filter(|line| line.starts_with('#'));
        headings.any(|heading| anchor_of(heading) == anchor)
    }

    /// Whether a table has a row with `name`, as code, in its first cell.
    pub(super) fn has_row(&self, name: &str) -> bool {
        let code = format!("`{name}`");
        let rows = self.prose.iter().filter_map(|line| line.strip_prefix('|'));
        rows.filter_map(|row| row.split_once('|'))
            .any(|(first_cell, _)| first_cell.contains(&code))
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

/// The anchor that GitHub and GitLab give a heading.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    anchor.retain(|letter| letter.is_alphanumeric() || letter == '-' || letter == '_');
    anchor
}
