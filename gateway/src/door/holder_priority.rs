//! Priority for a registered holder's events. Until its signature is verified, such a request is only
//! a claim that anyone can make. So claims have bounded pools, and a source that forges one loses access.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use ipnet::IpNet;
use quick_cache::sync::Cache;

use super::keyed_limit::{KeyedLimit, KeyedPermit};

/// How long an address has no priority after one of its claims was not verified.
const PENALTY_DURATION: Duration = Duration::from_secs(10);

/// Where a request came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Source {
    /// Identifies the connection.
    pub(super) peer: SocketAddr,
    pub(super) address: IpNet,
}

pub(super) struct HolderPriority {
    /// For addresses in `verified_addresses`, so that forgers at other addresses cannot fill it.
    reserved_pool: KeyedLimit<IpNet>,
    open_pool: KeyedLimit<IpNet>,
    verified_addresses: Cache<IpNet, ()>,
    /// These keep their priority when a forger shares their address.
    verified_connections: Cache<Source, ()>,
    penalized_until: Cache<IpNet, Instant>,
}

impl Default for HolderPriority {
    fn default() -> Self {
        Self {
            reserved_pool: KeyedLimit::new(1024, 256),
            open_pool: KeyedLimit::new(256, 32),
            verified_addresses: Cache::new(4096),
            verified_connections: Cache::new(4096),
            penalized_until: Cache::new(65_536),
        }
    }
}

/// Request extension that exempts a request from its address's rate limit and from load shedding.
/// Dropping it without [`Self::mark_verified`] penalizes the source.
pub(crate) struct HolderClaim {
    priority: Arc<HolderPriority>,
    source: Source,
    permit: Mutex<Option<KeyedPermit<IpNet>>>,
}

impl HolderPriority {
    /// `None` means that the request is limited like any other.
    pub(super) fn admit_claim(self: &Arc<Self>, source: Source) -> Option<Arc<HolderClaim>> {
        let is_penalized = self.penalized_until.get(&source.address).is_some_and(|end| Instant::now() < end);
        if is_penalized && self.verified_connections.get(&source).is_none() {
            return None;
        }
        let is_verified = self.verified_addresses.get(&source.address).is_some();
        let pool = if is_verified { &self.reserved_pool } else { &self.open_pool };
        let permit = Mutex::new(Some(pool.try_acquire(Some(source.address), 1)?));
        Some(Arc::new(HolderClaim { priority: self.clone(), source, permit }))
    }
}

impl HolderClaim {
    /// Records that the holder's signature was verified, and releases the permit.
    pub(crate) fn mark_verified(&self) {
        self.priority.verified_addresses.insert(self.source.address, ());
        self.priority.verified_connections.insert(self.source, ());
        self.permit.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

impl Drop for HolderClaim {
    fn drop(&mut self) {
        if self.permit.get_mut().unwrap_or_else(PoisonError::into_inner).is_some() {
            self.priority.verified_connections.remove(&self.source);
            self.priority.penalized_until.insert(self.source.address, Instant::now() + PENALTY_DURATION);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_source(host: u8, port: u16) -> Source {
        let peer = SocketAddr::from(([192, 0, 2, host], port));
        Source { peer, address: peer.ip().into() }
    }

    #[test]
    fn pending_claims_are_bounded_and_leave_the_reserved_pool_free() {
        let priority = Arc::new(HolderPriority::default());
        priority.admit_claim(create_source(0, 1)).unwrap().mark_verified();
        let sources = (1..=100).flat_map(|host| (0..100).map(move |port| create_source(host, port)));
        let pending: Vec<_> = sources.filter_map(|source| priority.admit_claim(source)).collect();
        assert_eq!(pending.len(), 256);
        assert_eq!(
            pending.iter().filter(|claim| claim.source.peer.ip() == create_source(1, 0).peer.ip()).count(),
            32
        );
        priority.admit_claim(create_source(0, 2)).unwrap().mark_verified();
    }

    #[test]
    fn a_forgery_on_a_verified_connection_ends_its_priority_until_the_penalty_expires() {
        let (priority, source) = (Arc::new(HolderPriority::default()), create_source(0, 1));
        priority.admit_claim(source).unwrap().mark_verified();
        drop(priority.admit_claim(source).unwrap());
        assert!(priority.admit_claim(source).is_none());
        priority.penalized_until.insert(source.address, Instant::now());
        assert!(priority.admit_claim(source).is_some());
    }
}
