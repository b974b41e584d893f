//! Cuts a sequence of strings into pages and picks how to compress them.

use super::sink::Sink;
use crate::Result;
use crate::encoding::{Compressor, PageBuffer, SymbolTable};
use crate::layout::{PageEntry, Strings};

/// Small, so that looking up one term fetches and decodes little.
const SORTED_PAGE_BYTES: usize = 16 << 10;
const PAGE_BYTES: usize = 32 << 10;
const PAGE_STRINGS: usize = 4096;
/// Pages wait until they hold this much. They then go out together, so that a scan reads long ranges, and training
/// FSST, which takes as long as compressing a megabyte, is left to columns that repay it.
const RUN_BYTES: usize = 1 << 20;

/// Writes distinct strings that come in ascending order.
pub(super) fn write_sorted<'a>(sorted: impl Iterator<Item = &'a [u8]>, sink: &mut Sink) -> Result<Strings> {
    let (mut strings, mut page, mut compressor) = (Strings::default(), PageBuffer::default(), Compressor::default());
    let (mut previous, mut separator): (&[u8], _) = (&[], Vec::new());
    let mut sorted = sorted.peekable();
    while let Some(string) = sorted.next() {
        let mut shared = common_prefix(previous, string);
        if page.lengths.is_empty() {
            separator = string[..string.len().min(shared + 1)].to_vec();
            shared = 0;
        }
        page.text.extend_from_slice(&string[shared..]);
        page.lengths.push(string.len() as u32);
        page.shared.push(shared as u32);
        strings.raw_bytes += string.len() as u64;
        previous = string;
        if page.text.len() >= SORTED_PAGE_BYTES || page.lengths.len() == PAGE_STRINGS || sorted.peek().is_none() {
            write_page(&mut strings, &page, std::mem::take(&mut separator), None, &mut compressor, sink)?;
            page.text.clear();
            page.lengths.clear();
            page.shared.clear();
        }
    }
    Ok(strings)
}

#[inline]
fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    let mut same = 0;
    for (&a, &b) in words {
        let difference = u64::from_le_bytes(a) ^ u64::from_le_bytes(b);
        if difference != 0 {
            return same + difference.trailing_zeros() as usize / 8;
        }
        same += 8;
    }
    same + a[same..].iter().zip(&b[same..]).take_while(|(a, b)| a == b).count()
}

fn write_page(
    strings: &mut Strings,
    page: &PageBuffer,
    separator: Vec<u8>,
    fsst: Option<&fsst::Compressor>,
    compressor: &mut Compressor,
    sink: &mut Sink,
) -> Result<()> {
    let mut body = Vec::with_capacity(page.text.len() + page.lengths.len() * 4 + 64);
    let compressible = page.encode(fsst, &mut body);
    let at = if compressible { sink.block(&body, compressor) } else { sink.block(&body, &mut Compressor::never()) }?;
    strings.pages.push(PageEntry { at, first: strings.count, separator });
    strings.count += page.lengths.len() as u32;
    Ok(())
}

/// Writes strings in the order given.
#[derive(Default)]
pub(super) struct StringWriter {
    strings: Strings,
    open: PageBuffer,
    waiting: Vec<PageBuffer>,
    waiting_bytes: usize,
    fsst: Option<fsst::Compressor>,
    compressor: Compressor,
}

impl StringWriter {
    #[inline]
    pub fn push(&mut self, string: &[u8], sink: &mut Sink) -> Result<()> {
        self.open.text.extend_from_slice(string);
        self.open.lengths.push(string.len() as u32);
        if self.open.text.len() >= PAGE_BYTES || self.open.lengths.len() == PAGE_STRINGS {
            self.close_page(sink)?;
        }
        Ok(())
    }

    fn close_page(&mut self, sink: &mut Sink) -> Result<()> {
        let (text, lengths) = (Vec::with_capacity(PAGE_BYTES + 1024), Vec::with_capacity(self.open.lengths.len() + 64));
        let page = std::mem::replace(&mut self.open, PageBuffer { text, lengths, shared: Vec::new() });
        self.waiting_bytes += page.text.len();
        self.waiting.push(page);
        if self.waiting_bytes >= RUN_BYTES {
            if self.strings.pages.is_empty() {
                self.fsst = train_if_better(&self.waiting)?;
                self.strings.symbols = self.fsst.as_ref().map(SymbolTable::stored).unwrap_or_default();
            }
            self.write_waiting(sink)?;
        }
        Ok(())
    }

    fn write_waiting(&mut self, sink: &mut Sink) -> Result<()> {
        for page in self.waiting.drain(..) {
            self.strings.raw_bytes += page.text.len() as u64;
            write_page(&mut self.strings, &page, Vec::new(), self.fsst.as_ref(), &mut self.compressor, sink)?;
        }
        self.waiting_bytes = 0;
        Ok(())
    }

    pub fn finish(mut self, sink: &mut Sink) -> Result<Strings> {
        if !self.open.lengths.is_empty() {
            self.waiting.push(std::mem::take(&mut self.open));
        }
        self.write_waiting(sink)?;
        Ok(self.strings)
    }
}

/// An FSST table for these pages, unless zstd makes them much smaller: FSST decodes several times as fast.
fn train_if_better(pages: &[PageBuffer]) -> Result<Option<fsst::Compressor>> {
    let trial = &pages[pages.len() / 2];
    if trial.is_hex() {
        return Ok(None);
    }
    let text = &trial.text[..trial.text.len().min(PAGE_BYTES)];
    let Some(zstd) = Compressor::default().compress(text)?.filter(|zstd| zstd.len() * 5 > text.len()) else {
        return Ok(None);
    };
    let fsst = fsst::Compressor::train(&pages.iter().flat_map(|page| page.text.chunks(512)).collect());
    Ok((fsst.compress(text).len() * 10 < (zstd.len() * 13).min(text.len() * 9)).then_some(fsst))
}
