//! Writes in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Mysql;
use crate::{ADMIN, OrFail, PASSWORD, Session, SqlError, wait_until};

/// Leaves a small machine time for the rest of the test.
const PAUSE: Duration = Duration::from_millis(3);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);

/// Lost connection, shutdown, lock wait, deadlock, read-only, and interrupted.
const PASSING_ERRORS: [u16; 6] = [0, 1053, 1205, 1213, 1290, 1317];

/// A client that writes until it is stopped or dropped, and reconnects when the server restarts.
pub struct Load {
    progress: Arc<Progress>,
    writer: Option<JoinHandle<Result<(), SqlError>>>,
}

#[derive(Default)]
struct Progress {
    committed: AtomicU64,
    stopping: AtomicBool,
}

impl Mysql {
    /// Inserts, updates and deletes in `traffic.entries` and `traffic.totals`, such that a
    /// transaction that is lost, repeated or reordered leaves different data.
    #[track_caller]
    pub fn load(&self) -> Load {
        self.exec(
            "CREATE DATABASE IF NOT EXISTS traffic CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci;
             CREATE TABLE IF NOT EXISTS traffic.entries (id BIGINT AUTO_INCREMENT PRIMARY KEY, n BIGINT, note TEXT);
             CREATE TABLE IF NOT EXISTS traffic.totals (id INT PRIMARY KEY, writes BIGINT, digest BIGINT)",
        );
        self.load_with(|n| {
            format!(
                "BEGIN;
                 INSERT INTO traffic.entries (n, note) VALUES ({n}, REPEAT('entry {n} ', {n} % 50));
                 DELETE FROM traffic.entries WHERE id = CAST(LAST_INSERT_ID() AS SIGNED) - 3 AND {n} % 5 = 0;
                 INSERT INTO traffic.totals VALUES ({n} % 10, 1, {n})
                   ON DUPLICATE KEY UPDATE writes = writes + 1, digest = (digest * 31 + {n}) % 1000000007;
                 COMMIT"
            )
        })
    }

    /// Runs `sql(0)`, `sql(1)` and so on. One that a crash or a deadlock interrupts is not retried.
    pub fn load_with(&self, mut sql: impl FnMut(u64) -> String + Send + 'static) -> Load {
        let (port, progress) = (self.port(), Arc::new(Progress::default()));
        let shared = progress.clone();
        let writer = thread::spawn(move || {
            let mut numbers = 0..;
            let mut write_until_stopped = || {
                let mut session = Session::try_connect(port, ADMIN, PASSWORD)?;
                for n in numbers.by_ref().take_while(|_| !shared.stopping.load(SeqCst)) {
                    session.try_exec(&sql(n))?;
                    shared.committed.fetch_add(1, SeqCst);
                    thread::sleep(PAUSE);
                }
                Ok::<_, SqlError>(())
            };
            while !shared.stopping.load(SeqCst) {
                match write_until_stopped() {
                    Err(error) if PASSING_ERRORS.contains(&error.code) => {
                        thread::sleep(PAUSE_AFTER_ERROR)
                    }
                    result => return result,
                }
            }
            Ok(())
        });
        Load { progress, writer: Some(writer) }
    }
}

impl Load {
    /// How many writes the server has confirmed.
    pub fn committed(&self) -> u64 {
        self.progress.committed.load(SeqCst)
    }

    /// Waits for `count` more writes.
    #[track_caller]
    pub fn wait_for_more(&self, count: u64) {
        let goal = self.committed() + count;
        wait_until("the load has written more", || {
            assert!(
                self.writer.as_ref().is_some_and(|writer| !writer.is_finished()),
                "the load has failed"
            );
            self.committed() >= goal
        });
    }

    /// Lets the write under way finish, and returns how many the server confirmed.
    #[track_caller]
    pub fn stop(mut self) -> u64 {
        self.finish().or_fail("keep up the load");
        self.committed()
    }

    fn finish(&mut self) -> Result<(), SqlError> {
        self.progress.stopping.store(true, SeqCst);
        let panicked = |_| Err(SqlError { code: 0, message: "the writer panicked".to_owned() });
        self.writer.take().map_or(Ok(()), |writer| writer.join().unwrap_or_else(panicked))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.stopping.store(true, SeqCst);
        // A write that is stuck must not hold up the test's failure.
        if self.writer.as_ref().is_some_and(JoinHandle::is_finished)
            && let Err(error) = self.finish()
        {
            eprintln!("the load failed: {error}");
        }
    }
}
