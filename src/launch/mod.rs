//! The processes of a job, from the outside: starting them, listening to them and ending them.

mod ancestors;
mod checkpoint;
mod collector;
mod guard;
mod launcher;
mod legal_job;
mod mailbox;
mod mpi_loader;
mod mpi_search;
mod mpirun;
mod process;
mod program;
mod rank_program;
mod running;
mod session;
mod shared;
mod slurm;
mod supervisor;
mod tracker;
mod triage;
mod variants;

pub use ancestors::{lineage, process_of_rank, stale_variables, started_as_rank, stat};
pub use guard::guard;
pub use launcher::{Launcher, harmless_command, named_mpi, uses_srun};
pub use legal_job::Fault;
pub use mpi_loader::wants_cray_gtl;
pub use mpi_search::{Candidate, MpiFamily};
pub use mpirun::{Mpirun, library_candidates};
pub use rank_program::{become_rank, describe_mpi, parameters};
pub use session::{Jobs, Session, VariantRunner};
pub use supervisor::{dismiss, supervise};
pub use variants::{Pruner, VariantJob, VariantRun, VariantSpec, balanced_order};
