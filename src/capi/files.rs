//! The program's file events, by descriptor number. Any thread may change them.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use rustix::io::Errno;

use super::{Data, aeEventLoop, stalls};
use crate::event_loop::Handle;
use crate::event_loop::foreign::Status;
use crate::insight::Work;
use crate::sys::{self, Backend, Events, Poller, Process, Stopwatch, Token};

pub(super) type FileProc = unsafe extern "C" fn(*mut aeEventLoop, c_int, *mut c_void, c_int);

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq)]
    pub(super) struct Mask: c_int {
        const READABLE = Events::READ.bits() as c_int;
        const WRITABLE = Events::WRITE.bits() as c_int;
        const BARRIER = 4;
    }
}

impl Mask {
    fn from_events(events: Events) -> Self {
        Self::from_bits_truncate(events.bits().into()) - Self::BARRIER
    }

    fn events(self) -> Events {
        Events::from_bits_truncate((self - Self::BARRIER).bits() as u8)
    }
}

/// A registered descriptor. Its mask has at least one direction.
#[derive(Clone, Copy)]
struct Entry {
    token: Token,
    mask: Mask,
    /// True while the descriptor is kept out of the kernel's queue, until `enable_all`.
    is_disabled: bool,
    /// As in ae, deleting a direction leaves its handler here. `run_handlers` compares the two.
    reader: Option<FileProc>,
    writer: Option<FileProc>,
    data: Data,
}

impl Entry {
    /// The directions that the kernel is watching.
    fn armed(&self) -> Events {
        if self.is_disabled { Events::empty() } else { self.mask.events() }
    }

    /// The handler for `direction`, if that is both registered and ready.
    #[inline]
    fn handler(&self, direction: Mask, ready: Mask) -> Option<FileProc> {
        if !(self.mask & ready).contains(direction) {
            return None;
        }
        if direction == Mask::READABLE { self.reader } else { self.writer }
    }

    /// Whether the same function serves both directions.
    fn has_one_handler(&self) -> bool {
        let address = |handler: Option<FileProc>| handler.map(|handler| handler as usize);
        address(self.reader) == address(self.writer)
    }
}

struct Table {
    /// Indexed by descriptor. It grows to the highest one that was registered, not to `setsize`.
    entries: Vec<Option<Entry>>,
    setsize: usize,
    generation: usize,
    disabled: Vec<Token>,
    is_closed: bool,
    /// The kernel's queue. `new_poller` owns it if there is one, and else the loop's poller does.
    queue: RawFd,
    process: Process,
    /// Made after a fork, and not yet picked up by the loop.
    new_poller: Option<Poller>,
    clock: Stopwatch,
}

pub(super) struct FileEvents {
    table: Mutex<Table>,
    /// Its fields for descriptors change only while the table is locked.
    status: Arc<Status>,
}

