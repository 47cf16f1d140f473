//! The memory that all kernels may take together. Past it, the least recently used idle ones are released.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

use crate::memory::resident_bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occupancy {
    /// Running a cell, or work that a cell left behind.
    Working,
    Idle {
        since_ms: u64,
    },
    /// Being released, so its memory is as good as free.
    Leaving,
}

#[derive(Default)]
pub struct Budget(Mutex<HashMap<u32, Tenant>>);

struct Tenant {
    bytes: u64,
    occupancy: Occupancy,
    evicted: Arc<Notify>,
}

/// A kernel's place in the budget, given up when this is dropped.
pub struct Lease<'a> {
    budget: &'a Budget,
    pid: u32,
    pub evicted: Arc<Notify>,
}

impl Budget {
    /// A kernel is measured here, which is whenever what it is doing changes.
    pub fn lease(&self, pid: u32, occupancy: Occupancy, limit_bytes: u64) -> Lease<'_> {
        let evicted = Arc::<Notify>::default();
        // At least a byte, so that a budget of nothing works even where memory cannot be measured.
        let tenant =
            Tenant { bytes: resident_bytes(pid).unwrap_or(0).max(1), occupancy, evicted: evicted.clone() };
        let mut tenants = self.tenants();
        tenants.insert(pid, tenant);
        let mut staying: Vec<_> =
            tenants.values_mut().filter(|tenant| tenant.occupancy != Occupancy::Leaving).collect();
        let mut total: u64 = staying.iter().map(|tenant| tenant.bytes).sum();
        if total > limit_bytes {
            staying.retain(|tenant| tenant.occupancy != Occupancy::Working);
            staying.sort_by_key(|tenant| std::cmp::Reverse(tenant.occupancy));
            while total > limit_bytes
                && let Some(oldest) = staying.pop()
            {
                total -= oldest.bytes;
                oldest.occupancy = Occupancy::Leaving;
                oldest.evicted.notify_one();
            }
        }
        Lease { budget: self, pid, evicted }
    }

    fn tenants(&self) -> MutexGuard<'_, HashMap<u32, Tenant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut tenants = self.budget.tenants();
        // The kernel's next lease may have come before this one's task was gone.
        if tenants.get(&self.pid).is_some_and(|tenant| Arc::ptr_eq(&tenant.evicted, &self.evicted)) {
            tenants.remove(&self.pid);
        }
    }
}
