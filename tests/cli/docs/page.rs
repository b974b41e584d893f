//! A Markdown file of the repository, as prose and blocks of code.

use std::path::{Path, PathBuf};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Page {
    pub path: PathBuf,
    pub prose: String,
    /// Each with what follows its opening fence, such as `sh`.
    pub blocks: Vec<(String, String)>,
}

impl Page {
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(ROOT).join(path);
        let text = std::fs::read_to_string(&path).unwrap();
        let parts: Vec<_> = text.split("\n```").collect();
        let blocks = parts.iter().skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
        Self {
            prose: parts.iter().step_by(2).copied().collect(),
            blocks: blocks.map(|(kind, code)| (kind.to_owned(), code.to_owned())).collect(),
            path,
        }
    }

    /// The pages in a folder, without those of its subfolders.
    pub fn all_in(folder: &str) -> impl Iterator<Item = Self> {
        let paths = std::fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "md")).map(Self::read)
    }
}
