//! What `status` and `why` say that depends on the whole fleet. A hub answers from what it holds in memory, and the
//! command line asks the same functions where no hub does.

mod census;
mod member;
mod prospect;
mod target;

pub use census::{Census, Group};
pub use member::Member;
pub use prospect::{ConfigStanding, Part, Prospect};
pub use target::{availability, compliance, first_contact, leftovers, remarks, upgrade, verdict};
