//! Encodes a result batch by batch on the caller's thread, for callers that cannot block.

use std::mem::take;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;

use super::WriteError;
use super::columnar::{cast_batch, without_views};
use super::text::Layout;

pub struct Encoder(Form);

enum Form {
    Text { layout: Layout, out: Vec<u8>, skips_comma: bool },
    Arrow { schema: SchemaRef, stream: Box<StreamWriter<Vec<u8>>> },
}

impl Encoder {
    pub fn json(schema: &SchemaRef) -> Self {
        Self::text(Layout::json(schema))
    }

    pub fn csv(schema: &SchemaRef, for_spreadsheet: bool) -> Self {
        Self::text(Layout::delimited(schema, b',', for_spreadsheet))
    }

    /// The IPC stream format.
    pub fn arrow(schema: &SchemaRef) -> Result<Self, WriteError> {
        let schema = Arc::new(without_views(schema));
        let stream = Box::new(StreamWriter::try_new(Vec::new(), &schema)?);
        Ok(Self(Form::Arrow { schema, stream }))
    }

    fn text(mut layout: Layout) -> Self {
        Self(Form::Text { out: take(&mut layout.header), skips_comma: layout.is_one_document, layout })
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<(), WriteError> {
        match &mut self.0 {
            _ if batch.num_rows() == 0 => {}
            Form::Text { layout, out, skips_comma } => {
                out.extend_from_slice(&layout.encode(batch)?[usize::from(take(skips_comma))..]);
            }
            Form::Arrow { schema, stream } => stream.write(&cast_batch(batch, schema)?)?,
        }
        Ok(())
    }

    /// What has been encoded and not yet taken away.
    pub fn output(&mut self) -> &mut Vec<u8> {
        match &mut self.0 {
            Form::Text { out, .. } => out,
            Form::Arrow { stream, .. } => stream.get_mut(),
        }
    }

    /// Marks the end. JSON gets the further `members`, each of which starts with a comma.
    pub fn finish(&mut self, members: &[u8]) -> Result<(), WriteError> {
        match &mut self.0 {
            Form::Text { layout, out, .. } if layout.is_one_document => {
                [b"]", members, b"}\n"].into_iter().for_each(|part| out.extend_from_slice(part));
            }
            Form::Text { .. } => {}
            Form::Arrow { stream, .. } => stream.finish()?,
        }
        Ok(())
    }
}
