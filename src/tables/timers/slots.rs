//! A slab that builds its items in place. The `slab` crate copies each one through
//! the stack, which is a fifth of the cost of a timer.

use std::ops::{Index, IndexMut};

pub(super) struct Slots<T> {
    items: Vec<Option<T>>,
    free: Vec<u32>,
}

impl<T> Slots<T> {
    pub(super) fn new() -> Self {
        Self { items: Vec::new(), free: Vec::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }

    /// How many slots there are, taken or free.
    pub(super) fn capacity(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub(super) fn insert(&mut self, build: impl FnOnce() -> T) -> u32 {
        let slot = self.free.pop().unwrap_or_else(|| self.grow());
        self.items[slot as usize].get_or_insert_with(build);
        slot
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        let slot = self.items.len().try_into().expect("more than 2^32 live timers");
        self.items.push(None);
        slot
    }

    #[inline]
    pub(super) fn get_mut(&mut self, slot: usize) -> Option<&mut T> {
        self.items.get_mut(slot)?.as_mut()
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: usize) -> T {
        self.free.push(slot as u32);
        self.items[slot].take().expect("the slot is taken")
    }

    /// Gives up the free slots at the end, and hands out the lowest of the others first.
    pub(super) fn shrink_to_fit(&mut self) {
        let length = self.items.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        self.items.truncate(length);
        self.items.shrink_to_fit();
        let free = (0..length).rev().filter(|&slot| self.items[slot].is_none());
        self.free = free.map(|slot| slot as u32).collect();
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = T> {
        std::mem::replace(self, Self::new()).items.into_iter().flatten()
    }
}

impl<T> Index<usize> for Slots<T> {
    type Output = T;

    fn index(&self, slot: usize) -> &T {
        self.items[slot].as_ref().expect("the slot is taken")
    }
}

impl<T> IndexMut<usize> for Slots<T> {
    fn index_mut(&mut self, slot: usize) -> &mut T {
        self.get_mut(slot).expect("the slot is taken")
    }
}
