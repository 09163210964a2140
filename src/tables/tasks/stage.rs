//! A future and then its output, in one allocation with the type erased.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

pub(crate) type BoxTask = Pin<Box<dyn Task>>;

pub(crate) trait Task {
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()>;

    /// Moves the output into `target`, an `Option` of the output's type.
    fn take_output(self: Pin<&mut Self>, target: &mut dyn Any);
}

pin_project_lite::pin_project! {
    #[project = StageProjection]
    enum Stage<F: Future> {
        Running { #[pin] future: F },
        Done { output: Option<F::Output> },
    }
}

#[inline]
pub(crate) fn boxed<F: Future + 'static>(future: F) -> BoxTask {
    Box::pin(Stage::Running { future })
}

/// A finished task. It lets a panic's payload rest where an output would.
pub(super) fn holding<T: 'static>(output: T) -> BoxTask {
    Box::pin(Stage::<std::future::Ready<T>>::Done { output: Some(output) })
}

#[inline]
pub(crate) fn output<T: 'static>(mut task: BoxTask) -> Option<T> {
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
}
