//! What the fuzz targets share. Run one with `cargo +nightly fuzz run --dev delimited -- -max_total_time=60`.

use std::io::Write;

use shardmill_formats::{
    Assignment, Batch, Decoder, Demand, Error, Format, Inference, Location, Opener, PartReport, ReadOptions, Spool,
};

pub fn options(format: Format) -> ReadOptions {
    ReadOptions { format: Some(format), ..ReadOptions::default() }
}

/// Reads `content` as a load does, and checks what must hold of any input. `None` if it is refused as a whole.
pub fn read(content: &[u8], options: ReadOptions, mut known: Inference) -> Option<(Vec<Batch>, PartReport)> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content).unwrap();
    let opener = Opener::new(options, Spool::new(std::env::temp_dir())).unwrap();
    let source = opener.open(&Location::File(file.path().into())).ok()?;
    let assignment = Assignment { demand: Demand::Everything, tolerated: u64::MAX, digests: true };
    for _ in 0..30 {
        let (mut decoder, mut batches) = (Decoder::new(opener.options(), &known, &assignment), Vec::new());
        let keep = &mut |batch| -> Result<(), Error> {
            batches.push(batch);
            Ok(())
        };
        let report =
            decoder.read(&source, &source.part_from(0, 0), keep).ok().filter(|report| report.problem.is_none())?;
        let (is_spoiled, findings) = (decoder.is_spoiled(), decoder.finish());
        known.learn(&findings);
        if !is_spoiled && findings.stand(&known) {
            assert_eq!(report.tally.rows, batches.iter().map(|batch| u64::from(batch.rows)).sum::<u64>());
            assert_eq!(report.tally.digest, source.digests(&[]).unwrap().0);
            batches.iter().for_each(check);
            return Some((batches, report));
        }
    }
    panic!("the types never settle");
}

fn check(batch: &Batch) {
    for column in &batch.columns {
        // This also checks the text that the readers hand to Arrow as valid.
        column.values.to_data().validate_full().unwrap();
        assert_eq!(column.values.data_type(), &column.column_type.arrow());
        assert_eq!(column.values.len(), column.rows.as_ref().map_or(batch.rows as usize, Vec::len));
        assert!(column.rows.iter().all(|rows| rows.is_sorted_by(|a, b| a < b)));
        assert_eq!(column.dense(batch.rows).len(), batch.rows as usize);
    }
}
