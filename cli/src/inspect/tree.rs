//! `app resources --tree` and `--orphaned`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use coracle_protocol::{
    AppName,
    api::{TreeNode, TreeReply},
};

use crate::{
    client::Client,
    output::{Output, joined, note, or_blank, titled},
};

pub(super) async fn fetch(client: &Client, app: &AppName) -> Result<TreeReply> {
    client.query(app, "/tree", &serde_json::json!({})).await
}

pub(crate) async fn print(client: &Client, app: &AppName, output: Output) -> Result<()> {
    let tree = fetch(client, app).await?;
    output.print(&tree, |tree| draw(&tree.nodes))?;
    for notice in tree.notices.iter().filter(|_| output.is_for_people()) {
        note(format!("warning: {notice}"));
    }
    Ok(())
}

pub(crate) async fn print_orphaned(client: &Client, app: &AppName, output: Output) -> Result<()> {
    let TreeReply { orphaned, notices, .. } = fetch(client, app).await?;
    let Some(orphaned) = orphaned else {
        bail!(
            "the project of `{app}` does not monitor orphaned resources\n\n\
             hint: add `orphanedResources: {{}}` to its `spec`"
        );
    };
    output.print(&orphaned, |keys| {
        let rows = keys
            .iter()
            .map(|key| [&key.group, &key.kind, &key.namespace, &key.name].map(String::clone));
        titled(["GROUP", "KIND", "NAMESPACE", "NAME"], rows)
    })?;
    for notice in notices {
        note(format!("warning: {notice}"));
    }
    Ok(())
}

fn draw(nodes: &[TreeNode]) -> String {
    let last_child: BTreeMap<_, _> = nodes
        .iter()
        .filter_map(|node| Some((node.parent.as_ref()?, &node.key)))
        .collect();
    // The line prefix for each node's children.
    let mut margins = BTreeMap::<_, String>::new();
    let rows = nodes.iter().map(
        |TreeNode {
             key,
             parent,
             health,
             warning,
             ..
         }| {
            let margin = parent
                .as_ref()
                .and_then(|parent| margins.get(parent))
                .cloned()
                .unwrap_or_default();
            let (branch, below) = match parent {
                None => ("", ""),
                Some(parent) if last_child.get(parent) == Some(&key) => ("└─ ", "   "),
                Some(_) => ("├─ ", "│  "),
            };
            margins.insert(key, format!("{margin}{below}"));
            let said = [health.as_ref().map_or("", |health| &health.message), warning];
            let message = joined(said.into_iter().filter(|words| !words.is_empty()), "; ");
            let health = or_blank(health.as_ref().map(|health| health.status));
            [
                format!("{margin}{branch}{}/{}", key.kind, key.name),
                key.namespace.clone(),
                health,
                message,
            ]
        },
    );
    titled(["OBJECT", "NAMESPACE", "HEALTH", "MESSAGE"], rows)
}
