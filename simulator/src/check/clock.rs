//! Vector clocks, stored as persistent trees that share their common subtrees.
//!
//! A launch can have millions of agents, and the clock of an arrival counter that every block increments has an entry
//! for each. With shared subtrees a copy is free, and a join costs only as much as the two clocks differ.

use std::rc::Rc;

use crate::program::Proxy;

const FAN_BITS: u32 = 3;
const FAN: usize = 1 << FAN_BITS;

/// For each lane of an agent, the time up to which its reads (index 0) and its writes (index 1) are complete.
pub(crate) type Times = [[u32; 32]; 2];

type Link = Option<Rc<Node>>;

#[derive(Clone)]
enum Node {
    Leaf(Box<Times>),
    Branch([Link; FAN]),
}

fn is_same(a: &Link, b: &Link) -> bool {
    a.as_ref().map(Rc::as_ptr) == b.as_ref().map(Rc::as_ptr)
}

/// The elementwise maximum of two trees. Where it equals an input, that input is returned, so subtrees stay shared.
fn join(ours: &Link, theirs: &Link) -> Link {
    let (Some(a), Some(b)) = (ours, theirs) else { return ours.as_ref().or(theirs.as_ref()).cloned() };
    let node = match (&**a, &**b) {
        _ if Rc::ptr_eq(a, b) => return ours.clone(),
        (Node::Leaf(a), Node::Leaf(b)) => {
            let mut later = **a;
            later.as_flattened_mut().iter_mut().zip(b.as_flattened()).for_each(|(a, &b)| *a = b.max(*a));
            match later {
                _ if later == **b => return theirs.clone(),
                _ if later == **a => return ours.clone(),
                _ => Node::Leaf(Box::new(later)),
            }
        }
        (Node::Branch(a), Node::Branch(b)) => {
            let links: [Link; FAN] = std::array::from_fn(|index| join(&a[index], &b[index]));
            let equals = |other: &[Link; FAN]| links.iter().zip(other).all(|(a, b)| is_same(a, b));
            match () {
                () if equals(b) => return theirs.clone(),
                () if equals(a) => return ours.clone(),
                () => Node::Branch(links),
            }
        }
        _ => unreachable!("trees are brought to one height before they are joined"),
    };
    Some(Rc::new(node))
}

/// A map from agent to [`Times`]. The times of an absent agent are zero.
#[derive(Clone, Default)]
pub(crate) struct Tree {
    height: u32,
    root: Link,
}

impl Tree {
    fn spans(&self, agent: u32) -> bool {
        u64::from(agent) >> (self.height * FAN_BITS) == 0
    }

    fn grow(&mut self) {
        let mut root = self.root.take();
        self.root = root.is_some().then(|| Rc::new(Node::Branch(std::array::from_fn(|_| root.take()))));
        self.height += 1;
    }

    #[inline]
    pub fn get(&self, agent: u32) -> Option<&Times> {
        let (mut node, mut level) = (self.root.as_deref().filter(|_| self.spans(agent))?, self.height);
        loop {
            match node {
                Node::Leaf(times) => return Some(times),
                Node::Branch(links) => {
                    level -= 1;
                    node = links[(agent >> (level * FAN_BITS)) as usize % FAN].as_deref()?;
                }
            }
        }
    }

    /// Moves each of an agent's times forward to `time(is_write, lane)`.
    pub fn raise(&mut self, agent: u32, time: impl Fn(bool, usize) -> u32) {
        while !self.spans(agent) {
            self.grow();
        }
        let (mut link, mut level) = (&mut self.root, self.height);
        loop {
            let empty = || if level == 0 { Node::Leaf(Box::default()) } else { Node::Branch(Default::default()) };
            match Rc::make_mut(link.get_or_insert_with(|| Rc::new(empty()))) {
                Node::Branch(links) => {
                    level -= 1;
                    link = &mut links[(agent >> (level * FAN_BITS)) as usize % FAN];
                }
                Node::Leaf(times) => {
                    for (times, is_write) in times.iter_mut().zip([false, true]) {
                        times.iter_mut().enumerate().for_each(|(lane, old)| *old = time(is_write, lane).max(*old));
                    }
                    return;
                }
            }
        }
    }

    pub fn join(&mut self, other: &Self) {
        if other.root.is_none() {
            return;
        }
        let mut other = other.clone();
        while self.height != other.height {
            if self.height < other.height { self.grow() } else { other.grow() }
        }
        self.root = join(&self.root, &other.root);
    }
}

/// A thread's vector clock: the accesses that happen before its current instruction.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    pub seen: Tree,
    /// For each [`Proxy`], the part of `seen` that a fence for that proxy has covered.
    pub fenced: [Tree; Proxy::COUNT],
}

impl Clock {
    pub fn join(&mut self, other: &Self) {
        self.seen.join(&other.seen);
        self.fenced.iter_mut().zip(&other.fenced).for_each(|(ours, theirs)| ours.join(theirs));
    }

    /// Compares by pointer, so equal clocks that were built separately count as different.
    pub fn is_same(&self, other: &Self) -> bool {
        is_same(&self.seen.root, &other.seen.root)
            && self.fenced.iter().zip(&other.fenced).all(|(ours, theirs)| is_same(&ours.root, &theirs.root))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn a_join_has_the_later_of_each_time_and_leaves_copies_alone(
            sides in [(); 2].map(|()| vec((prop_oneof![0..20_u32, any::<u32>()], 1..100_u32), 0..12)),
        ) {
            let [mut ours, theirs] = sides.each_ref().map(|entries| {
                let mut tree = Tree::default();
                entries.iter().for_each(|&(agent, time)| tree.raise(agent, |_, _| time));
                tree
            });
            let before = ours.clone();
            ours.join(&theirs);
            for &(agent, _) in sides.iter().flatten() {
                let latest = |entries: &[(u32, u32)]| entries.iter().filter(|e| e.0 == agent).map(|e| e.1).max();
                prop_assert_eq!(ours.get(agent).map(|times| times[1][5]), latest(&sides.concat()));
                prop_assert_eq!(before.get(agent).map(|times| times[1][5]), latest(&sides[0]));
            }
        }
    }
}
