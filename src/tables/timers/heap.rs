//! A four-way heap that can remove any entry by its slot.

use super::Key;

const WAYS: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) deadline: u64,
    pub(super) key: Key,
}

impl Node {
    fn rank(&self) -> (u64, u64) {
        (self.deadline, self.key.id)
    }
}

#[derive(Default)]
pub(super) struct Heap {
    nodes: Vec<Node>,
    /// Where in `nodes` each slot is.
    positions: Vec<u32>,
}

impl Heap {
    #[inline]
    pub(super) fn first(&self) -> Option<Node> {
        self.nodes.first().copied()
    }

    #[inline]
    pub(super) fn push(&mut self, deadline: u64, key: Key) {
        if self.positions.len() <= key.slot() {
            self.positions.resize(key.slot() + 1, 0);
        }
        self.nodes.push(Node { deadline, key });
        self.sift_up(self.nodes.len() - 1, deadline, key);
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: usize) {
        let hole = self.positions[slot] as usize;
        let last = self.nodes.len() - 1;
        // The node is read field by field. `pop` would copy it whole, which stalls the processor
        // if its fields were written only just now.
        let Node { deadline, key: Key { id, slot } } = self.nodes[last];
        self.nodes.truncate(last);
        if hole < last {
            let hole = self.sink(hole, (deadline, id));
            self.sift_up(hole, deadline, Key { id, slot });
        }
    }

    pub(super) fn shrink(&mut self, slots: usize) {
        self.nodes.shrink_to_fit();
        self.positions.truncate(slots);
        self.positions.shrink_to_fit();
    }

    /// Moves the hole down past every child that is due before `rank`.
    fn sink(&mut self, mut hole: usize, rank: (u64, u64)) -> usize {
        loop {
            let first = hole * WAYS + 1;
            let children = first..self.nodes.len().min(first + WAYS);
            match children.min_by_key(|&child| self.nodes[child].rank()) {
                Some(child) if self.nodes[child].rank() < rank => {
                    self.place(hole, self.nodes[child]);
                    hole = child;
                }
                _ => return hole,
            }
        }
    }

    /// Moves the hole up to where the new node belongs, and fills it. This takes the node's fields
    /// rather than a `Node`, so that they are passed in registers.
    #[inline]
    fn sift_up(&mut self, mut hole: usize, deadline: u64, key: Key) {
        let node = Node { deadline, key };
        while hole > 0 {
            let parent = (hole - 1) / WAYS;
            if self.nodes[parent].rank() < node.rank() {
                break;
            }
            self.place(hole, self.nodes[parent]);
            hole = parent;
        }
        self.place(hole, node);
    }

    #[inline]
    fn place(&mut self, position: usize, node: Node) {
        self.nodes[position] = node;
        self.positions[node.key.slot()] = position as u32;
    }
}
