//! Formats a preview as Markdown. Text outside code blocks is limited to fixed wording, numbers, commit ids and
//! validated names.

use super::{AppChange, Change, Effect, Entry, Preview, counted};
use crate::k8s::kind::Kind;

/// A comment's size limit, and the command that shows the full preview.
#[derive(Clone, Copy, Debug)]
pub struct Cut<'a> {
    pub bytes: usize,
    pub command: &'a str,
}

/// A block that must be truncated is omitted if fewer bytes than this are left.
const SMALLEST_BLOCK: usize = 200;

/// Prefixes each line with `lead`, so that no line can be a GitLab quick action, however the host parses the code
/// fence.
fn lines(lead: &str, text: &str) -> String {
    text.split('\n').flat_map(|line| [lead, line, "\n"]).collect()
}

/// Escapes control characters, line separators and bidirectional overrides, so that only a newline ends a line and
/// nothing invisible changes how it reads.
fn plain(text: &str) -> String {
    let hidden = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|c| {
            if hidden(c) {
                c.escape_unicode().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Text in a code block, with fixed wording around it.
struct Block {
    before: String,
    code: String,
    after: &'static str,
}

impl Block {
    fn open(title: &str, code: &str) -> Self {
        Self {
            before: format!("{title}\n\n"),
            code: plain(code),
            after: "",
        }
    }

    fn folded(title: &str, code: &str) -> Self {
        Self {
            before: format!("<details><summary>{title}</summary>\n\n"),
            code: plain(code),
            after: "\n</details>\n",
        }
    }

    /// Returns as many whole lines as fit in `room`, and whether all of them fit.
    fn within(&self, room: usize) -> (String, bool) {
        let longest = self.code.split(|c| c != '`').map(str::len).max().unwrap_or_default();
        let fence = "`".repeat(longest.max(2) + 1);
        let wrap = |code: &str| format!("\n{}{fence}diff\n{code}{fence}\n{}", self.before, self.after);
        let left = room.saturating_sub(wrap("").len());
        if self.code.len() <= left {
            return (wrap(&self.code), true);
        }
        let start = self.code.get(..self.code.floor_char_boundary(left)).unwrap_or_default();
        let whole_lines = start.rfind('\n').and_then(|end| start.get(..=end));
        (
            whole_lines
                .filter(|_| left >= SMALLEST_BLOCK)
                .map(wrap)
                .unwrap_or_default(),
            false,
        )
    }
}

fn title(lead: &str, Change { key, note, .. }: &Change) -> String {
    lines(
        lead,
        &if note.is_empty() {
            key.to_string()
        } else {
            format!("{key}: {note}")
        },
    )
}

fn diffs(changes: &[Change]) -> String {
    changes
        .iter()
        .flat_map(|change| [title("# ", change), change.diff.clone()])
        .collect()
}

impl Entry {
    fn label(&self) -> String {
        let set = if self.kind == Kind::Set { " (set)" } else { "" };
        let app_change = match self.app_change {
            AppChange::Stays => "",
            AppChange::Comes => " (new)",
            AppChange::Goes => " (<b>removed</b>)",
        };
        format!("<code>{}</code>{set}{app_change}", self.name)
    }

    fn row(&self) -> String {
        let cell = |count: usize, loud: bool| match count {
            0 => " ".to_owned(),
            _ if loud => format!(" **{count}** "),
            _ => format!(" {count} "),
        };
        let effects = [Effect::Create, Effect::Change, Effect::Delete, Effect::Held];
        let cells = effects
            .map(|effect| cell(self.count(effect), effect == Effect::Delete))
            .join("|");
        format!("| {} |{cells}|{}|\n", self.label(), cell(self.errors.len(), true))
    }
}

impl Preview {
    /// Errors and deletions come first, so that truncation removes only diffs.
    fn blocks(&self) -> Vec<Block> {
        let mut errors: String = self.problem.iter().map(|fault| lines("! ", &fault.message)).collect();
        let mut deleted = String::new();
        let mut held = String::new();
        let mut withheld = String::new();
        let mut warnings = String::new();
        for entry in &self.entries {
            let name = &entry.name;
            for error in &entry.errors {
                errors += &lines("! ", &format!("{name}: {}", error.fault));
            }
            for change in &entry.changes {
                match change.effect {
                    Effect::Delete => deleted += &title(&format!("- {name}: "), change),
                    Effect::Held => held += &title(&format!("# {name}: "), change),
                    Effect::Create | Effect::Change => {}
                }
            }
            if let Some(why) = &entry.withheld {
                withheld += &lines("# ", &format!("{name}: {why}"));
            }
            for warning in &entry.warnings {
                warnings += &lines("! ", &format!("{name}: {warning}"));
            }
        }
        let mut blocks = vec![
            Block::open("**Errors**", &errors),
            Block::open("**⚠️ Merging deletes**", &deleted),
            Block::open("**Held in the cluster**", &held),
            Block::open("**Not previewed**", &withheld),
            Block::open("**Warnings from Kubernetes**", &warnings),
        ];
        for entry in self.entries.iter().filter(|entry| entry.is_affected()) {
            let notes: String = entry.notes.iter().map(|note| lines("# ", note)).collect();
            blocks.push(Block::folded(&entry.label(), &(notes + &diffs(&entry.changes))));
        }
        for entry in self.entries.iter().filter(|entry| entry.is_affected()) {
            let objects = counted(entry.drift.len(), "object");
            let title = format!(
                "Drift in <code>{}</code>, not from this pull request: {objects}",
                entry.name
            );
            blocks.push(Block::folded(&title, &diffs(&entry.drift)));
        }
        blocks.retain(|block| !block.code.is_empty());
        blocks
    }

    /// `marker`, if given, is the comment's first line.
    pub fn markdown(&self, marker: Option<&str>, cut: Option<Cut<'_>>) -> String {
        let notice = cut.map(|cut| Block::open("**Cut to fit.** To see all of it, run:", &lines("  ", cut.command)));
        let notice = notice.map(|block| block.within(usize::MAX).0).unwrap_or_default();
        let limit = cut.map_or(usize::MAX, |cut| cut.bytes.saturating_sub(notice.len()));
        let affected: Vec<_> = self.entries.iter().filter(|entry| entry.is_affected()).collect();
        let unchanged = self
            .entries
            .iter()
            .filter(|entry| entry.kind == Kind::App && !entry.is_affected() && entry.withheld.is_none());
        let unchanged = match unchanged.count() {
            0 => String::new(),
            count => format!(" {} would stay the same.", counted(count, "app")),
        };

        let mut text = marker.map(|marker| format!("{marker}\n")).unwrap_or_default();
        if !affected.is_empty() {
            text += "\n| App | Create | Change | Delete | Held | Errors |\n|---|--:|--:|--:|--:|--:|\n";
        }
        let mut whole = true;
        for row in affected.iter().map(|entry| entry.row()) {
            whole &= text.len() + row.len() < limit / 2;
            text += if whole { &row } else { "" };
        }
        text += &[
            "\nCoracle's preview of merging ",
            &self.head.short(),
            ": **",
            &self.headline(),
            "**.",
            &unchanged,
            "\n",
        ]
        .concat();

        // Each block gets an even share of the remaining room, shortest first, so that one long diff cannot crowd out
        // the others.
        let blocks = self.blocks();
        let (open, folded) = blocks.split_at(blocks.iter().take_while(|block| block.after.is_empty()).count());
        for part in [open, folded] {
            let mut order: Vec<_> = part.iter().enumerate().collect();
            order.sort_by_key(|(_, block)| block.code.len());
            let mut room = limit.saturating_sub(text.len());
            let mut shown = std::collections::BTreeMap::new();
            for (done, (index, block)) in order.iter().enumerate() {
                let (piece, is_whole) = block.within((room / (order.len() - done)).max(room.min(SMALLEST_BLOCK * 4)));
                room = room.saturating_sub(piece.len());
                whole = whole && is_whole;
                shown.insert(*index, piece);
            }
            text.extend(shown.into_values());
        }
        if whole { text } else { text + &notice }
    }
}
