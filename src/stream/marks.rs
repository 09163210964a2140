//! What the size of the output buffer sets off: back-pressure, and the soft limit.

use std::mem;
use std::rc::Rc;

use super::{Conn, Fault, wake};
use crate::limits::Limits;

impl Conn {
    pub(crate) fn is_full(&self) -> bool {
        self.output.borrow().full
    }

    #[inline]
    pub(crate) fn limits(&self) -> Limits {
        **self.limits.borrow()
    }

    pub(crate) fn set_limits(&self, limits: Limits) {
        self.limits.replace(Rc::new(limits));
        self.cancel(&self.soft_timer);
        self.check_growth();
        self.check_shrinkage();
    }

    #[inline]
    pub(super) fn check_growth(&self) {
        let (buffered, limits) = (self.buffered(), self.limits.borrow());
        if buffered >= limits.high {
            self.output.borrow_mut().full = true;
        }
        if buffered >= limits.soft.max(1) {
            self.start_grace_period(&limits);
        }
    }

    #[cold]
    fn start_grace_period(&self, limits: &Limits) {
        let timer = self.soft_timer.take().unwrap_or_else(|| {
            let conn = self.me.clone();
            Box::new(self.el().add_timer(limits.grace, move |_, _| {
                conn.upgrade()?.fail(Fault::OutputLimit);
                None
            }))
        });
        self.soft_timer.set(Some(timer));
    }

    #[inline(always)]
    pub(super) fn check_shrinkage(&self) {
        let buffered = self.buffered();
        let Limits { low, soft, .. } = self.limits();
        if buffered < soft.max(1) {
            self.cancel(&self.soft_timer);
        }
        if buffered <= low {
            if mem::take(&mut self.output.borrow_mut().full) {
                self.notify_drained();
            }
            wake(&self.writer);
        }
    }
}
