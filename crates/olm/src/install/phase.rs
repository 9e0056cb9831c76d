//! A CSV's next phase.

use super::json::Cause;

const INSTALL_SECONDS: i64 = 5 * 60;
/// How long a refused write rests before it is tried again.
const RETRY_SECONDS: i64 = 10;

/// How a CSV's Deployments, certificates and APIServices stand, the worst first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Missing(String),
    CertificateDue,
    Changed(String),
    Stalled(String),
    Unready(String),
    #[default]
    Ready,
}

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Seconds in this phase.
    pub age: i64,
    /// Why it can be no member of a group.
    pub refusal: Option<Cause>,
    pub invalid: Option<Cause>,
    pub unmet: Option<String>,
    /// Why its predecessor forbids the upgrade.
    pub veto: Option<String>,
    /// Its predecessor is not yet `Replacing`.
    pub is_early: bool,
    pub successor: Option<String>,
    /// The successor is past `Pending`, or has been, so the Deployments may be its own.
    pub is_overtaken: bool,
    /// It is the oldest of its chain, and the newest has succeeded.
    pub is_obsolete: bool,
    pub fails_forward: bool,
    pub health: Health,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    To(&'static str, Cause),
    /// And look again after so many seconds, if at all.
    Stay(Option<i64>),
    /// Write its components, then go to `Installing`.
    Install,
    Delete,
}

pub fn next(phase: &str, reason: &str, facts: Facts) -> Next {
    use Health::*;
    let to = |phase, reason, message: &str| Next::To(phase, (reason, message.into()));
    let is_replaceable =
        matches!(phase, "Succeeded" | "Replacing") || facts.is_overtaken || phase == "Failed" && facts.fails_forward;
    match (facts.refusal, facts.successor) {
        _ if phase == "Deleting" => return Next::Delete,
        (Some(cause), _) => return Next::To("Failed", cause),
        (_, Some(_)) if phase == "Replacing" && facts.is_obsolete => {
            return to("Deleting", "Replaced", "its successor has succeeded");
        }
        (_, Some(name)) if is_replaceable => {
            return to("Replacing", "BeingReplaced", &format!("it is being replaced by {name}"));
        }
        _ => {}
    }
    if let Some(why) = facts.unmet.filter(|_| !phase.is_empty() && reason != "InstallComponentFailedNoRetry") {
        return to(if phase == "Succeeded" { "Failed" } else { "Pending" }, "RequirementsNotMet", &why);
    }
    match (phase, facts.invalid, facts.veto, facts.health) {
        ("Failed", ..) if reason == "InstallComponentFailedNoRetry" => Next::Stay(None),
        ("Pending", _, Some(why), _) => to("Pending", "OperatorConditionNotUpgradeable", &why),
        ("Pending" | "Failed" | "InstallReady" | "Installing" | "Succeeded", Some(cause), ..) => {
            Next::To("Failed", cause)
        }
        ("Pending", ..) if facts.is_early => Next::Stay(None),
        ("Pending", ..) => to("InstallReady", "AllRequirementsMet", "all requirements are met"),
        ("InstallReady", ..) => Next::Install,
        ("Failed", ..) if reason == "InstallComponentFailed" && facts.age < RETRY_SECONDS => {
            Next::Stay(Some(RETRY_SECONDS - facts.age))
        }
        ("Failed", ..) if reason == "InstallComponentFailed" => to("Pending", "NeedsReinstall", "trying again"),
        ("Installing" | "Succeeded" | "Failed", .., Ready) => {
            to("Succeeded", "InstallSucceeded", "its Deployments are ready")
        }
        ("Installing" | "Succeeded" | "Failed", .., CertificateDue) => {
            to("Pending", "NeedsCertRotation", "a certificate is due")
        }
        ("Installing" | "Succeeded", .., Changed(why)) | ("Installing", .., Missing(why)) => {
            to("InstallReady", "NeedsReinstall", &why)
        }
        ("Failed", .., Changed(why) | Missing(why)) => to("Pending", "NeedsReinstall", &why),
        ("Installing", .., Unready(why)) if facts.age < INSTALL_SECONDS => to("Installing", "InstallWaiting", &why),
        ("Installing", .., Unready(why) | Stalled(why)) => to("Failed", "InstallCheckFailed", &why),
        ("Failed", .., Unready(_) | Stalled(_)) if matches!(reason, "InstallCheckFailed" | "ComponentUnhealthy") => {
            Next::Stay(None)
        }
        ("Succeeded", .., Missing(why) | Unready(why) | Stalled(why)) => to("Failed", "ComponentUnhealthy", &why),
        ("Failed" | "Replacing", ..) => to("Pending", "NeedsReinstall", "what held it has gone"),
        _ => to("Pending", "RequirementsUnknown", "its requirements have not been checked"),
    }
}

