//! An allocation in its three parts: used, idle, and without a figure.

use std::ops::AddAssign;

/// Of one resource, in its unit times seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share {
    pub allocated: f64,
    /// The part of that whose use is known.
    pub measured: f64,
    /// The part of that which was not used.
    pub idle: f64,
}

impl Share {
    pub fn used(self) -> f64 {
        self.measured - self.idle
    }

    pub fn efficiency(self) -> Option<f64> {
        (self.measured > 0.0).then(|| 1.0 - self.idle / self.measured)
    }

    pub fn unmeasured(self) -> Option<f64> {
        (self.allocated > 0.0).then(|| 1.0 - self.measured / self.allocated)
    }
}

/// Memory is in MB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Shares {
    pub cpu: Share,
    pub gpu: Share,
    pub memory: Share,
}

impl Shares {
    pub fn scaled(self, scale: impl Fn(f64) -> f64) -> Self {
        let of = |share: Share| Share {
            allocated: scale(share.allocated),
            measured: scale(share.measured),
            idle: scale(share.idle),
        };
        Self {
            cpu: of(self.cpu),
            gpu: of(self.gpu),
            memory: of(self.memory),
        }
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.allocated += other.allocated;
        self.measured += other.measured;
        self.idle += other.idle;
    }
}

impl AddAssign for Shares {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.gpu += other.gpu;
        self.memory += other.memory;
    }
}
