//! The hub's side of policies: which clusters get one, what they get, and how their verdicts add up.

mod binding;
mod cel;
mod copy;
mod placement;
mod render;
mod roll_up;
mod whole;

pub use binding::{Link, Links, Placed};
pub use cel::{cel_fault, compile as compile_cel};
pub use copy::copy;
pub use placement::{Clusters, Fit, Placer, in_set, placer_id};
pub use render::{Basis, Pattern, READABLE, Reader, Rendering, Shelf, template_faults};
pub use roll_up::{Member, set_status};
pub use whole::Declared;