/// Seconds until time alone moves it.
pub fn patience(phase: &str, age: i64) -> Option<i64> {
    (phase == "Installing").then_some(INSTALL_SECONDS - age)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The steps from a phase until it rests, if installing mends what is missing.
    fn course(mut phase: &'static str, mut reason: &'static str, mut facts: Facts) -> String {
        let mut steps = Vec::new();
        while steps.len() < 10 {
            let step = match next(phase, reason, facts.clone()) {
                Next::To(phase, (reason, _)) => (phase, reason),
                Next::Install => {
                    facts.health = facts.health.max(Health::Unready(String::new()));
                    ("Installing", "InstallSucceeded")
                }
                Next::Stay(_) | Next::Delete => break,
            };
            if step == (phase, reason) {
                break;
            }
            facts.age = if step.0 == phase { facts.age } else { 0 };
            (phase, reason) = step;
            steps.push(format!("{phase}/{reason}"));
        }
        steps.join(" ")
    }

    #[test]
    fn phases_follow_olm_and_come_to_rest() {
        let (why, fine) = (String::new, Facts::default);
        let with = |health| Facts { health, ..fine() };
        let replaced = || Facts { successor: Some(why()), ..with(Health::Unready(why())) };
        let install = "InstallReady/AllRequirementsMet Installing/InstallSucceeded Installing/InstallWaiting";
        for (phase, reason, facts, expected) in [
            ("", "", with(Health::Missing(why())), format!("Pending/RequirementsUnknown {install}")),
            ("Pending", "", Facts { unmet: Some(why()), ..fine() }, "Pending/RequirementsNotMet".into()),
            ("Pending", "", Facts { veto: Some(why()), ..fine() }, "Pending/OperatorConditionNotUpgradeable".into()),
            ("Pending", "", Facts { is_early: true, ..fine() }, String::new()),
            ("Pending", "", Facts { invalid: Some(("OwnerConflict", why())), ..fine() }, "Failed/OwnerConflict".into()),
            ("Installing", "", Facts { age: 300, ..with(Health::Unready(why())) }, "Failed/InstallCheckFailed".into()),
            ("Installing", "", with(Health::Stalled(why())), "Failed/InstallCheckFailed".into()),
            ("Failed", "InstallCheckFailed", fine(), "Succeeded/InstallSucceeded".into()),
            ("Failed", "NoOperatorGroup", with(Health::Missing(why())), format!("Pending/NeedsReinstall {install}")),
            ("Failed", "InstallComponentFailed", with(Health::Missing(why())), String::new()),
            ("Succeeded", "", with(Health::Unready(why())), "Failed/ComponentUnhealthy".into()),
            ("Succeeded", "", with(Health::CertificateDue), format!("Pending/NeedsCertRotation {install}")),
            ("Succeeded", "", replaced(), "Replacing/BeingReplaced".into()),
            ("Failed", "ComponentUnhealthy", replaced(), String::new()),
            (
                "Failed",
                "ComponentUnhealthy",
                Facts { fails_forward: true, ..replaced() },
                "Replacing/BeingReplaced".into(),
            ),
            ("Failed", "NoOperatorGroup", Facts { is_overtaken: true, ..replaced() }, "Replacing/BeingReplaced".into()),
            ("Replacing", "", Facts { is_obsolete: true, ..replaced() }, "Deleting/Replaced".into()),
            ("Replacing", "", with(Health::Changed(why())), format!("Pending/NeedsReinstall {install}")),
        ] {
            assert_eq!(course(phase, reason, facts), expected, "from {phase}/{reason}");
        }
    }
}
