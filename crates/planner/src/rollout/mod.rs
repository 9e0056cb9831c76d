//! The Rollout front end.
//!
//! A Rollout's own status holds only what is true of all its targets: the phase, the stage and the pinned steps. A
//! target's progress is in its grant, and afterwards in its Assignment. A `Field` puts the three together.

mod clusters;
mod configs;
mod explain;
mod field;
mod follow;
mod forecast;
mod groups;
mod health;
mod joint;
mod legs;
mod nodes;
mod order;
mod pilots;
mod pin;
mod prepare;
mod restored;
mod review;
mod roll_call;
mod roster;
mod rules;
mod search;
mod stages;
mod summary;
mod trial;

pub use clusters::check_all;
pub use explain::{Standing, standings, work};

pub(crate) use field::Field;
pub(crate) use follow::{Next, follow};
pub(crate) use forecast::forecast_by_name;
pub use forecast::{Batch, Forecast, forecast};
pub(crate) use groups::Party;
pub use health::MAX_MESSAGE_BYTES;
pub use health::{Aftercare, aftercare};
pub(crate) use joint::settle as settle_jointly;
pub(crate) use legs::is_unready;
pub use nodes::flashers;
pub use pin::{Objection, objections, pin, pin_all, pinned_policies, step_paths};
pub use prepare::node_orders;
pub use review::{Review, review};
pub use roll_call::Calls;
pub(crate) use roll_call::Watch;
pub(crate) use roster::Roster;
pub(crate) use rules::Rules;
pub use trial::node_headline;
