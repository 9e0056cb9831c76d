//! The status of a PolicySet.

use waveguide_api::resources::Compliance;

/// A member, over the set's own clusters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Member {
    Deleted,
    Disabled,
    Judged(Option<Compliance>),
}

/// The set's verdict and its `statusMessage`.
pub fn set_status(members: &[(&str, Member)]) -> (Option<Compliance>, String) {
    let groups = [
        ("Policies awaiting pending dependencies", Member::Judged(Some(Compliance::Pending))),
        ("Disabled policies", Member::Disabled),
        ("No status provided while awaiting policy status", Member::Judged(None)),
        ("Deleted policies", Member::Deleted),
    ];
    let parts = Vec::from_iter(groups.into_iter().filter_map(|(title, state)| {
        let names: Vec<&str> = members.iter().filter(|(_, member)| *member == state).map(|(name, _)| *name).collect();
        (!names.is_empty()).then(|| format!("{title}: {}", names.join(", ")))
    }));
    let verdicts: Option<Vec<Compliance>> = members
        .iter()
        .filter_map(|(_, member)| if let Member::Judged(verdict) = member { Some(*verdict) } else { None })
        .collect();
    let message = if parts.is_empty() { "All policies are reporting status".into() } else { parts.join("; ") };
    (verdicts.and_then(|verdicts| verdicts.into_iter().max()), message)
}
