//! Worker threads that survive `fork`.
//!
//! Rayon's global pool hangs in a forked child process, where its worker threads do not exist. This
//! pool is rebuilt when the process id changes. It is also thread-local, so a child inherits no
//! held lock and concurrent callers do not wait for each other.

use std::cell::RefCell;
use std::rc::Rc;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::error::Result;

struct Owned {
    process: u32,
    pool: Rc<ThreadPool>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            // In a forked child, leak the pool. Shutting it down could wait forever on locks that
            // the parent's workers held at the fork.
            std::mem::forget(Rc::clone(&self.pool));
        }
    }
}

thread_local! {
    static CURRENT: RefCell<Option<Owned>> = const { RefCell::new(None) };
}

pub fn with_workers(n_workers: usize) -> Result<Rc<ThreadPool>> {
    let process = std::process::id();
    CURRENT.with_borrow_mut(|current| match current {
        Some(owned)
            if owned.process == process && owned.pool.current_num_threads() == n_workers =>
        {
            Ok(Rc::clone(&owned.pool))
        }
        _ => {
            let builder = ThreadPoolBuilder::new().thread_name(|i| format!("consensio-{i}"));
            let pool = Rc::new(builder.num_threads(n_workers).build()?);
            *current = Some(Owned {
                process,
                pool: Rc::clone(&pool),
            });
            Ok(pool)
        }
    })
}
