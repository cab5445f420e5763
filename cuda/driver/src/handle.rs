//! Handles. Each is a number that is never used again, so a stale or wild one is an error.

use std::any::Any;
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use abi::{Result, Status};

use crate::lock;

static OBJECTS: Mutex<BTreeMap<usize, Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());

#[repr(transparent)]
pub struct Handle<T>(pub usize, PhantomData<fn() -> T>);

impl<T: Any + Send + Sync> Handle<T> {
    pub const NULL: Self = Self::from_raw(0);

    pub const fn from_raw(number: usize) -> Self {
        Self(number, PhantomData)
    }

    /// A handle that names nothing yet.
    pub fn reserve() -> Self {
        // Small numbers stand for the default streams.
        static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
        Self::from_raw(NEXT.fetch_add(16, Ordering::Relaxed))
    }

    pub fn new(object: T) -> Self {
        Self::reserve().assign(object)
    }

    pub fn assign(self, object: T) -> Self {
        lock(&OBJECTS).insert(self.0, Arc::new(object));
        self
    }

    pub fn get(self) -> Result<Arc<T>> {
        let object = lock(&OBJECTS).get(&self.0).cloned();
        object.and_then(|object| object.downcast().ok()).ok_or(Status::INVALID_HANDLE)
    }

    pub fn remove(self) -> Result<Arc<T>> {
        let object = self.get()?;
        lock(&OBJECTS).remove(&self.0).map(|_| object).ok_or(Status::INVALID_HANDLE)
    }

    /// The objects of this type.
    pub fn all() -> Vec<Arc<T>> {
        lock(&OBJECTS).values().filter_map(|object| Arc::clone(object).downcast().ok()).collect()
    }

    /// Removes the objects of this type that `keep` refuses.
    pub fn retain(keep: impl Fn(&T) -> bool) {
        let is_refused = |_: &_, it: &mut Arc<dyn Any + Send + Sync>| {
            it.downcast_ref().is_some_and(|it| !keep(it))
        };
        // They are dropped once the lock is free.
        let _removed = Vec::from_iter(lock(&OBJECTS).extract_if(.., is_refused));
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
