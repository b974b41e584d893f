//! Links between pages, and from them to files.

use std::path::PathBuf;

use regex::Regex;

use super::Page;

/// The file and the anchor of each link into the repository.
fn links(page: &Page) -> Vec<(PathBuf, Option<&str>)> {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    let found = link.captures_iter(&page.prose).map(|found| {
        let file = if found[1].is_empty() { page.path.clone() } else { page.path.with_file_name(&found[1]) };
        (file, found.get(2).map(|anchor| anchor.as_str()))
    });
    found.collect()
}

/// As GitHub names them.
fn anchors(page: &Page) -> Vec<String> {
    let headings = page.prose.lines().filter_map(|line| Some(line.strip_prefix('#')?.split_once(' ')?.1));
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter);
    headings.map(|heading| heading.to_lowercase().replace(' ', "-").replace(is_dropped, "")).collect()
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let (mut count, mut broken) = (0, Vec::new());
    for page in ["", "docs", "docs/guides"].into_iter().flat_map(Page::all_in) {
        for (file, anchor) in links(&page) {
            count += 1;
            if !file.exists() || anchor.is_some_and(|anchor| !anchors(&Page::read(&file)).contains(&anchor.into())) {
                broken.push(format!("{}: {} {anchor:?}", page.path.display(), file.display()));
            }
        }
    }
    assert!(count > 100 && broken.is_empty(), "of {count} links, these are broken: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = Page::read("README.md");
    let listed = links(&readme);
    for page in ["docs", "docs/guides"].into_iter().flat_map(Page::all_in) {
        assert!(listed.iter().any(|(file, _)| *file == page.path), "{}", page.path.display());
    }
}
