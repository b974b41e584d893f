//! Removes templates from a person's XML, and leaves every other byte as it is.

use quick_xml::Reader;
use quick_xml::events::Event;
use xxhash_rust::xxh3::xxh3_64;

/// Says that so many templates may be removed from this XML, and from no other.
pub(super) fn permit(xml: &[u8], templates: usize) -> Vec<u8> {
    format!("{:016x} {templates}", xxh3_64(xml)).into_bytes()
}

pub(super) fn permitted(permit: &[u8], xml: &[u8]) -> Option<usize> {
    std::str::from_utf8(permit).ok()?.strip_prefix(&format!("{:016x} ", xxh3_64(xml)))?.parse().ok()
}

/// The XML without the elements whose path ends with `path`, such as `finger/template`, and how many those were.
pub(super) fn without(xml: &[u8], path: &str) -> Result<(Vec<u8>, usize), Box<dyn std::error::Error>> {
    let whole = std::str::from_utf8(xml)?;
    let text = whole.trim_start_matches('\u{feff}');
    let wanted: Vec<_> = path.split('/').filter(|name| !name.is_empty()).map(str::to_owned).collect();
    let (mut reader, mut open) = (Reader::from_str(text), Vec::new());
    let (mut kept, mut copied, mut count) = (Vec::new(), 0, 0);
    let position = |reader: &Reader<&[u8]>| whole.len() - text.len() + reader.buffer_position() as usize;
    loop {
        let start = position(&reader);
        let (tag, has_content) = match reader.read_event()? {
            Event::Start(tag) => (tag, true),
            Event::Empty(tag) => (tag, false),
            Event::End(_) => {
                open.pop();
                continue;
            }
            Event::Eof if open.is_empty() => return Ok(([&kept, &xml[copied..]].concat(), count)),
            Event::Eof => return Err("it ends inside an element".into()),
            _ => continue,
        };
        open.push(tag.local_name().as_ref().to_owned());
        // The root is never a template, so something always remains.
        let is_template = open.len() > 1 && !wanted.is_empty() && open.ends_with(&wanted);
        if is_template {
            if has_content {
                reader.read_to_end(tag.name())?;
            }
            kept.extend_from_slice(&xml[copied..start]);
            (copied, count) = (position(&reader), count + 1);
        }
        if is_template || !has_content {
            open.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_named_elements_go() {
        let xml = "\u{feff}<p>é <g:finger i='1'><t><x/>A</t>&amp;<t/></g:finger><face><t>B</t></face><!-- <t> --></p>";
        let rest = "\u{feff}<p>é <g:finger i='1'>&amp;</g:finger><face><t>B</t></face><!-- <t> --></p>";
        assert_eq!(super::without(xml.as_bytes(), "finger/t").unwrap(), (rest.into(), 2));
        assert!(super::without(b"<p><finger><t>A</t>", "finger/t").is_err());
    }
}
