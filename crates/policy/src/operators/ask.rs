//! What policies ask of Subscriptions, and whether an InstallPlan holds nothing more.

use serde_json::Value;

use super::dependencies::{is_pinned, requires};
use super::{is_manual, items, next_csv, properties_in, split_name, text, texts};
use crate::cluster::meta;

#[derive(Clone, Debug, PartialEq)]
pub struct Ask {
    pub namespace: String,
    /// The Subscription.
    pub name: String,
    pub wish: Wish,
    /// If not, it approves nothing, but still pins what no enforced policy asks to move.
    pub is_enforced: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Wish {
    /// Whatever the channel leads to.
    #[default]
    Latest,
    /// This CSV, and the earlier ones on the way to it.
    UpTo(String),
    /// These CSVs, or with none any. Without `upgrades`, only as the first install.
    OneOf { versions: Vec<String>, upgrades: bool },
}

impl Wish {
    /// What a ConfigurationPolicy's Subscription asks for.
    pub fn of(wanted: &Value) -> Self {
        let stated = |pointer| Some(text(wanted, pointer)).filter(|it| !it.is_empty());
        let is_held = wanted["status"]["state"] != "AtLatestKnown" && is_manual(wanted);
        let pinned = stated("/status/installedCSV").or(stated("/status/currentCSV"));
        pinned.or(stated("/spec/startingCSV").filter(|_| is_held)).map_or(Self::Latest, |csv| Self::UpTo(csv.into()))
    }

    pub fn allows(&self, installed: &str, csv: &str) -> bool {
        match self {
            Self::Latest => true,
            Self::UpTo(last) => {
                let is_earlier = split_name(csv).zip(split_name(last)).is_some_and(|(csv, last)| csv.1 < last.1);
                installed != last && (csv == last || is_earlier)
            }
            Self::OneOf { versions, upgrades } => {
                (*upgrades || installed.is_empty()) && (versions.is_empty() || versions.iter().any(|it| it == csv))
            }
        }
    }

    /// Why it does not allow a CSV, and what would.
    fn objection(&self, installed: &str) -> String {
        let advice = if installed.is_empty() { "; set startingCSV to begin with another version" } else { "" };
        match self {
            Self::OneOf { upgrades: false, .. } if !installed.is_empty() => "its upgradeApproval is None".into(),
            Self::OneOf { versions, .. } => {
                let advice = if advice.is_empty() { "; if it is on the way, add it to versions" } else { advice };
                format!("its policy allows only {}{advice}", versions.join(", "))
            }
            Self::UpTo(last) => format!("its policy asks for {last}{advice}"),
            Self::Latest => String::new(),
        }
    }
}

/// Why the plan that `own` waits for may not be approved. Each of its CSVs must be asked for, or be required by one that
/// may be installed. A `Manual` Subscription moves only if it is asked to. `asks` are those of the plan's namespace.
pub fn refusal(plan: &Value, own: &Value, subscriptions: &[Value], asks: &[&Ask]) -> Option<String> {
    let names = Vec::from_iter(texts(plan, "/spec/clusterServiceVersionNames"));
    let (mut allowed, mut open) = (Vec::new(), Vec::new());
    for &csv in &names {
        let mover = subscriptions.iter().find(|it| next_csv(it) == Some(csv));
        let Some(mover) = mover.or((names.len() == 1 && next_csv(own).is_none()).then_some(own)) else {
            open.push((csv, None));
            continue;
        };
        let (name, installed) = (meta(mover, "name"), text(mover, "/status/installedCSV"));
        let is_asked = asks.iter().any(|ask| ask.name == name && ask.is_enforced);
        let mut heard = asks.iter().filter(|ask| ask.name == name && ask.is_enforced == is_asked);
        match heard.find(|ask| !ask.wish.allows(installed, csv)) {
            Some(ask) => {
                let why = ask.wish.objection(installed);
                return Some(format!("it would install {csv} for the Subscription {name}, and {why}"));
            }
            None if is_asked => allowed.push(csv),
            None => open.push((csv, Some(mover))),
        }
    }
    let properties = |csv: &str| {
        let lookup = items(plan, "/status/bundleLookups").iter().find(|it| it["identifier"] == csv);
        lookup.map(|it| properties_in(&it["properties"])).unwrap_or_default()
    };
    while let Some(at) = open.iter().position(|(csv, mover)| {
        !mover.is_some_and(is_pinned)
            && allowed.iter().any(|dependent| requires(&properties(dependent), &properties(csv)))
    }) {
        allowed.push(open.remove(at).0);
    }
    open.first().map(|(csv, mover)| {
        let owner = mover.map(|it| format!(" for the Subscription {}", meta(it, "name"))).unwrap_or_default();
        format!(
            "it would also install {csv}{owner}, which the rollout has not asked for; add that to this policy, or approve the plan by hand"
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wanted_version_is_approached_and_never_passed() {
        let wish = Wish::UpTo("op.v1.10.0".into());
        let allows = ["op.v1.9.0", "op.v1.10.0", "op.v1.11.0", "odd"].map(|csv| wish.allows("op.v1.8.0", csv));
        assert_eq!(allows, [true, true, false, false]);
    }

    #[test]
    fn a_dependency_is_allowed_only_through_what_requires_it() {
        let lookup = |package: &str, requires: &str| {
            let own = json!({"type": "olm.package", "value": {"packageName": package}});
            let required = json!({"type": "olm.constraint", "value": {"any": {"constraints": [{"package": {"packageName": requires}}]}}});
            json!({"identifier": package, "properties": json!({"properties": [own, required]}).to_string()})
        };
        let own = json!({"metadata": {"name": "app"}, "status": {"currentCSV": "app"}});
        let ask = Ask { namespace: String::new(), name: "app".into(), wish: Wish::Latest, is_enforced: true };
        let refused = |lookups: &[Value]| {
            let plan = json!({"spec": {"clusterServiceVersionNames": ["c", "b", "app"]}, "status": {"bundleLookups": lookups}});
            refusal(&plan, &own, std::slice::from_ref(&own), &[&ask])
        };
        assert_eq!(refused(&[lookup("app", "b"), lookup("b", "c"), lookup("c", "")]), None);
        assert!(refused(&[lookup("app", "b"), lookup("b", ""), lookup("c", "b")]).unwrap().contains("also install c,"));
    }
}
