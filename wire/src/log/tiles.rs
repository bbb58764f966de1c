//! The part of the tree that one job needs. Only every eighth level is stored, 256 hashes to a tile, so
//! a proof reads a handful of rows at any size.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use tlog_tiles::{Hash, HashReader, Tile};

use super::{LogError, Node, Proof};

const HEIGHT: u8 = 8;
const WIDTH: u64 = 1 << HEIGHT;

/// A tile's level, and its number there.
pub type TileId = (u8, u64);

pub struct Tiles {
    size: u64,
    /// Each is its hashes, one after another. It may be newer than `size`, since a tile only grows.
    tiles: BTreeMap<TileId, Vec<u8>>,
    changed: BTreeSet<TileId>,
    /// The proofs of one page share most of their hashes.
    known: RefCell<HashMap<u64, Hash>>,
}

impl Tiles {
    /// The tiles that it takes to grow a tree of this size, to prove these leaves, and to show that it
    /// extends a tree which ends with one of them.
    pub fn needed(size: u64, leaves: impl IntoIterator<Item = u64>) -> BTreeSet<TileId> {
        let levels = (0..HEIGHT).take_while(move |level| size >> (level * HEIGHT) > 0);
        let above = |leaf: u64| levels.clone().map(move |level| (level, (leaf >> (level * HEIGHT)) / WIDTH));
        leaves.into_iter().chain([size]).flat_map(above).collect()
    }

    pub fn new(size: u64, tiles: BTreeMap<TileId, Vec<u8>>) -> Self {
        Self { size, tiles, changed: BTreeSet::new(), known: RefCell::default() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a leaf. A tile that this fills becomes a hash in the one above it.
    pub fn push(&mut self, leaf: Node) -> Result<(), LogError> {
        let (mut hash, mut at) = (Hash(leaf.0), self.size);
        for level in 0.. {
            let tile = self.tiles.entry((level, at / WIDTH)).or_default();
            if tile.len() as u64 != at % WIDTH * 32 {
                return Err(LogError::Incomplete);
            }
            tile.extend(hash.0);
            self.changed.insert((level, at / WIDTH));
            if at % WIDTH < WIDTH - 1 {
                break;
            }
            (hash, at) = (Tile::subtree_hash(tile), at / WIDTH);
        }
        self.size += 1;
        Ok(())
    }

    pub fn changed(&self) -> impl Iterator<Item = (TileId, &[u8])> + Clone {
        self.changed.iter().filter_map(|id| Some((*id, self.tiles.get(id)?.as_slice())))
    }

    pub fn root(&self) -> Result<Node, LogError> {
        tlog_tiles::tree_hash(self.size, self).map(|hash| Node(hash.0)).map_err(|_| LogError::Incomplete)
    }

    pub fn inclusion(&self, index: u64) -> Result<Proof, LogError> {
        Ok(Proof { index, hashes: nodes(tlog_tiles::prove_record(self.size, index, self))? })
    }

    /// That this tree extends the one of an older size.
    pub fn consistency(&self, older: u64) -> Result<Vec<Node>, LogError> {
        if older == 0 { Ok(Vec::new()) } else { nodes(tlog_tiles::prove_tree(self.size, older, self)) }
    }

    fn hash(&self, index: u64) -> Result<Hash, tlog_tiles::Error> {
        let place = Tile::from_index(HEIGHT, index);
        let tile = self.tiles.get(&(place.level(), place.level_index()));
        place.hash_at_index(tile.ok_or(tlog_tiles::Error::InvalidTile)?, index)
    }
}

impl HashReader for Tiles {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let mut known = self.known.borrow_mut();
        let read = |index: &u64| match known.get(index) {
            Some(hash) => Ok(*hash),
            None => self.hash(*index).inspect(|hash| _ = known.insert(*index, *hash)),
        };
        indexes.iter().map(read).collect()
    }
}

fn nodes(hashes: Result<Vec<Hash>, tlog_tiles::Error>) -> Result<Vec<Node>, LogError> {
    Ok(hashes.map_err(|_| LogError::Incomplete)?.into_iter().map(|hash| Node(hash.0)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::Checkpoint;

    /// RFC 6962's own definition.
    fn root(leaves: &[Node]) -> Node {
        if let [only] = leaves {
            return *only;
        }
        let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
        Node(crate::digest::Digest::of_all(&[&[1], &root(left).0, &root(right).0]).0)
    }

    #[test]
    fn the_needed_tiles_are_enough_on_each_side_of_every_tiles_edge() {
        let leaves: Vec<_> = (0..66_000_u32).map(|number| Node::of_data(&number.to_be_bytes())).collect();
        let sizes = [1, 2, 255, 256, 257, 511, 512, 1000, 65_535, 65_536, 65_537, 66_000];
        let (mut stored, mut checkpoints, mut size) = (BTreeMap::new(), Vec::new(), 0);
        let load = |stored: &BTreeMap<TileId, Vec<u8>>, size, leaf: Option<u64>| {
            Tiles::new(
                size,
                Tiles::needed(size, leaf)
                    .into_iter()
                    .filter_map(|id| Some((id, stored.get(&id)?.clone())))
                    .collect(),
            )
        };
        for next in sizes {
            let mut tree = load(&stored, size, None);
            leaves[size as usize..next as usize].iter().for_each(|leaf| tree.push(*leaf).unwrap());
            stored.extend(tree.changed().map(|(id, tile)| (id, tile.to_vec())));
            assert_eq!(tree.root().unwrap(), root(&leaves[..next as usize]));
            checkpoints.push(Checkpoint { origin: String::new(), size: next, root: tree.root().unwrap() });
            size = next;
        }
        // From tiles that have grown since.
        for (at, newer) in checkpoints.iter().enumerate() {
            for older in &checkpoints[..=at] {
                let (last, tree) = (older.size - 1, load(&stored, newer.size, Some(older.size - 1)));
                newer.check_inclusion(leaves[last as usize], &tree.inclusion(last).unwrap()).unwrap();
                newer.check_extends(older, &tree.consistency(older.size).unwrap()).unwrap();
            }
        }
    }
}
