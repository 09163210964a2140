//! The thread's current loop, which `spawn`, `sleep` and the socket constructors use.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use super::Handle;

struct ThreadState {
    entered: Option<Handle>,
    loops: Vec<Handle>,
}

thread_local! {
    // It has no destructor, so that other destructors can use it while the thread exits.
    // Nothing leaks, as it is empty once the last loop has gone.
    static THREAD: ManuallyDrop<RefCell<ThreadState>> =
        const { ManuallyDrop::new(RefCell::new(ThreadState { entered: None, loops: Vec::new() })) };
}

#[inline]
fn with_state<R>(f: impl FnOnce(&mut ThreadState) -> R) -> R {
    // The compiler inlines `try_with`, but not `with`.
    THREAD.try_with(|state| f(&mut state.borrow_mut())).expect("it has no destructor")
}

pub(super) fn add_loop(handle: &Handle) {
    with_state(|state| {
        // After a fork the list has the parent's loops, and perhaps this very one.
        state.loops.retain(|other| !other.is_inherited() && !Rc::ptr_eq(&other.core, &handle.core));
        state.loops.push(handle.clone());
    });
}

pub(super) fn remove_loop(handle: &Handle) {
    with_state(|state| {
        state.loops.retain(|other| !Rc::ptr_eq(&other.core, &handle.core));
        state.loops.shrink_to_fit();
    });
}

/// Keeps a loop current until it is dropped. See [`Handle::enter`].
#[derive(Debug)]
#[must_use = "the loop is current only while the guard lives"]
pub struct EnterGuard {
    previous: Option<Handle>,
}

impl Drop for EnterGuard {
    fn drop(&mut self) {
        let _left = with_state(|state| std::mem::replace(&mut state.entered, self.previous.take()));
    }
}

/// # Finding the loop
impl Handle {
    /// Returns the current loop: the one that is running or was
    /// [entered](Self::enter) on this thread, or else the thread's only loop.
    ///
    /// # Panics
    ///
    /// If there is no current loop.
    #[must_use]
    #[track_caller]
    #[inline]
    pub fn current() -> Self {
        match Self::try_current() {
            Some(handle) => handle,
            None => no_current_loop(),
        }
    }

    /// Returns the [current](Self::current) loop, if there is one.
    #[must_use]
    #[inline]
    pub fn try_current() -> Option<Self> {
        with_state(|state| match (&state.entered, &state.loops[..]) {
            (Some(handle), _) | (None, [handle]) => Some(handle.clone()),
            _ => None,
        })
    }

    /// Makes this loop current without running it. Only a thread with several
    /// loops needs this. Drop guards in the reverse order of their creation.
    ///
    /// ```
    /// let (first, second) = (aeloop::EventLoop::new()?, aeloop::EventLoop::new()?);
    /// let guard = second.enter();
    /// aeloop::spawn(async {});
    /// drop(guard);
    /// assert_eq!((first.stats().tasks, second.stats().tasks), (0, 1));
    /// # std::io::Result::Ok(())
    /// ```
    pub fn enter(&self) -> EnterGuard {
        EnterGuard { previous: with_state(|state| state.entered.replace(self.clone())) }
    }
}

#[cold]
#[track_caller]
fn no_current_loop() -> ! {
    assert!(
        with_state(|state| state.loops.is_empty()),
        "this thread has several aeloop event loops and none is running: choose one with \
         `Handle::enter`, or make this call inside `block_on`"
    );
    panic!(
        "there is no aeloop event loop on this thread: make this call inside the `async` block \
         given to `aeloop::run`, or create a loop with `EventLoop::new()` and make it inside \
         `block_on`, or reach another thread's loop through its `Remote`"
    );
}
