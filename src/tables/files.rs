//! The registered descriptors, kept in step with the kernel.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::mem;
use std::os::fd::RawFd;

use slab::Slab;

use crate::sys::{EventList, Events, Poller, SPLITS_HANG_UP, Token};

struct Entry<S> {
    source: S,
    fd: RawFd,
    token: Token,
    interest: Events,
    /// The directions that kqueue has reported as ended. See `Events::join_ends`.
    ended: Events,
    /// True if it is out of the kernel's queue, whatever its interest, until `rearm` enables it.
    disabled: bool,
}

impl<S> Entry<S> {
    fn armed(&self) -> Events {
        if self.disabled { Events::empty() } else { self.interest }
    }
}

/// The loop's descriptors. Each change reaches the kernel at once. An event's source is looked up
/// by its token just before it is handled, so a reused slot or descriptor number gets no stale
/// event.
pub(crate) struct Files<S> {
    pub(crate) poller: Poller,
    entries: Slab<Entry<S>>,
    numbers: HashSet<RawFd>,
    interested: usize,
    limit: Option<usize>,
    generation: usize,
    to_rearm: Vec<Token>,
    disabled: Vec<Token>,
    control_calls: u64,
}

impl<S: Clone> Files<S> {
    pub(crate) fn new(poller: Poller) -> Self {
        Self {
            poller,
            entries: Slab::new(),
            numbers: HashSet::new(),
            interested: 0,
            limit: None,
            generation: 0,
            to_rearm: Vec::new(),
            disabled: Vec::new(),
            control_calls: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn has_interest(&self) -> bool {
        self.interested > 0
    }

    pub(crate) fn control_calls(&self) -> u64 {
        self.control_calls
    }

    pub(crate) fn sources(&self) -> Vec<S> {
        self.entries.iter().map(|(_, entry)| entry.source.clone()).collect()
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        self.limit
    }

    pub(crate) fn set_limit(&mut self, limit: Option<usize>) -> io::Result<()> {
        if let Some(limit) = limit.filter(|&limit| limit < self.len()) {
            let message =
                format!("a limit of {limit} is below the {} descriptors now watched", self.len());
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        self.limit = limit;
        Ok(())
    }

    pub(crate) fn check_room(&self) -> io::Result<()> {
        match self.limit {
            Some(limit) if self.len() >= limit => {
                let message =
                    format!("the loop is at its limit of {limit} descriptors (`set_max_watches`)");
                Err(io::Error::new(ErrorKind::QuotaExceeded, message))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn insert(&mut self, fd: RawFd, source: S) -> io::Result<usize> {
        self.check_room()?;
        if !self.numbers.insert(fd) {
            let message = format!("descriptor {fd} is already watched by this loop");
            return Err(io::Error::new(ErrorKind::AlreadyExists, message));
        }
        self.generation = self.generation.wrapping_add(1);
        let token = Token::new(self.entries.vacant_key(), self.generation);
        let (interest, ended) = (Events::empty(), Events::empty());
        Ok(self.entries.insert(Entry { source, fd, token, interest, ended, disabled: false }))
    }

    #[inline]
    pub(crate) fn source(&self, token: Token) -> Option<&S> {
        let entry = self.entries.get(token.index())?;
        (entry.token == token).then_some(&entry.source)
    }

    pub(crate) fn source_in(&self, slot: usize) -> &S {
        &self.entries[slot].source
    }

    pub(crate) fn fd_in(&self, slot: usize) -> RawFd {
        self.entries[slot].fd
    }

    #[inline]
    fn entry(&mut self, token: Token) -> Option<&mut Entry<S>> {
        self.entries.get_mut(token.index()).filter(|entry| entry.token == token)
    }

    pub(crate) fn remove(&mut self, slot: usize) {
        // Dropping interest cannot fail.
        let _ = self.set_interest(slot, Events::empty());
        self.numbers.remove(&self.entries.remove(slot).fd);
    }

    /// A rejected change leaves the entry as it was.
    pub(crate) fn set_interest(&mut self, slot: usize, interest: Events) -> io::Result<()> {
        let entry = &self.entries[slot];
        let old = entry.interest;
        if !entry.disabled && old != interest {
            self.control(slot, old, interest)?;
        }
        self.entries[slot].interest = interest;
        self.interested += usize::from(!interest.is_empty());
        self.interested -= usize::from(!old.is_empty());
        Ok(())
    }

    fn control(&mut self, slot: usize, old: Events, new: Events) -> io::Result<()> {
        if old.is_empty() && new.is_empty() {
            return Ok(());
        }
        self.control_calls += 1;
        let Entry { fd, token, .. } = self.entries[slot];
        self.poller.update(fd, token, old, new)
    }

    pub(crate) fn needs_rearm(&self) -> bool {
        !self.to_rearm.is_empty() || !self.disabled.is_empty()
    }

    /// Restores level triggering for what the last wait reported. With `enable`, it also puts the
    /// disabled descriptors back. Returns the sources that the kernel refused.
    pub(crate) fn rearm(&mut self, enable: bool) -> Vec<(S, io::Error)> {
        let mut tokens = mem::take(&mut self.to_rearm);
        if enable {
            tokens.append(&mut self.disabled);
        }
        let mut refused = Vec::new();
        for token in tokens.drain(..) {
            let Some(entry) = self.entry(token) else { continue };
            let old = entry.armed();
            entry.disabled &= !enable;
            let new = entry.armed();
            if let Err(error) = self.control(token.index(), old, new) {
                refused.push((self.entries[token.index()].source.clone(), error));
            }
        }
        self.to_rearm = tokens;
        refused
    }

    /// Cuts a wait's report down to what each entry asked for. An event that has no entry here
    /// is stale and is dropped, unless its token `is_foreign`.
    #[inline]
    pub(crate) fn filter_events(
        &mut self,
        reported: &mut EventList,
        is_foreign: impl Fn(Token) -> bool,
    ) {
        reported.retain_mut(|(token, events)| {
            let Some(entry) = self.entry(*token) else { return is_foreign(*token) };
            let interest = entry.interest;
            if SPLITS_HANG_UP {
                *events = events.join_ends(interest, &mut entry.ended);
            }
            // An entry that waits only for the peer's close may be reported as readable too.
            // Such an event is dropped, and so the entry is not armed again for it.
            if *events != Events::FAILED {
                let mut wanted = interest;
                wanted.set(
                    Events::PEER_CLOSED,
                    wanted.intersects(Events::READ | Events::PEER_CLOSED),
                );
                *events &= wanted;
            }
            if !events.is_empty() && self.poller.needs_rearm(interest) {
                self.to_rearm.push(*token);
            }
            !events.is_empty()
        });
    }

    /// Keeps a descriptor from ending another wait.
    pub(crate) fn disable(&mut self, token: Token) {
        let Some(entry) = self.entry(token) else { return };
        let old = entry.armed();
        entry.disabled = true;
        let _ = self.control(token.index(), old, Events::empty());
        self.disabled.push(token);
        if self.disabled.len() > 2 * self.len() {
            self.forget_removed();
        }
    }

    fn forget_removed(&mut self) {
        let mut disabled = mem::take(&mut self.disabled);
        disabled.retain(|&token| self.source(token).is_some());
        self.disabled = disabled;
    }

    pub(crate) fn shrink(&mut self) {
        self.forget_removed();
        self.disabled.shrink_to_fit();
        self.to_rearm.shrink_to_fit();
        self.numbers.shrink_to_fit();
        self.entries.shrink_to_fit();
    }

    /// Returns the old poller. The next `rearm` puts every entry into the new one.
    #[cfg(feature = "capi")]
    pub(crate) fn replace_poller(&mut self, poller: Poller) -> Poller {
        self.to_rearm.clear();
        self.disabled.clear();
        for (_, entry) in &mut self.entries {
            entry.disabled = true;
            self.disabled.push(entry.token);
        }
        mem::replace(&mut self.poller, poller)
    }
}