impl FileEvents {
    /// `poller` must stay open until `close`, or until `take_new_poller` replaces it.
    pub(super) fn new(
        setsize: usize,
        poller: &Poller,
        clock: Stopwatch,
        status: Arc<Status>,
    ) -> io::Result<Self> {
        let table = Table {
            entries: Vec::new(),
            setsize,
            generation: 0,
            disabled: Vec::new(),
            is_closed: false,
            queue: poller.queue()?.as_raw_fd(),
            process: Process::current()?,
            new_poller: None,
            clock,
        };
        Ok(Self { table: Mutex::new(table), status })
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn count(&self) -> usize {
        self.status.descriptors.load(Relaxed)
    }

    pub(super) fn setsize(&self) -> usize {
        self.lock().setsize
    }

    pub(super) fn resize(&self, setsize: usize) -> io::Result<()> {
        let table = &mut *self.lock();
        if table.entries.iter().skip(setsize).any(Option::is_some) {
            return Err(Errno::RANGE.into());
        }
        table.entries.truncate(setsize);
        table.entries.shrink_to(setsize);
        table.setsize = setsize;
        Ok(())
    }

    pub(super) fn get(&self, fd: RawFd) -> Option<(Mask, Data)> {
        self.lock().entry(fd as usize).map(|entry| (entry.mask, entry.data))
    }

    /// A rejected call changes nothing.
    pub(super) fn add(
        &self,
        fd: RawFd,
        added: Mask,
        handler: Option<FileProc>,
        data: Data,
    ) -> io::Result<()> {
        let table = &mut *self.lock();
        let index = usize::try_from(fd).map_err(|_| Errno::BADF)?;
        if index >= table.setsize {
            return Err(Errno::RANGE.into());
        }
        if table.is_closed {
            return Err(Errno::CANCELED.into());
        }
        table.follow_fork()?;
        let old = table.entry(index);
        let mut entry = old.unwrap_or_else(|| table.blank_entry(index, data));
        let mut armed = entry.armed();
        entry.mask |= added;
        entry.data = data;
        entry.is_disabled = false;
        let has_handler = handler.is_some() || added == Mask::BARRIER;
        let is_known = !added.is_empty() && Mask::all().contains(added);
        if !has_handler || !is_known || entry.armed().is_empty() {
            return Err(Errno::INVAL.into());
        }
        if added.contains(Mask::READABLE) {
            entry.reader = handler;
        }
        if added.contains(Mask::WRITABLE) {
            entry.writer = handler;
        }

        // As in ae, the kernel is told even if the direction is registered already. The program may
        // have closed the descriptor without deleting its event, and the add must then take effect
        // or fail, not be skipped. epoll is always told. kqueue is told only of changes, so make
        // this look like one.
        if !sys::foreign::IS_EPOLL {
            armed -= added.events();
        }
        table.control(entry.token, armed, entry.armed())?;
        if table.entries.len() <= index {
            table.entries.resize(index + 1, None);
        }
        table.entries[index] = Some(entry);
        self.status.descriptors.store(self.count() + usize::from(old.is_none()), Relaxed);
        Ok(())
    }

    pub(super) fn delete(&self, fd: RawFd, mut deleted: Mask) {
        let table = &mut *self.lock();
        let Some(old) = table.entry(fd as usize) else { return };
        if deleted.contains(Mask::WRITABLE) {
            deleted |= Mask::BARRIER;
        }
        let entry = Entry { mask: old.mask - deleted, ..old };
        if entry.armed() != old.armed() {
            // This fails only for a descriptor that is already closed.
            let _ = table.control(entry.token, old.armed(), entry.armed());
        }
        let is_last = entry.mask.events().is_empty();
        table.entries[fd as usize] = (!is_last).then_some(entry);
        self.status.descriptors.store(self.count() - usize::from(is_last), Relaxed);
    }

    /// Calls the read handler and then the write handler, or the reverse under `AE_BARRIER`. Each
    /// runs only if its direction is ready and still registered. One function that serves both
    /// directions is called once.
    #[inline]
    pub(super) fn run_handlers(
        &self,
        ae: *mut aeEventLoop,
        el: &Handle,
        token: Token,
        events: Events,
    ) {
        let ready = Mask::from_events(events);
        let call = |handler: FileProc, Data(data)| {
            // SAFETY: the program registered this handler with this data.
            let call = move || unsafe { handler(ae, token.index() as c_int, data, ready.bits()) };
            stalls::run(el, Work::Handler, handler as _, call);
        };
        let Some(mut entry) = self.lock().find(token) else { return };
        let (first, second) = if entry.mask.contains(Mask::BARRIER) {
            (Mask::WRITABLE, Mask::READABLE)
        } else {
            (Mask::READABLE, Mask::WRITABLE)
        };
        if let Some(handler) = entry.handler(first, ready) {
            call(handler, entry.data);
            if !ready.contains(second) {
                return;
            }
            // The first handler may have changed or deleted the entry.
            match self.lock().find(token) {
                Some(current) if !current.has_one_handler() => entry = current,
                _ => return,
            }
        }
        if let Some(handler) = entry.handler(second, ready) {
            call(handler, entry.data);
        }
    }

    /// Takes a descriptor out of the kernel's queue until `enable_all`.
    pub(super) fn disable(&self, token: Token) {
        let table = &mut *self.lock();
        table.set_disabled(token, true);
        table.disabled.push(token);
        // Deleted descriptors stay in the list until `enable_all`, which may never be called. So
        // rebuild the list once it has grown too long.
        if table.disabled.len() > 2 * self.count() {
            let entries = table.entries.iter().flatten();
            table.disabled =
                entries.filter(|entry| entry.is_disabled).map(|entry| entry.token).collect();
        }
        self.status.has_disabled.store(true, Relaxed);
    }

    pub(super) fn enable_all(&self) {
        let table = &mut *self.lock();
        for token in mem::take(&mut table.disabled) {
            table.set_disabled(token, false);
        }
        self.status.has_disabled.store(false, Relaxed);
    }

    /// In a forked child, returns a poller of the child's own, with these events registered.
    pub(super) fn take_new_poller(&self) -> io::Result<(Poller, Process)> {
        let table = &mut *self.lock();
        table.follow_fork()?;
        Ok((table.new_poller.take().expect("each fork makes one"), table.process))
    }

    /// Forgets every event, and refuses new ones. The kernel needs to be told only if the loop
    /// will poll again.
    pub(super) fn close(&self, tell_kernel: bool) {
        let table = &mut *self.lock();
        table.is_closed = true;
        let entries = mem::take(&mut table.entries);
        if tell_kernel {
            for entry in entries.into_iter().flatten() {
                let _ = table.control(entry.token, entry.armed(), Events::empty());
            }
        }
        self.status.descriptors.store(0, Relaxed);
    }
}

impl Table {
    #[inline]
    fn entry(&self, index: usize) -> Option<Entry> {
        *self.entries.get(index)?
    }

