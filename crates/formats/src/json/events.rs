//! Debezium's change events, with or without the envelope that holds their schema.

use super::cursor::Cursor;
use super::paths::ROOT;
use super::scanner::{JsonScanner, Stop};
use crate::block::{Block, Span, Unescaped};
use crate::{Action, Actions, Reason};

/// What Debezium writes for a large value that did not change, and that the database therefore did not log.
const UNAVAILABLE: &[u8] = b"__debezium_unavailable_value";
const FIRST_KEYS: [&[u8]; 7] = [b"before", b"after", b"op", b"source", b"ts_ms", b"schema", b"payload"];

pub(super) enum Event {
    /// The `null` that follows a delete, for Kafka's log compaction.
    Marker,
    /// `row` is where the values begin, if the event has any.
    Change { op: u8, row: Option<usize> },
}

/// Passes the value at the cursor if it is an event. Otherwise the cursor may be anywhere.
pub(super) fn event(cursor: &mut Cursor, depth: usize, unescaped: &mut Unescaped) -> Option<Event> {
    if cursor.peek() == b'n' {
        return cursor.skip(depth, unescaped).ok().map(|()| Event::Marker);
    }
    cursor.eat(b'{').then_some(())?;
    let (mut op, mut before, mut after, mut payload, mut others) = (None, None, None, None, 0);
    for member in 0.. {
        let key = cursor.key(unescaped).ok()?;
        let known = FIRST_KEYS.into_iter().find(|&known| known == unescaped.resolve(key, cursor.bytes()));
        let (first, start) = (cursor.peek(), cursor.at);
        match known {
            None if member == 0 => return None,
            Some(b"payload") if depth == 0 => payload = Some(event(cursor, 1, unescaped)?),
            _ => cursor.skip(depth + 1, unescaped).ok()?,
        }
        match (known, &cursor.bytes()[start..cursor.at]) {
            (Some(b"op"), &[b'"', letter, b'"']) => op = Some(letter),
            (Some(b"before"), _) => before = Some((first == b'{').then_some(start)),
            (Some(b"after"), _) => after = Some((first == b'{').then_some(start)),
            _ => others += usize::from(known.is_none()),
        }
        if !cursor.has_more(b'}').ok()? {
            break;
        }
    }
    match op {
        Some(op) if before.or(after).is_some() => {
            Some(Event::Change { op, row: if op == b'd' { before } else { after }.flatten() })
        }
        _ => payload.filter(|_| others == 0),
    }
}

impl JsonScanner<'_> {
    /// Reads an event's values into the block's next row, with the action that it stands for.
    pub(super) fn change(
        &mut self,
        (op, values): (u8, Option<usize>),
        actions: &Actions,
        bytes: &[u8],
        block: &mut Block,
    ) -> Result<(), Stop> {
        let (action, start) = match (op, values) {
            (b'c' | b'r', Some(start)) => (Action::Replace, start),
            (b'u', Some(start)) => (Action::Merge, start),
            (b'd', Some(start)) => (Action::Delete, start),
            _ => {
                self.flaw = Some(Reason::EventWithoutRow(op.into()));
                return Ok(());
            }
        };
        let (row, mut cursor) = (block.records.len() as u32, Cursor::new(bytes, start + 1, None));
        if !cursor.eat(b'}') {
            self.members(&mut cursor, ROOT, 1, block)?;
        }
        for field in block.fields.iter_mut().filter(|field| !self.roles.key.contains(&field.name)) {
            let span = field.cells.spans.last().filter(|_| field.cells.rows.last() == Some(&row));
            let value = span.map(|&span| block.unescaped.resolve(span, bytes));
            let says_nothing = match action {
                // Of a deleted row, databases often log only the key. Zeros then stand for the rest.
                Action::Delete => !self.roles.has(&field.name) || value.is_some_and(is_zero),
                _ => value == Some(UNAVAILABLE),
            };
            if says_nothing || field.name == actions.column {
                field.cells.undo(row);
            }
        }
        block.unescaped.bytes.push(b'"');
        let start = block.unescaped.position();
        block.unescaped.bytes.extend_from_slice(action.to_string().as_bytes());
        let word = Span::new(start, block.unescaped.position());
        let field = self.field_named(&actions.column, block);
        block.fields[field as usize].cells.push(row, word);
        Ok(())
    }
}

fn is_zero(value: &[u8]) -> bool {
    matches!(value, b"" | b"0" | b"0.0") || value.starts_with(b"1970-01-01T00:00:00")
}
