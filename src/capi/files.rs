//! The program's file events, by descriptor number. Any thread may change them.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, mem};

use rustix::io::Errno;

use super::{Data, aeEventLoop};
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

/// It has at least one direction.
#[derive(Clone, Copy)]
struct Entry {
    token: Token,
    mask: Mask,
    /// Out of the kernel until `unmute`.
    is_muted: bool,
    /// As in ae, a handler outlasts its direction, to be compared with the other one.
    reader: Option<FileProc>,
    writer: Option<FileProc>,
    data: Data,
}

impl Entry {
    fn armed(&self) -> Events {
        if self.is_muted { Events::empty() } else { self.mask.events() }
    }
}

struct Table {
    /// It grows to the highest number that was registered, not to `setsize`.
    entries: Vec<Option<Entry>>,
    setsize: usize,
    generation: usize,
    muted: Vec<Token>,
    is_closed: bool,
    /// Belongs to `new_poller` if there is one, or else to the loop's poller.
    queue: RawFd,
    process: Process,
    /// Made after a fork, and not yet picked up by the loop.
    new_poller: Option<Poller>,
    clock: Stopwatch,
}

pub(super) struct FileEvents {
    table: Mutex<Table>,
    // Written under the lock, so that a turn can read them without it.
    count: AtomicUsize,
    has_muted: AtomicBool,
}

impl FileEvents {
    /// `poller` must stay open until `close`, or until `take_new_poller` replaces it.
    pub(super) fn new(setsize: usize, poller: &Poller, clock: Stopwatch) -> io::Result<Self> {
        let table = Table {
            entries: Vec::new(),
            setsize,
            generation: 0,
            muted: Vec::new(),
            is_closed: false,
            queue: poller.queue()?.as_raw_fd(),
            process: Process::current()?,
            new_poller: None,
            clock,
        };
        Ok(Self { table: Mutex::new(table), count: 0.into(), has_muted: false.into() })
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn count(&self) -> usize {
        self.count.load(Relaxed)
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
        (entry.mask, entry.data, entry.is_muted) = (entry.mask | added, data, false);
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

        // As in ae, the kernel is told even of a direction that it should have already. The
        // descriptor may have been closed without a delete, and must not be deaf in silence.
        if !sys::foreign::IS_EPOLL {
            armed -= added.events();
        }
        table.control(entry.token, armed, entry.armed())?;
        if table.entries.len() <= index {
            table.entries.resize(index + 1, None);
        }
        table.entries[index] = Some(entry);
        self.count.store(self.count() + usize::from(old.is_none()), Relaxed);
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
        self.count.store(self.count() - usize::from(is_last), Relaxed);
    }

    /// ae's rules 15 to 20.
    #[inline]
    pub(super) fn run_handlers(&self, el: *mut aeEventLoop, token: Token, events: Events) {
        let ready = Mask::from_events(events);
        let call = |entry: Entry, direction: Mask| {
            let handler = if direction == Mask::READABLE { entry.reader } else { entry.writer };
            let handler = handler.filter(|_| (entry.mask & ready).contains(direction))?;
            // SAFETY: the program registered this handler with this data.
            unsafe { handler(el, token.index() as c_int, entry.data.0, ready.bits()) };
            Some(())
        };
        let Some(entry) = self.lock().find(token) else { return };
        let (first, second) = match entry.mask.contains(Mask::BARRIER) {
            false => (Mask::READABLE, Mask::WRITABLE),
            true => (Mask::WRITABLE, Mask::READABLE),
        };
        if call(entry, first).is_none() {
            call(entry, second);
        } else if ready.contains(second) {
            // The first handler may have changed anything.
            let Some(entry) = self.lock().find(token) else { return };
            let address = |handler: Option<FileProc>| handler.map(|handler| handler as usize);
            if address(entry.reader) != address(entry.writer) {
                call(entry, second);
            }
        }
    }

    pub(super) fn mute(&self, token: Token) {
        let table = &mut *self.lock();
        table.set_muted(token, true);
        table.muted.push(token);
        // Descriptors may come and go with no `unmute` between.
        if table.muted.len() > 2 * self.count() {
            let entries = table.entries.iter().flatten();
            table.muted = entries.filter(|entry| entry.is_muted).map(|entry| entry.token).collect();
        }
        self.has_muted.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn unmute(&self) {
        if self.has_muted.load(Relaxed) {
            self.unmute_all();
        }
    }

    #[cold]
    fn unmute_all(&self) {
        let table = &mut *self.lock();
        mem::take(&mut table.muted).into_iter().for_each(|token| table.set_muted(token, false));
        self.has_muted.store(false, Relaxed);
    }

    /// For a loop that finds itself in a forked child: a poller that has these events in it.
    pub(super) fn take_new_poller(&self) -> io::Result<(Poller, Process)> {
        let table = &mut *self.lock();
        table.follow_fork()?;
        Ok((table.new_poller.take().expect("each fork makes one"), table.process))
    }

    /// Forgets every event, and refuses new ones.
    pub(super) fn close(&self, tell_kernel: bool) {
        let table = &mut *self.lock();
        table.is_closed = true;
        for entry in mem::take(&mut table.entries).into_iter().flatten().filter(|_| tell_kernel) {
            let _ = table.control(entry.token, entry.armed(), Events::empty());
        }
        self.count.store(0, Relaxed);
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
        Entry { token, mask: Mask::empty(), is_muted: false, reader: None, writer: None, data }
    }

    fn set_muted(&mut self, token: Token, is_muted: bool) {
        let Some(old) = self.find(token).filter(|old| old.is_muted != is_muted) else { return };
        let entry = Entry { is_muted, ..old };
        let _ = self.control(token, old.armed(), entry.armed());
        self.entries[token.index()] = Some(entry);
    }

    #[inline]
    fn control(&self, token: Token, old: Events, new: Events) -> io::Result<()> {
        if !self.process.is_current() {
            return Ok(());
        }
        // SAFETY: the poller is open until `close`, which leaves no entry and lets none in.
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
        for entry in self.entries.iter().flatten().filter(|entry| !entry.is_muted) {
            let fd = entry.token.index() as RawFd;
            match sys::foreign::update(queue, fd, entry.token, Events::empty(), entry.armed()) {
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::ENOSPC)) => {
                    return Err(error);
                }
                // A daemon closes descriptors, or points them at /dev/null.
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
