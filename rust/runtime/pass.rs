//! Runs a *pass*, one sweep over the data: tasks run on any thread, and their results
//! merge in task order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use fearless_simd::Level;

use super::pool;
use crate::error::{Error, Result};

/// Below this many multiply-adds, waking a worker costs more than it saves.
const WORTH_THREADS: usize = 1 << 20;
/// How long a thread busy-waits for a task to end or a pass to begin. Sleeping instead would add
/// tens of microseconds.
const SPIN: Duration = Duration::from_micros(200);

/// Counts the multithreaded passes, so that a waiting worker can see a new one begin.
static PASSES: AtomicUsize = AtomicUsize::new(0);

/// What a routine may use: a SIMD instruction set, some threads, and a check for interrupts.
///
/// It is not `Sync`, so it cannot be shared between threads. That keeps every outer loop on the
/// calling thread, the only one that can see Ctrl-C. Each task gets its own one-thread `Runtime`.
#[derive(Clone, Copy)]
pub struct Runtime<'a> {
    pub level: Level,
    threads: usize,
    poll: &'a dyn Fn() -> Result<()>,
}

impl<'a> Runtime<'a> {
    pub fn new(level: Level, threads: usize) -> Self {
        Self {
            level,
            threads,
            poll: &|| Ok(()),
        }
    }

    /// Sets the check for interrupts. `poll` is called between tasks, and its error ends the pass.
    pub fn polling(self, poll: &'a dyn Fn() -> Result<()>) -> Self {
        Self { poll, ..self }
    }

    /// Call this in any loop that can run for long outside a pass.
    pub fn check_interrupt(&self) -> Result<()> {
        (self.poll)()
    }

    /// Runs `work` on every task and hands the results to `merge` in task order.
    ///
    /// `cost` is the rough number of multiply-adds in the whole pass. If several tasks fail, the
    /// error of the earliest in task order is returned. Tasks may carry disjoint `&mut` slices of
    /// an output.
    pub fn reduce<T: Send, S: Send>(
        &self,
        tasks: impl Iterator<Item = T> + Send,
        cost: usize,
        work: impl Fn(&Runtime, T) -> Result<S> + Sync,
        mut merge: impl FnMut(S),
    ) -> Result<()> {
        let alone = Runtime {
            threads: 1,
            ..*self
        };
        let queue = Mutex::new(tasks.enumerate());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        // `share` takes the closures as `dyn` references, so it is compiled once for each result
        // type, not once for each caller.
        let run_next = |runtime: &Runtime| next().map(|(index, task)| (index, work(runtime, task)));
        if self.threads > 1 && cost >= WORTH_THREADS {
            return self.share(&run_next, &mut merge);
        }
        while let Some((_, result)) = run_next(&alone) {
            merge(result?);
            self.check_interrupt()?;
        }
        Ok(())
    }

    /// As [`Self::reduce`], for tasks that write their own output.
    pub fn for_each<T: Send>(
        &self,
        tasks: impl Iterator<Item = T> + Send,
        cost: usize,
        work: impl Fn(&Runtime, T) -> Result<()> + Sync,
    ) -> Result<()> {
        self.reduce(tasks, cost, work, |()| {})
    }

    /// As [`Self::reduce`], keeping every result.
    pub fn map<T: Send, S: Send>(
        &self,
        tasks: impl Iterator<Item = T> + Send,
        cost: usize,
        work: impl Fn(&Runtime, T) -> Result<S> + Sync,
    ) -> Result<Vec<S>> {
        let mut results = Vec::new();
        self.reduce(tasks, cost, work, |result| results.push(result))?;
        Ok(results)
    }

