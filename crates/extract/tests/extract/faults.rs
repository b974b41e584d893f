//! Programs that crash, hang, or break the protocol.

use std::time::Duration;

use shardmill_extract::Error;

use crate::support::Pool;

const CRASH: &str = "if n == 2500: open('tries', 'a').write('x\\n'); print('bad face', file=sys.stderr); os._exit(7)";

#[test]
fn a_row_that_crashes_is_tried_three_times_and_listed_with_stderr() {
    let pool = Pool::python(CRASH);
    let outcome = pool.run(5000).unwrap();
    outcome.is_identity(5000, &[2500]);
    assert!(outcome.failures[&2500].contains("exit status 7") && outcome.failures[&2500].contains("bad face"));
    assert_eq!(pool.lines("tries").len(), 3);
}

#[test]
fn no_other_row_is_charged_for_a_crash_even_if_its_answer_was_lost() {
    let mut pool = Pool::python(CRASH).buffered();
    pool.program.options.retries = Some(0);
    pool.run(5000).unwrap().is_identity(5000, &[2500]);
}

#[test]
fn a_row_that_hangs_is_isolated() {
    let mut pool = Pool::python("if n == 700: time.sleep(600)");
    (pool.program.options.row_timeout, pool.program.options.retries) = (Some(Duration::from_secs(1)), Some(1));
    let outcome = pool.run(3000).unwrap();
    outcome.is_identity(3000, &[700]);
    assert!(outcome.failures[&700].contains("--row-timeout 1s"));
}

#[test]
fn a_row_that_takes_too_much_memory_is_isolated() {
    let mut pool = Pool::python("if n == 3: held = b'x' * (150 << 20); time.sleep(600)");
    (pool.program.options.worker_memory, pool.program.options.retries) = (Some(100 << 20), Some(0));
    let outcome = pool.run(20).unwrap();
    outcome.is_identity(20, &[3]);
    assert!(outcome.failures[&3].contains("--worker-memory 100MB"));
}

#[test]
fn an_error_is_retried() {
    let pool = Pool::python(
        "if n == 4 or (n == 9 and not os.path.exists('seen')):\n \
         open('seen' if n == 9 else 'tries', 'a').write('x\\n'); print(json.dumps({'id': id, 'error': 'no'})); continue",
    );
    let outcome = pool.run(50).unwrap();
    outcome.is_identity(50, &[4]);
    assert_eq!((outcome.failures[&4].as_str(), pool.lines("tries").len()), ("no", 3));
}

#[test]
fn skipped_rows_fail_and_shift_nothing() {
    let outcome = Pool::python("if n % 100 == 99: continue").run(1000).unwrap();
    outcome.is_identity(1000, &(99..1000).step_by(100).collect::<Vec<_>>());
    assert!(outcome.failures[&99].contains("gave no answer"));
}

#[test]
fn repeated_and_invented_ids_and_stray_text_end_the_job() {
    for body in ["if n == 5: print(json.dumps({'id': id, 'value': 0}))", "id += 1000", "print('loading')"] {
        assert!(matches!(Pool::python(body).run(20), Err(Error::Protocol(_))), "{body}");
    }
}

#[test]
fn a_program_that_cannot_start_ends_the_job() {
    let error = Pool::shell("no-such-program").run(1).unwrap_err();
    assert!(matches!(&error, Error::Startup(why) if why.contains("no-such-program")), "{error}");
    let mut pool = Pool::shell("sleep 600");
    pool.program.options.startup_timeout = Some(Duration::from_millis(100));
    assert!(pool.run(1).unwrap_err().to_string().contains("--startup-timeout 100ms"));
}

#[test]
fn a_program_that_fails_on_everything_ends_the_job_unless_that_is_tiny() {
    for body in ["raise ValueError('broken')", "print(json.dumps({'id': id, 'error': 'broken'})); continue"] {
        let error = Pool::python(body).run(1_000_000).unwrap_err();
        assert!(matches!(&error, Error::FailsOnEverything { first, .. } if first.contains("broken")), "{error}");
        Pool::python(body).run(2).unwrap().is_identity(2, &[0, 1]);
    }
}
