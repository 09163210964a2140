//! A future and then its output, in one allocation with the type erased.

use std::any::Any;
use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::Payload;

/// The most memory that the cache holds.
const CACHE_BYTES: usize = 512 << 10;
/// The allocation of a larger task is not kept.
const LARGEST_CACHED: usize = 2048;
/// The cache keeps few types of task, so that a linear search among them is quick.
const MAX_TYPES: usize = 16;

pub(crate) type BoxTask = Pin<Box<dyn Task>>;

pub(crate) trait Task {
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()>;

    /// The `Option` that holds the output of a finished task.
    fn output(self: Pin<&mut Self>) -> &mut dyn Any;

    /// Drops an output that was not taken, and keeps the allocation for another task of this type.
    fn recycle(self: Pin<Box<Self>>, cache: &AllocationCache);
}

pin_project_lite::pin_project! {
    #[project = StageProjection]
    enum Stage<F: Future> {
        Running { #[pin] future: F },
        Done { output: Option<F::Output> },
    }
}

/// The allocations of small finished tasks, for new tasks of the same type. The
/// allocator would otherwise take a third of a short task's time.
#[derive(Default)]
pub(crate) struct AllocationCache(RefCell<FreeLists>);

type FreeList<F> = Vec<Pin<Box<Stage<F>>>>;

#[derive(Default)]
struct FreeLists {
    by_type: Vec<Box<dyn Any>>,
    bytes: usize,
}

impl AllocationCache {
    #[inline]
    pub(crate) fn boxed<F: Future + 'static>(&self, future: F) -> BoxTask {
        let cached = self.0.borrow_mut().take();
        let mut task = cached.unwrap_or_else(Stage::empty);
        task.set(Stage::Running { future });
        task
    }
}

impl FreeLists {
    #[inline]
    fn find<F: Future + 'static>(&mut self) -> Option<&mut FreeList<F>> {
        self.by_type.iter_mut().find_map(|list| list.downcast_mut())
    }

    #[inline]
    fn take<F: Future + 'static>(&mut self) -> Option<Pin<Box<Stage<F>>>> {
        let cost = Stage::<F>::COST?;
        let cached = self.find().and_then(Vec::pop);
        if cached.is_some() {
            self.bytes -= cost;
        } else if self.bytes > CACHE_BYTES / 2 || self.by_type.len() >= MAX_TYPES {
            // Other types fill the cache, and may never be spawned again, so it starts afresh.
            *self = Self::default();
        }
        cached
    }

    #[inline]
    fn keep<F: Future + 'static>(&mut self, task: Pin<Box<Stage<F>>>) {
        let Some(cost) = Stage::<F>::COST.filter(|cost| self.bytes + cost <= CACHE_BYTES) else {
            return;
        };
        self.bytes += cost;
        match self.find() {
            Some(list) => list.push(task),
            None => self.by_type.push(Box::new(vec![task])),
        }
    }
}

impl<F: Future> Stage<F> {
    /// What a cached allocation counts for, overhead included. `None` if it is too large to keep.
    const COST: Option<usize> =
        if size_of::<Self>() <= LARGEST_CACHED { Some(size_of::<Self>() + 64) } else { None };

    fn empty() -> Pin<Box<Self>> {
        Box::pin(Self::Done { output: None })
    }
}

/// Wraps a panic's payload as a finished task, so that a slot needs no field for it.
pub(super) fn holding(payload: Payload) -> BoxTask {
    Box::pin(Stage::<std::future::Ready<Payload>>::Done { output: Some(payload) })
}

#[cold]
pub(super) fn payload(mut holder: BoxTask) -> Option<Payload> {
    holder.as_mut().output().downcast_mut().and_then(Option::take)
}

impl<F: Future + 'static> Task for Stage<F> {
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let StageProjection::Running { future } = self.as_mut().project() {
            let output = Some(ready!(future.poll(cx)));
            self.set(Stage::Done { output });
        }
        Poll::Ready(())
    }

    fn output(self: Pin<&mut Self>) -> &mut dyn Any {
        match self.project() {
            StageProjection::Done { output } => output,
            StageProjection::Running { .. } => unreachable!("the task has finished"),
        }
    }

    fn recycle(mut self: Pin<Box<Self>>, cache: &AllocationCache) {
        if let StageProjection::Done { output } = self.as_mut().project() {
            *output = None;
            cache.0.borrow_mut().keep(self);
        }
    }
}
