//! What all other parts speak of: runs, facts and machines. It does no I/O.

mod fact;
pub mod hostlist;
mod ignore;
mod index_set;
mod machine;
pub mod meta;
mod origin;
pub mod pci;
mod run;

pub use self::{
    fact::{Ending, Fact, Outcome},
    ignore::Ignore,
    index_set::{IndexSet, MAX_INDEX},
    machine::{Amount, Machine, MachineState},
    origin::{MAX_SUBMIT_ID, Origin, cluster_and_proc},
    run::{Cores, Node, Run, RunKey, Shape, Sharing},
};
