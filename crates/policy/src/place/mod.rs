//! The hub's side of policies: which clusters get one, what they get, and how their verdicts add up.

mod binding;
mod cel;
mod copy;
mod placement;
mod roll_up;

pub use binding::{Link, Links, Placed};
pub use cel::cel_fault;
pub use copy::copy;
pub use placement::{Clusters, Fit, Placer, in_set, placer_id};
pub use roll_up::{Member, set_status};
