//! Links between pages, and from pages to files.

use std::path::Path;

use coracle_rig::project_root;

use super::markdown::Page;

fn leads_somewhere(page: &Page, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() {
        page.path.clone()
    } else {
        page.path.parent().unwrap().join(file)
    };
    target.exists() && (anchor.is_empty() || Page::read(&target).has_anchor(anchor))
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links().into_iter().filter(|link| !link.contains("://")) {
            checked += 1;
            if !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert!(checked > 100, "only {checked} links were found");
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}

#[test]
fn the_index_lists_every_page() {
    let docs = project_root().join("docs");
    let index = Page::read(Path::new("docs/README.md"));
    let listed: Vec<_> = index.links().into_iter().map(|link| docs.join(link)).collect();
    for page in Page::all() {
        if page.path.starts_with(&docs) && page.path != index.path {
            assert!(
                listed.contains(&page.path),
                "docs/README.md does not list {}",
                page.path.display()
            );
        }
    }
}
