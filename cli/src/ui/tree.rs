//! An app's objects and their descendants, with problems first.

use std::collections::{HashMap, HashSet};

use coracle_protocol::{Health, ObjectKey, ResourceStatus, api::TreeNode};

use super::{
    feed::Tree,
    page::{Pager, Params},
    parts::{Badge, Tone, When},
};
use crate::output::joined;

const PAGE_OBJECTS: usize = 100;
/// The limits on the direct children and on all the descendants that are shown for one object.
const MAX_CHILDREN: usize = 8;
const MAX_DESCENDANTS: usize = 20;
const MAX_DEPTH: usize = 4;

pub(super) struct Objects {
    pub(super) total: usize,
    pub(super) rows: Vec<Row>,
    pub(super) pager: Pager,
    /// When the descendants were read.
    pub(super) read: Option<When>,
    pub(super) reading: bool,
    pub(super) notices: Vec<String>,
}

pub(super) struct Row {
    pub(super) key: ObjectKey,
    pub(super) depth: usize,
    pub(super) sync: Option<Badge>,
    pub(super) health: Option<Badge>,
    pub(super) messages: Vec<String>,
    /// How many of its children are left out.
    pub(super) more: usize,
}

impl Row {
    fn new(key: &ObjectKey, depth: usize, health: Option<&Health>, notes: &[&str]) -> Self {
        let said = health
            .map(|health| health.message.as_str())
            .into_iter()
            .chain(notes.iter().copied());
        let mut messages: Vec<_> = said.filter(|text| !text.is_empty()).map(str::to_owned).collect();
        messages.dedup();
        let health = health.map(|health| Badge::health(health.status));
        Self {
            key: key.clone(),
            depth,
            sync: None,
            health,
            messages,
            more: 0,
        }
    }

    fn of_node(node: &TreeNode, depth: usize) -> Self {
        Self::new(&node.key, depth, node.health.as_ref(), &[&node.warning])
    }

    fn tone(&self) -> Tone {
        self.sync
            .iter()
            .chain(&self.health)
            .map(|badge| badge.tone)
            .min()
            .unwrap_or(Tone::Good)
    }
}

struct ChildIndex<'a>(HashMap<&'a ObjectKey, Vec<&'a TreeNode>>);

impl ChildIndex<'_> {
    /// Adds the row and its descendants, while `rows` is shorter than `limit`.
    fn add(&self, row: Row, rows: &mut Vec<Row>, limit: usize) {
        let children = self.0.get(&row.key).into_iter().flatten();
        let mut children: Vec<_> = children.map(|node| Row::of_node(node, row.depth + 1)).collect();
        // A ReplicaSet that has Pods comes before the old, empty ones.
        children.sort_by_key(|child| (child.tone(), !self.0.contains_key(&child.key)));
        let at = rows.len();
        let room = if row.depth < MAX_DEPTH { MAX_CHILDREN } else { 0 };
        let mut left = children.len();
        rows.push(row);
        for child in children.into_iter().take(room) {
            if rows.len() < limit {
                self.add(child, rows, limit);
                left -= 1;
            }
        }
        if let Some(row) = rows.get_mut(at) {
            row.more = left;
        }
    }
}

impl Objects {
    pub(super) fn new(resources: &[ResourceStatus], tree: &Tree, params: &Params) -> Self {
        let (nodes, read, notices) = match &tree.answer {
            Some((at, Ok(reply))) => (&*reply.nodes, Some(When::new(*at)), reply.notices.clone()),
            Some((_, Err(trouble))) => (
                &[][..],
                None,
                vec![format!("Pods could not be read: {}", trouble.message)],
            ),
            None => (&[][..], None, Vec::new()),
        };
        let mut family = ChildIndex(HashMap::new());
        for (parent, node) in nodes.iter().filter_map(|node| Some((node.parent.as_ref()?, node))) {
            family.0.entry(parent).or_default().push(node);
        }
        let warnings: HashMap<_, _> = nodes.iter().map(|node| (&node.key, node.warning.as_str())).collect();
        let own = resources.iter().map(|one| {
            let left_git = if one.requires_pruning { "no longer in Git" } else { "" };
            let added = one
                .added_fields
                .iter()
                .map(|field| format!("{} (set by {})", field.path, field.manager));
            let added = joined(added, ", ");
            let added = if added.is_empty() {
                added
            } else {
                format!("Fields not in Git: {added}")
            };
            let mut notes = vec![
                one.message.as_str(),
                left_git,
                &added,
                warnings.get(&one.key).copied().unwrap_or_default(),
            ];
            notes.extend(one.warnings.iter().map(String::as_str));
            Row {
                sync: Some(Badge::sync(one.status)),
                ..Row::new(&one.key, 0, one.health.as_ref(), &notes)
            }
        });
        // Hooks are in the tree, and not among the resources.
        let known: HashSet<_> = resources.iter().map(|one| &one.key).collect();
        let hooks = nodes
            .iter()
            .filter(|node| node.parent.is_none() && !known.contains(&node.key));
        let mut roots: Vec<_> = own.chain(hooks.map(|node| Row::of_node(node, 0))).collect();
        let total = roots.len();
        roots.retain(|row| params.finds(|| row.key.to_string()));
        roots.sort_by_key(Row::tone);
        let (roots, pager) = params.page(roots, PAGE_OBJECTS, 0);
        let mut rows = Vec::new();
        for root in roots {
            let limit = rows.len() + 1 + MAX_DESCENDANTS;
            family.add(root, &mut rows, limit);
        }
        Self {
            total,
            rows,
            pager,
            read,
            reading: tree.pending,
            notices,
        }
    }
}
