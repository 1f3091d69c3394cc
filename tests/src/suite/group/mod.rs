//! Groups of real processes.

mod failover;
mod gate;
mod linearizable;
mod membership;
mod rig;
