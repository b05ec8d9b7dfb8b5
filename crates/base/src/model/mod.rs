//! What all other parts speak of: runs, facts and machines. It does no I/O.

mod binding;
mod ending;
mod epilogue;
mod fact;
mod figures;
mod gap;
pub mod hostlist;
mod id_list;
mod ignore;
mod index_set;
pub mod info;
mod job_id;
mod job_name;
mod lack;
mod machine;
mod masks;
pub mod meta;
mod names;
mod origin;
pub mod pci;
mod redaction;
mod run;
mod slurm_field;

pub use self::{
    binding::{Binding, OtherSource, Source},
    ending::{Ending, Outcome},
    epilogue::{Detail, EndFields, Epilogue, Exit, Suspension},
    fact::Fact,
    figures::{
        Consumption, Efficiency, Figure, Kind, Load, NEXT_TO_NOTHING, SeriesLoads, Share, Shares,
        Witness,
    },
    gap::{Gap, Gaps},
    id_list::{IdList, ListedId},
    ignore::{Ignore, OwnHosts},
    index_set::{IndexSet, MAX_INDEX},
    job_id::WrittenId,
    job_name::JobName,
    lack::Lack,
    machine::{Amount, Condition, Machine, MachineState},
    masks::Masks,
    names::Names,
    origin::{MAX_SUBMIT_ID, Origin, cluster_and_proc},
    redaction::{Redaction, Scripts},
    run::{Allotment, Cores, Node, Run, RunKey, Shape, Sharing, Tag},
    slurm_field::Field,
};
