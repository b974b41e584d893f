//! Buffering, sharing the work, and the ends of a pool.

use std::time::{Duration, Instant};

use shardmill_extract::{Error, start};

use crate::support::{Pool, collect, numbers};

#[test]
fn a_fast_program_answers_every_row() {
    Pool::shell(r#"sed 's/"row":{"n":\(.*\)}}/"value":\1}/'"#).run(200_000).unwrap().is_identity(200_000, &[]);
}

#[test]
fn a_loop_that_never_flushes_answers_an_idle_feed_without_a_restart() {
    let pool = Pool::python("pass");
    let (mut feed, mut answers) = start(&pool.program).unwrap();
    for _ in 0..5 {
        feed.send(&numbers(1)).unwrap();
        assert_eq!(collect(&mut answers, 1).unwrap().values.len(), 1);
    }
    assert_eq!(pool.lines("starts"), ["0"]);
}

#[test]
fn a_flush_gets_the_answers_out_of_any_buffer() {
    let pool = Pool::python("pass").buffered();
    let (mut feed, mut answers) = start(&pool.program).unwrap();
    feed.send(&numbers(1000)).unwrap();
    feed.flush();
    collect(&mut answers, 1000).unwrap().is_identity(1000, &[]);
}

#[test]
fn a_few_slow_rows_are_shared_evenly() {
    let mut pool = Pool::python("time.sleep(0.4); value = os.environ['SHARDMILL_WORKER']");
    pool.program.options.workers = Some(4);
    let mut workers: Vec<String> = pool.run(4).unwrap().values.into_values().collect();
    workers.sort();
    assert_eq!(workers, ["=0", "=1", "=2", "=3"]);
}

#[test]
fn the_rate_limit_holds_for_all_workers_together() {
    let mut pool = Pool::python("pass");
    pool.program.options.rate = Some(100.0);
    let start = Instant::now();
    pool.run(60).unwrap().is_identity(60, &[]);
    assert!(start.elapsed() > Duration::from_millis(500));
}

#[test]
fn stopping_keeps_all_finished_work() {
    let pool = Pool::python("time.sleep(0.002); open('done', 'a').write('x\\n')").buffered();
    let (mut feed, mut answers) = start(&pool.program).unwrap();
    feed.send(&numbers(50_000)).unwrap();
    let before = collect(&mut answers, 1).unwrap().values.len();
    answers.stop();
    let all = before + collect(&mut answers, usize::MAX).unwrap().values.len();
    assert!(all < 50_000 && all == pool.lines("done").len(), "{all}");
    assert!(matches!(feed.send(&numbers(1)), Err(Error::Stopped)));
}
