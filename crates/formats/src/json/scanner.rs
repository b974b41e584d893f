//! Finds the records in a window of JSON, and sorts their values into fields.

use std::collections::HashMap;

use shardmill_schema::MAX_COLUMNS;

use super::Framing;
use super::cursor::Cursor;
use super::events::{self, Event};
use super::paths::{NodeId, Paths, ROOT, Target};
use crate::block::{Block, Fatal, Scanner, Span, Window, without_return};
use crate::error::JsonFault;
use crate::{MAX_JSON_DEPTH, MAX_RECORD_BYTES, Problem, Reason, Roles};

pub(super) enum Stop {
    Grammar(JsonFault),
    TooManyColumns,
    NamesTooLong,
}

impl From<JsonFault> for Stop {
    fn from(fault: JsonFault) -> Self {
        Self::Grammar(fault)
    }
}

pub(crate) struct JsonScanner<'a> {
    framing: &'a Framing,
    newline: u8,
    keep_whole: &'a dyn Fn(&str) -> bool,
    pub(super) roles: &'a Roles,
    paths: Paths,
    /// `{"a.b": 1}` and `{"a": {"b": 1}}` are different nodes, but one field.
    fields: HashMap<String, u32>,
    /// What is wrong with the current record, apart from its grammar.
    pub(super) flaw: Option<Reason>,
    /// The current record says nothing, like a blank line.
    is_marker: bool,
}

impl<'a> JsonScanner<'a> {
    pub fn new(framing: &'a Framing, newline: u8, keep_whole: &'a dyn Fn(&str) -> bool, roles: &'a Roles) -> Self {
        Self {
            framing,
            newline,
            keep_whole,
            roles,
            paths: Paths::new(),
            fields: HashMap::new(),
            flaw: None,
            is_marker: false,
        }
    }

    /// Reads the members of an object that has at least one.
    pub(super) fn members(
        &mut self,
        cursor: &mut Cursor,
        parent: NodeId,
        depth: usize,
        block: &mut Block,
    ) -> Result<(), Stop> {
        let row = block.records.len() as u32;
        let (mut previous, mut id) = (None, self.paths.nodes[parent as usize].first);
        loop {
            cursor.peek();
            match self.paths.nodes[id as usize].recognise(&cursor.bytes()[cursor.at..]) {
                Some(len) => cursor.at += len,
                None => id = self.unexpected_key(cursor, parent, previous, block)?,
            }
            let node = &self.paths.nodes[id as usize];
            let (target, next) = (node.target, node.next);
            let first = cursor.peek();
            if first == b'{' && !node.keep_whole {
                if depth >= MAX_JSON_DEPTH {
                    return Err(JsonFault::TooDeep.into());
                }
                cursor.at += 1;
                if cursor.eat(b'}') {
                    self.field(id, block)?;
                } else {
                    self.members(cursor, id, depth + 1, block)?;
                }
            } else {
                let field = if let Target::Field(field) = target { field } else { self.field(id, block)? };
                let field = &mut block.fields[field as usize];
                let span = cursor.cell(row, depth, &mut field.cells, &mut block.unescaped)?;
                if first == b'n' {
                    field.cells.nulls.push(row);
                } else if field.cells.rows.last() != Some(&row) {
                    field.cells.push(row, span);
                } else {
                    let text = |span| block.unescaped.resolve(span, cursor.bytes());
                    if field.cells.spans.last().is_some_and(|&earlier| text(earlier) != text(span)) {
                        self.flaw = Some(Reason::RepeatedKey(field.name.clone()));
                    }
                    // The repeat's elements must not count twice; without any, the arrays are split again.
                    field.cells.lists.clear();
                }
            }
            if !cursor.has_more(b'}')? {
                return Ok(());
            }
            (previous, id) = (Some(id), next);
        }
    }

    /// Looks a key up, and predicts it for next time.
    #[inline(never)]
    fn unexpected_key(
        &mut self,
        cursor: &mut Cursor,
        parent: NodeId,
        previous: Option<NodeId>,
        block: &mut Block,
    ) -> Result<NodeId, Stop> {
        let start = cursor.at;
        let key = cursor.key(&mut block.unescaped)?;
        let key = block.unescaped.resolve(key, cursor.bytes());
        let id = match self.paths.find(parent, key) {
            Some(id) => id,
            // A key that is not UTF-8 never reaches a column: its record is refused like any other such.
            None => self.paths.add(
                parent,
                &String::from_utf8_lossy(key),
                &cursor.bytes()[start..cursor.at],
                self.keep_whole,
            ),
        };
        if self.paths.name_bytes > MAX_RECORD_BYTES {
            return Err(Stop::NamesTooLong);
        }
        match previous {
            Some(previous) => self.paths.nodes[previous as usize].next = id,
            None => self.paths.nodes[parent as usize].first = id,
        }
        Ok(id)
    }

    #[inline(never)]
    fn field(&mut self, id: NodeId, block: &mut Block) -> Result<u32, Stop> {
        let node = &self.paths.nodes[id as usize];
        if let Target::Field(field) = node.target {
            return Ok(field);
        }
        let name = if node.path.is_empty() { "_" } else { &node.path }.to_owned();
        let field = self.field_named(&name, block);
        self.paths.nodes[id as usize].target = Target::Field(field);
        if self.fields.len() > MAX_COLUMNS { Err(Stop::TooManyColumns) } else { Ok(field) }
    }

    pub(super) fn field_named(&mut self, name: &str, block: &mut Block) -> u32 {
        *self.fields.entry(name.to_owned()).or_insert_with(|| block.add_field(name.to_owned()) as u32)
    }

