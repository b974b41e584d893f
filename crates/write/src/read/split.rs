//! Divides sources into tasks of even size: a large file into many, and many small files into one.

use shardmill_formats::{Opener, Part, Source};
use shardmill_schema::MAX_SHARD_ROWS;

use super::Input;
use crate::{Result, Runner};

/// Row counts are estimates, and a task that overruns a shard leaves a tiny second one.
const TASK_ROWS: f64 = MAX_SHARD_ROWS as f64 * 0.94;
/// Below this share of a full task, another thread saves less than another shard costs.
const SMALLEST_TASK: f64 = 1.0 / 32.0;

const MOST_TASKS: usize = 1 << 20;

/// The parts of one task, and their work.
#[derive(Clone, Default)]
pub(crate) struct Share {
    pub parts: Vec<Part>,
    pub work: u64,
}

/// Decompresses the sources that would otherwise keep one thread busy long after the others.
/// The rest are decompressed as they are read, and need no room on disk.
pub(crate) fn unpack_large(inputs: &mut [Input], opener: &Opener, runner: &Runner) -> Result<()> {
    if runner.has_engine() {
        // Workers cannot read this machine's spool, so each compressed source is one task.
        return Ok(());
    }
    let total: u64 = inputs.iter().map(|input| input.source.work()).sum();
    let fair_share = (total as f64 / runner.threads() as f64).max(runner.task_bytes() as f64 * SMALLEST_TASK);
    let is_large = |source: &Source| source.extent().is_none() && source.work() as f64 > fair_share * 1.25;
    let unpacked =
        runner.map(inputs, |input| Ok(is_large(&input.source).then(|| opener.unpack(&input.source)).transpose()?))?;
    for (input, source) in inputs.iter_mut().zip(unpacked) {
        if let Some(source) = source {
            input.source = source;
        }
    }
    Ok(())
}

pub(crate) fn split(inputs: &[Input], runner: &Runner) -> Vec<Share> {
    let work_left = |Input { source, from }: &Input| source.work().saturating_sub(*from) as f64;
    // In full tasks, by bytes or by rows, whichever is more.
    let size = |input: &Input| {
        work_left(input)
            * f64::max(1.0 / runner.task_bytes() as f64, 1.0 / (input.source.work_per_row() as f64 * TASK_ROWS))
    };
    let total: f64 = inputs.iter().map(size).sum();
    // A damaged file may declare any size, so its real one sets a bound.
    let most = inputs.iter().map(|input| input.source.stored_bytes() as usize / 8).sum::<usize>().clamp(1, MOST_TASKS);
    let count = match runner.least_tasks() {
        Some(least) => least.max(total.ceil() as usize).min(most),
        None => {
            let even = (total.ceil() as usize).min(most).next_multiple_of(runner.threads());
            even.min((total / SMALLEST_TASK) as usize)
        }
    }
    .max(1);
    let each = (total / count as f64).max(f64::MIN_POSITIVE);

    let mut shares = vec![Share::default(); count];
    let mut add = |middle: f64, part: Part, work: f64| {
        let share = &mut shares[((middle / each) as usize).min(count - 1)];
        share.parts.push(part);
        share.work = share.work.saturating_add(work as u64);
    };
    let mut done = 0.0;
    for (index, input) in inputs.iter().enumerate() {
        let (source, size) = (&input.source, size(input));
        let mut part = source.part_from(index, input.from);
        // How much of the source the parts so far hold.
        let mut taken = 0.0;
        let extent = source.extent().unwrap_or(0).saturating_sub(input.from) as f64;
        let borders = ((done / each) as usize + 1..count).map(|task| (task as f64 * each - done) / size);
        for border in borders.take_while(|&border| border < 1.0 && extent > 0.0 && size > each / 4.0) {
            let cut = source.boundary_near(input.from + (extent * border) as u64, (extent * each / size / 8.0) as u64);
            let fraction = cut.saturating_sub(input.from) as f64 / extent;
            if fraction > taken && fraction < 1.0 {
                let rest = Part {
                    source: index,
                    range: cut..part.range.end,
                    first_record: (!source.is_text()).then_some(cut),
                };
                part.range.end = cut;
                add(done + size * (taken + fraction) / 2.0, part, work_left(input) * (fraction - taken));
                (part, taken) = (rest, fraction);
            }
        }
        add(done + size * (taken + 1.0) / 2.0, part, work_left(input) * (1.0 - taken));
        done += size;
    }
    shares.retain(|share| !share.parts.is_empty());
    shares
}
