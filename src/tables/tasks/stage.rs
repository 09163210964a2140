//! A future and then its output, in one allocation with the type erased.

use std::any::Any;
use std::cell::RefCell;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

/// Together these bound what finished tasks keep: half a megabyte.
const MAX_SPARES: usize = 1024;
const LARGEST_SPARE: usize = 512;

pub(crate) type BoxTask = Pin<Box<dyn Task>>;

pub(crate) trait Task {
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()>;

    /// Moves the output into `target`, an `Option` of the output's type.
    fn take_output(self: Pin<&mut Self>, target: &mut dyn Any);

    fn drop_output(self: Pin<&mut Self>);

    /// Starts again with the future in `source`, if that is an `Option` of its own type.
    fn refill(self: Pin<&mut Self>, source: &mut dyn Any);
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
pub(crate) struct Spares(RefCell<Vec<BoxTask>>);

impl Spares {
    #[inline(always)]
    pub(crate) fn boxed<F: Future + 'static>(&self, future: F) -> BoxTask {
        let is_small = size_of::<Stage<F>>() <= LARGEST_SPARE;
        let Some(mut spare) = is_small.then(|| self.0.borrow_mut().pop()).flatten() else {
            return Box::pin(Stage::Running { future });
        };
        let mut source = Some(future);
        spare.as_mut().refill(&mut source);
        match source {
            None => spare,
            Some(future) => Box::pin(Stage::Running { future }),
        }
    }

    /// The task must hold neither its future nor its output.
    #[inline]
    pub(crate) fn keep(&self, task: BoxTask) {
        let spares = &mut *self.0.borrow_mut();
        if spares.len() < MAX_SPARES && size_of_val(&*task) <= LARGEST_SPARE {
            spares.push(task);
        }
    }
}

/// A finished task. It lets a panic's payload rest where an output would.
pub(super) fn holding<T: 'static>(output: T) -> BoxTask {
    Box::pin(Stage::<std::future::Ready<T>>::Done { output: Some(output) })
}

#[inline]
pub(crate) fn output<T: 'static>(task: &mut BoxTask) -> Option<T> {
    let mut output = None;
    task.as_mut().take_output(&mut output);
    output
}

impl<F: Future + 'static> Task for Stage<F> {
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if let StageProjection::Running { future } = self.as_mut().project() {
            let output = Some(ready!(future.poll(cx)));
            self.set(Stage::Done { output });
        }
        Poll::Ready(())
    }

    fn take_output(self: Pin<&mut Self>, target: &mut dyn Any) {
        if let (StageProjection::Done { output }, Some(target)) =
            (self.project(), target.downcast_mut())
        {
            *target = output.take();
        }
    }

    fn drop_output(mut self: Pin<&mut Self>) {
        self.set(Stage::Done { output: None });
    }

    fn refill(mut self: Pin<&mut Self>, source: &mut dyn Any) {
        if let Some(future) = source.downcast_mut().and_then(Option::take) {
            self.set(Stage::Running { future });
        }
    }
}
