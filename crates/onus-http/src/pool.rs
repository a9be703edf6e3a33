//! Connections of any kind, for the threads of a server to share.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use onus_core::Result;

const MOST_IDLE: usize = 64;

pub struct Pool<T> {
    idle: Mutex<Vec<T>>,
    /// How many more threads may be inside `with`.
    turns: Mutex<usize>,
    freed: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Turn<'a, T>(&'a Pool<T>);

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        *lock(&self.0.turns) += 1;
        self.0.freed.notify_one();
    }
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self::of_at_most(usize::MAX)
    }
}

impl<T> Pool<T> {
    /// While so many are in use through [`Pool::with`], the next caller waits.
    pub fn of_at_most(most: usize) -> Self {
        Self {
            idle: Mutex::default(),
            turns: most.into(),
            freed: Condvar::new(),
        }
    }

    pub fn take(&self, open: impl FnOnce() -> Result<T>) -> Result<T> {
        let idle = lock(&self.idle).pop();
        idle.map_or_else(open, Ok)
    }

    pub fn put(&self, item: T) {
        let mut idle = lock(&self.idle);
        if idle.len() < MOST_IDLE {
            idle.push(item);
        }
    }

    pub fn with<R>(
        &self,
        open: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&mut T) -> Result<R>,
    ) -> Result<R> {
        *self
            .freed
            .wait_while(lock(&self.turns), |turns| *turns == 0)
            .unwrap_or_else(PoisonError::into_inner) -= 1;
        let _turn = Turn(self);
        let mut item = self.take(open)?;
        let result = work(&mut item);
        self.put(item);
        result
    }
}