    /// Reads one value into the block's next row, which [`Self::finish`] or [`undo`] must follow.
    fn record(&mut self, cursor: &mut Cursor, block: &mut Block) -> Result<Result<(), JsonFault>, Fatal> {
        (self.flaw, self.is_marker) = (None, false);
        let (start, actions) = (cursor.at, self.roles.actions.as_ref());
        let event = actions.and_then(|actions| Some((events::event(cursor, 0, &mut block.unescaped)?, actions)));
        if event.is_none() {
            cursor.at = start;
        }
        let outcome = if let Some((Event::Change { op, row }, actions)) = event {
            self.change((op, row), actions, cursor.bytes(), block)
        } else if event.is_some() {
            self.is_marker = true;
            Ok(())
        } else if !cursor.eat(b'{') {
            self.flaw = Some(Reason::NotAnObject);
            cursor.skip(0, &mut block.unescaped).map_err(Stop::from)
        } else if cursor.eat(b'}') {
            Ok(())
        } else {
            self.members(cursor, ROOT, 1, block)
        };
        match outcome {
            Ok(()) => Ok(Ok(())),
            Err(Stop::Grammar(fault)) => Ok(Err(fault)),
            Err(Stop::NamesTooLong) => Err((cursor.at, Problem::NamesTooLong)),
            Err(Stop::TooManyColumns) => {
                Err((cursor.at, Problem::too_many_columns(self.fields.keys().map(String::as_str))))
            }
        }
    }

    fn finish(&mut self, record: Span, block: &mut Block) {
        match self.flaw.take() {
            None if self.is_marker => block.blank_lines += 1,
            None => block.records.push(record),
            Some(reason) => {
                undo(block);
                block.bad_records.push((record, reason));
            }
        }
    }

    fn scan_lines(&mut self, window: &Window, block: &mut Block) -> Result<usize, Fatal> {
        let content = window.content();
        let complete = match window.is_last {
            true => content.len(),
            false => memchr::memrchr(self.newline, content).map_or(0, |last| last + 1),
        };
        let mut cursor = Cursor::new(window.padded, 0, Some(self.newline));
        let is_line_end = |cursor: &mut Cursor, newline| cursor.peek() == newline || cursor.at == content.len();
        while cursor.at < complete && cursor.at <= window.stop {
            let start = cursor.at;
            if is_line_end(&mut cursor, self.newline) {
                block.blank_lines += 1;
            } else {
                let outcome = self.record(&mut cursor, block)?;
                if outcome.is_err() || !is_line_end(&mut cursor, self.newline) {
                    let rest = &content[cursor.at..];
                    let rest = &rest[..memchr::memchr(self.newline, rest).unwrap_or(rest.len())];
                    let fault = if rest.trim_ascii().is_empty() { Some(JsonFault::Cut) } else { outcome.err() };
                    self.flaw = Some(Reason::Json(fault.unwrap_or(JsonFault::Trailing)));
                    cursor.at += rest.len();
                }
                self.finish(without_return(Span::new(start, cursor.at), content), block);
            }
            cursor.at = content.len().min(cursor.at + 1);
        }
        Ok(cursor.at)
    }

    fn scan_series(&mut self, window: &Window, in_array: bool, block: &mut Block) -> Result<usize, Fatal> {
        let len = window.content().len();
        let mut cursor = Cursor::new(window.padded, 0, None);
        // An array is never over until its bracket closes, even if no bytes are left.
        let mut is_open = in_array;
        cursor.peek();
        while (cursor.at < len || is_open) && cursor.at <= window.stop {
            let start = cursor.at;
            let mut outcome = self.record(&mut cursor, block)?;
            let end = cursor.at;
            if in_array && outcome.is_ok() {
                outcome = cursor.has_more(b']').and_then(|more| {
                    // Another array may follow, as where the pages of an export were joined.
                    is_open = more || cursor.eat(b'[');
                    if is_open || cursor.at == len { Ok(()) } else { Err(JsonFault::Trailing) }
                });
            }
            if outcome.is_ok() {
                cursor.peek();
            }
            if cursor.at == len && !window.is_last {
                undo(block);
                return Ok(start);
            }
            match outcome {
                Ok(()) => self.finish(Span::new(start, end), block),
                Err(_) if cursor.at == len => return Err((len, Problem::Json(JsonFault::Cut))),
                Err(fault) => return Err((cursor.at, Problem::Json(fault))),
            }
        }
        if is_open && cursor.at == len { Err((len, Problem::Json(JsonFault::Cut))) } else { Ok(cursor.at) }
    }
}

fn undo(block: &mut Block) {
    let row = block.records.len() as u32;
    block.fields.iter_mut().for_each(|field| field.cells.undo(row));
}

impl Scanner for JsonScanner<'_> {
    fn guess_start(&mut self, window: &Window) -> Option<usize> {
        let content = window.content();
        let Framing::Series { in_array, opening } = self.framing else {
            return memchr::memchr(self.newline, content).map(|end| end + 1);
        };
        let follows_record = |&start: &usize| {
            let before = content[..start].trim_ascii_end();
            let before = if *in_array { before.strip_suffix(b",").unwrap_or(b"?") } else { before };
            start > 0 && matches!(before.trim_ascii_end().last(), None | Some(b'}'))
        };
        let like_the_first = memchr::memmem::find_iter(content, opening).find(follows_record);
        like_the_first.or_else(|| memchr::memchr_iter(b'{', content).find(follows_record))
    }

    fn scan(&mut self, window: &Window, block: &mut Block) -> Result<usize, Fatal> {
        match *self.framing {
            Framing::Lines => self.scan_lines(window, block),
            Framing::Series { in_array, .. } => self.scan_series(window, in_array, block),
        }
    }
}
