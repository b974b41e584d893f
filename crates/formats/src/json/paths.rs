//! The keys met so far, as a tree. Each key remembers which came after it last time, so that most
//! keys are recognised by one comparison, without being parsed or hashed.

use std::collections::HashMap;

use foldhash::fast::RandomState;

pub(super) type NodeId = u32;
pub(super) const ROOT: NodeId = 0;

/// What a key's values are read into.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    /// No value but an object has been met yet.
    Undecided,
    Field(u32),
}

pub(super) struct Node {
    /// The key as last written, from its opening quote to its colon: its first 16 bytes, and the rest.
    head: u128,
    head_mask: u128,
    tail: Box<[u8]>,
    written_len: u32,
    /// The predicted next key in the same object, and first key within this one's value.
    pub next: NodeId,
    pub first: NodeId,
    pub target: Target,
    /// Its objects are kept as JSON instead of being flattened.
    pub keep_whole: bool,
    pub path: String,
    children: HashMap<Box<[u8]>, NodeId, RandomState>,
}

impl Node {
    fn new(path: String, keep_whole: bool, written: &[u8]) -> Self {
        let (head, tail) = written.split_at(written.len().min(16));
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u128::from(byte));
        Self {
            head: word(head),
            head_mask: word(&[0xff; 16][..head.len()]),
            tail: tail.into(),
            written_len: written.len() as u32,
            next: ROOT,
            first: ROOT,
            target: Target::Undecided,
            keep_whole,
            path,
            children: HashMap::default(),
        }
    }

    /// The length of this key, if `padded` begins with it.
    #[inline(always)]
    pub fn recognise(&self, padded: &[u8]) -> Option<usize> {
        let (head, rest) = padded.split_first_chunk()?;
        let same = u128::from_le_bytes(*head) & self.head_mask == self.head
            && (self.tail.is_empty() || rest.starts_with(&self.tail));
        same.then_some(self.written_len as usize)
    }
}

pub(super) struct Paths {
    pub nodes: Vec<Node>,
    /// Flattening repeats a key in every name below it, so names can far outgrow their input.
    pub name_bytes: usize,
}

impl Paths {
    pub fn new() -> Self {
        // The root stands for "no prediction", so it must match nothing.
        let root = Node { head: 1, ..Node::new(String::new(), false, b"") };
        Self { nodes: vec![root], name_bytes: 0 }
    }

    pub fn find(&self, parent: NodeId, key: &[u8]) -> Option<NodeId> {
        self.nodes[parent as usize].children.get(key).copied()
    }

    pub fn add(&mut self, parent: NodeId, key: &str, written: &[u8], keep_whole: impl Fn(&str) -> bool) -> NodeId {
        let id = self.nodes.len() as NodeId;
        let path = if parent == ROOT { key.to_owned() } else { format!("{}.{key}", self.nodes[parent as usize].path) };
        self.nodes[parent as usize].children.insert(key.as_bytes().into(), id);
        self.name_bytes += path.len();
        let keep_whole = keep_whole(&path);
        self.nodes.push(Node::new(path, keep_whole, written));
        id
    }
}