    #[inline]
    fn find(&self, token: Token) -> Option<Entry> {
        self.entry(token.index()).filter(|entry| entry.token == token)
    }

    fn blank_entry(&mut self, index: usize, data: Data) -> Entry {
        self.generation = self.generation.wrapping_add(1);
        let token = Token::foreign(index, self.generation);
        Entry { token, mask: Mask::empty(), is_disabled: false, reader: None, writer: None, data }
    }

    fn set_disabled(&mut self, token: Token, is_disabled: bool) {
        let Some(old) = self.find(token).filter(|old| old.is_disabled != is_disabled) else {
            return;
        };
        let entry = Entry { is_disabled, ..old };
        let _ = self.control(token, old.armed(), entry.armed());
        self.entries[token.index()] = Some(entry);
    }

    /// Changes a descriptor's interest in the kernel, unless the queue is the parent's.
    #[inline]
    fn control(&self, token: Token, old: Events, new: Events) -> io::Result<()> {
        if !self.process.is_current() {
            return Ok(());
        }
        // SAFETY: the poller is open until `close`. After that there is no entry to call this for.
        let queue = unsafe { BorrowedFd::borrow_raw(self.queue) };
        sys::foreign::update(queue, token.index() as RawFd, token, old, new)
    }

    /// In a forked child, moves the events to a queue of its own.
    #[inline]
    fn follow_fork(&mut self) -> io::Result<()> {
        if self.process.is_current() { Ok(()) } else { self.move_to_new_poller() }
    }

    #[cold]
    fn move_to_new_poller(&mut self) -> io::Result<()> {
        let (poller, process) = (Poller::new(Backend::Native, self.clock)?, Process::current()?);
        let queue = poller.queue()?;
        for entry in self.entries.iter().flatten().filter(|entry| !entry.is_disabled) {
            let fd = entry.token.index() as RawFd;
            match sys::foreign::update(queue, fd, entry.token, Events::empty(), entry.armed()) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::ENOSPC)) => {
                    return Err(error);
                }
                // Other errors are expected: a daemon closes descriptors, or points them at
                // /dev/null, which cannot be polled.
                _ => {}
            }
        }
        (self.queue, self.process) = (queue.as_raw_fd(), process);
        if let Some(never_used) = self.new_poller.replace(poller) {
            never_used.drop_inherited();
        }
        Ok(())
    }
}