    fn share<S: Send>(&self, run_next: &RunNext<S>, merge: &mut dyn FnMut(S)) -> Result<()> {
        let (level, n_workers) = (self.level, self.threads - 1);
        let failed = AtomicBool::new(false);
        let still_wanted = || {
            if failed.load(Relaxed) {
                Err(Error::Abandoned)
            } else {
                Ok(())
            }
        };
        let (pool, pass) = (
            pool::with_workers(n_workers)?,
            PASSES.fetch_add(1, Relaxed) + 1,
        );
        let outcome = pool.in_place_scope(|scope| {
            // Limit the channel's capacity, so that unmerged results do not pile up in memory.
            let (sender, receiver) = mpsc::sync_channel(8 * n_workers);
            for _ in 0..n_workers {
                let sender = sender.clone();
                scope.spawn(move |_| {
                    let runtime = Runtime::new(level, 1).polling(&still_wanted);
                    while let Some(done) = run_next(&runtime) {
                        if sender.send(done).is_err() {
                            break;
                        }
                    }
                });
            }
            drop(sender);
            let outcome = self.work_and_merge(run_next, receiver, merge);
            failed.store(outcome.is_err(), Relaxed);
            outcome
        });
        // Keep the workers awake briefly: another pass usually follows at once, and waking them
        // is slow.
        pool.spawn_broadcast(move |_| {
            let idle_since = Instant::now();
            while PASSES.load(Relaxed) == pass && idle_since.elapsed() < SPIN {
                std::thread::yield_now();
            }
        });
        outcome
    }

    /// The calling thread's part in a pass: it runs tasks too, and does all the merging.
    fn work_and_merge<S>(
        &self,
        run_next: &RunNext<S>,
        from_workers: Receiver<Done<S>>,
        merge: &mut dyn FnMut(S),
    ) -> Result<()> {
        let (mut early, mut due) = (BTreeMap::new(), 0);
        let mut accept = |(index, result): Done<S>| -> Result<()> {
            early.insert(index, result);
            while let Some(result) = early.remove(&due) {
                merge(result?);
                due += 1;
            }
            Ok(())
        };
        while let Some((index, result)) = run_next(&Runtime {
            threads: 1,
            ..*self
        }) {
            if let Err(interrupt @ Error::Caller(_)) = result {
                return Err(interrupt);
            }
            accept((index, result))?;
            from_workers.try_iter().try_for_each(&mut accept)?;
            self.check_interrupt()?;
        }
        let idle_since = Instant::now();
        loop {
            let patience = if idle_since.elapsed() < SPIN { 0 } else { 20 };
            match from_workers.recv_timeout(Duration::from_millis(patience)) {
                Ok(done) => accept(done)?,
                Err(RecvTimeoutError::Timeout) => self.check_interrupt()?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }
}

/// A task's position and its result.
type Done<S> = (usize, Result<S>);
/// Takes the next task, if any is left, and runs it.
type RunNext<'a, S> = dyn Fn(&Runtime) -> Option<Done<S>> + Sync + 'a;

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    fn on(threads: usize) -> Runtime<'static> {
        Runtime::new(Level::new(), threads)
    }

    #[test]
    fn results_merge_in_order_however_long_tasks_take() {
        for threads in [1, 2, 5] {
            let order = on(threads).map(0..60_u64, usize::MAX, |_, task| {
                thread::sleep(Duration::from_micros(task * 7919 % 500));
                Ok(task)
            });
            assert_eq!(order.unwrap(), (0..60).collect::<Vec<_>>());
        }
    }

    #[test]
    fn only_large_passes_leave_the_calling_thread() {
        let threads_used = |cost| {
            let ids = on(3).map(0..30, cost, |_, _| {
                thread::sleep(Duration::from_millis(2));
                Ok(thread::current().id())
            });
            ids.unwrap()
                .into_iter()
                .collect::<std::collections::HashSet<_>>()
                .len()
        };
        assert_eq!(threads_used(10), 1);
        assert!(threads_used(usize::MAX) > 1);
    }

    #[test]
    fn the_first_failure_in_order_is_reported() {
        let outcome = on(4).for_each(0..100, usize::MAX, |_, task| match task {
            ..7 => Ok(()),
            _ => Err(Error::Invalid(task.to_string())),
        });
        assert_eq!(outcome.unwrap_err().to_string(), "7");
    }

    #[test]
    fn an_interrupt_reaches_tasks_on_every_thread() {
        let started = AtomicUsize::new(0);
        let poll = || match started.load(Relaxed) {
            ..3 => Ok(()),
            _ => Err(Error::Caller("stop".into())),
        };
        let outcome = on(3)
            .polling(&poll)
            .for_each(0..1000, usize::MAX, |runtime, _| {
                started.fetch_add(1, Relaxed);
                loop {
                    runtime.check_interrupt()?;
                }
            });
        assert_eq!(outcome.unwrap_err().to_string(), "stop");
        assert_eq!(started.into_inner(), 3);
    }
}
