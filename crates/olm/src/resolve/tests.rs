use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::catalog::tests::{bundle, catalog, chain};

fn api(kind: &str) -> Value {
    json!({"group": "x.io", "version": "v1", "kind": kind})
}

fn needs(package: &str, range: &str) -> (&'static str, Value) {
    ("olm.package.required", json!({"packageName": package, "versionRange": range}))
}

fn source<'a>(name: &str, priority: i64, catalog: Result<&'a Catalog, String>) -> Source<'a> {
    Source { name: name.into(), namespace: String::new(), priority, is_local: false, catalog }
}

fn to(package: &str) -> Subscription {
    Subscription { name: package.into(), package: package.into(), source: "own".into(), ..Subscription::default() }
}

/// Each CSV with its catalog, or the failure.
fn outcome(sources: &[Source], subscriptions: &[Subscription], installed: &[Installed]) -> String {
    match resolve(Problem { sources, subscriptions, installed }) {
        Ok(Resolution { changes, remarks }) => {
            let changes = changes.iter().map(|it| format!("{}@{}", it.bundle.name, sources[it.source].name));
            Vec::from_iter(changes.chain(remarks.iter().map(|(_, it)| format!("{it:?}")))).join(" ")
        }
        Err(failure) => format!("{failure:?}"),
    }
}

#[test]
fn a_dependency_comes_from_the_catalog_that_olm_would_ask_first() {
    let app = chain(&[bundle("app", "1.0.0", &[("olm.gvk.required", api("Db"))])]);
    let db = chain(&[bundle("db", "1.0.0", &[("olm.gvk", api("Db"))])]);
    let [both, app, db] = [&[&app[..], &db].concat(), &app, &db].map(|documents| catalog(documents).unwrap());
    let from = |sources: &[Source]| outcome(sources, &[to("app")], &[]).replace("app.v1.0.0@own db.v1.0.0@", "");
    let (own, other) = (|| source("own", 0, Ok(&app)), |name: &str, priority| source(name, priority, Ok(&db)));
    assert_eq!(from(&[other("high", 9), source("own", 0, Ok(&both))]), "own");
    assert_eq!(from(&[own(), Source { is_local: true, ..other("a", 0) }, other("high", 9)]), "high");
    assert_eq!(from(&[own(), other("a", 0), Source { is_local: true, ..other("local", 0) }]), "local");
    assert_eq!(from(&[own(), other("b", 0), other("a", 0)]), "a");

    let broken = |priority| source("broken", priority, Err("it is down".into()));
    assert_eq!(from(&[source("own", 0, Ok(&both)), broken(9)]), "own");
    assert_eq!(from(&[own(), other("a", 1), broken(0)]), "a");
    for sources in [&[own(), other("a", 1), broken(2)][..], &[own(), broken(0)]] {
        assert!(from(sources).starts_with("Prevented") && from(sources).contains("broken cannot be read: it is down"));
    }
}

#[test]
fn one_bundle_must_pass_a_whole_constraint() {
    let library = [
        chain(&["1.0.0", "2.0.0"].map(|version| bundle("a", version, &[("olm.gvk", api("A"))]))),
        chain(&[bundle("b", "1.0.0", &[("olm.label", json!({"label": "fast"})), ("certified", json!(true))])]),
        chain(&[
            bundle("c", "1.0.0", &[("olm.gvk", api("C"))]),
            bundle("c", "2.0.0", &[("olm.gvk", api("C")), ("olm.deprecated", json!({}))]),
        ]),
    ];
    let chosen = |property: (&str, Value)| {
        let all = catalog(&[library.concat(), chain(&[bundle("app", "1.0.0", &[property])])].concat()).unwrap();
        outcome(&[source("own", 0, Ok(&all))], &[to("app")], &[]).replace("app.v1.0.0@own", "").trim().to_owned()
    };
    let (of, newer) = (|parts: Value| json!({"constraints": parts}), json!({"package": needs("a", ">1.0.0").1}));
    let rule = "properties.exists(p, p.type == 'olm.package' && p.value.packageName == 'a' && semver_compare(p.value.version, '1.5') < 0)";
    for (constraint, expected) in [
        (json!({"all": of(json!([{"gvk": api("A")}, {"not": of(json!([newer]))}]))}), "a.v1.0.0@own"),
        (json!({"any": of(json!([{"gvk": api("Z")}, {"gvk": api("C")}]))}), "c.v1.0.0@own"),
        (json!({"cel": {"rule": "properties.exists(p, p.type == 'certified')"}}), "b.v1.0.0@own"),
        (json!({"cel": {"rule": rule}}), "a.v1.0.0@own"),
    ] {
        assert_eq!(chosen(("olm.constraint", constraint)), expected);
    }
    assert_eq!(chosen(("olm.label.required", json!({"label": "fast"}))), "b.v1.0.0@own");
    let both = json!({"failureMessage": "needs both", "all": of(json!([{"gvk": api("A")}, {"gvk": api("C")}]))});
    assert!(chosen(("olm.constraint", both)).contains("needs both"));
}

#[test]
fn a_failure_and_a_withheld_upgrade_are_told_in_packages_and_versions() {
    let all = [
        chain(&[bundle("app", "1.0.0", &[needs("db", "1.0.0")])]),
        chain(&["1.0.0", "2.0.0"].map(|version| bundle("db", version, &[("olm.gvk", api("Db"))]))),
        chain(&[bundle("fork", "1.0.0", &[("olm.gvk", api("Db"))])]),
    ];
    let all = catalog(&all.concat()).unwrap();
    let told = |packages: &[&str], installed: &[&str]| {
        let installed = Vec::from_iter(installed.iter().map(|name| installed_in(&all, name).unwrap()));
        outcome(&[source("own", 0, Ok(&all))], &Vec::from_iter(packages.iter().map(|it| to(it))), &installed)
    };
    for (text, expected) in [
        (
            told(&["app"], &["db.v2.0.0"]),
            "app.v1.0.0 requires db 1.0.0, but db.v2.0.0 is installed, and no Subscription can move it",
        ),
        (told(&["app", "fork"], &[]), "only one of db, fork may provide Db.v1.x.io"),
        (
            told(&["db"], &["app.v1.0.0", "db.v1.0.0"]),
            "db.v2.0.0 is withheld: app.v1.0.0 is installed, and no Subscription can move it; app.v1.0.0 requires db 1.0.0",
        ),
        (told(&["db"], &["db.v0.1.0"]), "no path from db.v0.1.0 to db.v2.0.0, the head of the channel stable"),
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

const PACKAGES: usize = 4;
const VERSIONS: usize = 3;

/// A bundle in numbers, for a search that shares nothing with the resolver.
#[derive(Clone, Debug)]
struct Toy {
    api: Option<usize>,
    needs: Vec<Need>,
    /// It can be reached from every earlier version in one hop.
    skips_all: bool,
}

#[derive(Clone, Debug)]
enum Need {
    Api(usize),
    /// A package, and its least and greatest version.
    Package(usize, usize, usize),
}

#[derive(Clone, Debug)]
struct World {
    bundles: [[Toy; VERSIONS]; PACKAGES],
    subscribed: [bool; PACKAGES],
    installed: [Option<usize>; PACKAGES],
}

/// Each package's version, if it has one.
type Choice = [Option<usize>; PACKAGES];

fn world() -> impl Strategy<Value = World> {
    let range =
        (0..PACKAGES, 0..VERSIONS, 0..VERSIONS).prop_map(|(package, a, b)| Need::Package(package, a.min(b), a.max(b)));
    let needs = prop::collection::vec(prop_oneof![1 => (0..3_usize).prop_map(Need::Api), 2 => range], 0..3);
    let toy = (prop::option::weighted(0.5, 0..3_usize), prop::option::weighted(0.6, needs), any::<bool>());
    let toy = toy.prop_map(|(api, needs, skips_all)| Toy { api, needs: needs.unwrap_or_default(), skips_all });
    let installed = prop::array::uniform(prop::option::weighted(0.3, 0..VERSIONS));
    (prop::array::uniform(prop::array::uniform(toy)), any::<[bool; PACKAGES]>(), installed)
        .prop_map(|(bundles, subscribed, installed)| World { bundles, subscribed, installed })
}

impl World {
    fn catalog(&self) -> Catalog {
        let documents = self.bundles.iter().enumerate().flat_map(|(package, toys)| {
            let mut documents = chain(&Vec::from_iter(toys.iter().enumerate().map(|(version, toy)| {
                let required = toy.needs.iter().map(|need| match need {
                    Need::Api(kind) => ("olm.gvk.required", api(&kind.to_string())),
                    Need::Package(other, least, most) => {
                        needs(&format!("p{other}"), &format!(">={least}.0.0 <={most}.0.0"))
                    }
                });
                let properties =
                    Vec::from_iter(required.chain(toy.api.map(|kind| ("olm.gvk", api(&kind.to_string())))));
                bundle(&format!("p{package}"), &format!("{version}.0.0"), &properties)
            })));
            for version in (0..VERSIONS).filter(|version| toys[*version].skips_all) {
                documents[1]["entries"][version]["skipRange"] = format!("<{version}.0.0").into();
            }
            documents
        });
        catalog(&Vec::from_iter(documents)).unwrap()
    }

    fn meets(&self, need: &Need, package: usize, version: usize) -> bool {
        match *need {
            Need::Api(kind) => self.bundles[package][version].api == Some(kind),
            Need::Package(wanted, least, most) => wanted == package && (least..=most).contains(&version),
        }
    }

    fn allows(&self, choice: &Choice) -> bool {
        let chosen = || (0..PACKAGES).filter_map(|package| Some((package, choice[package]?)));
        let is_reachable = |package: usize| match (self.installed[package], choice[package]) {
            (None, new) => new.is_some() || !self.subscribed[package],
            (Some(_), None) => false,
            (Some(old), Some(new)) => {
                new == old
                    || self.subscribed[package] && (new == old + 1 || new > old && self.bundles[package][new].skips_all)
            }
        };
        (0..PACKAGES).all(is_reachable)
            && chosen().all(|(package, version)| {
                let (toy, others) = (&self.bundles[package][version], || chosen().filter(|other| other.0 != package));
                toy.needs.iter().all(|need| others().any(|(other, version)| self.meets(need, other, version)))
                    && toy.api.is_none_or(|kind| {
                        !others().any(|(other, version)| self.meets(&Need::Api(kind), other, version))
                    })
            })
    }

    /// Of all choices that are allowed, the one that OLM prefers: the newest for each Subscription in turn, then for each
    /// requirement that is still open the first package's newest.
    fn best(&self) -> Option<Choice> {
        let digit =
            |number: usize, place: usize| (number / (VERSIONS + 1).pow(place as u32) % (VERSIONS + 1)).checked_sub(1);
        let every =
            (0..(VERSIONS + 1).pow(PACKAGES as u32)).map(|number| std::array::from_fn(|place| digit(number, place)));
        let (mut left, mut best) = (Vec::<Choice>::from_iter(every.filter(|it| self.allows(it))), [None; PACKAGES]);
        left.first()?;
        let subscribed = (0..PACKAGES).filter(|it| self.subscribed[*it]);
        let pinned = (0..PACKAGES).filter(|it| !self.subscribed[*it] && self.installed[*it].is_some());
        let mut open =
            VecDeque::from_iter(subscribed.chain(pinned).map(|package| (None, Need::Package(package, 0, VERSIONS))));
        while let Some((owner, need)) = open.pop_front() {
            let all = (0..PACKAGES)
                .filter(|it| Some(*it) != owner)
                .flat_map(|it| (0..VERSIONS).rev().map(move |version| (it, version)));
            let fitting = Vec::from_iter(all.filter(|(package, version)| self.meets(&need, *package, *version)));
            if fitting.iter().all(|(package, version)| best[*package] != Some(*version)) {
                let (package, version) = fitting
                    .into_iter()
                    .find(|(package, version)| left.iter().any(|it| it[*package] == Some(*version)))?;
                best[package] = Some(version);
                left.retain(|it| it[package] == Some(version));
                open.extend(self.bundles[package][version].needs.iter().map(|need| (Some(package), need.clone())));
            }
        }
        Some(best)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_resolver_agrees_with_a_search_of_every_choice(world in world()) {
        let all = world.catalog();
        let subscriptions = Vec::from_iter((0..PACKAGES).filter(|it| world.subscribed[*it]).map(|it| to(&format!("p{it}"))));
        let installed = (0..PACKAGES).filter_map(|it| installed_in(&all, &format!("p{it}.v{}.0.0", world.installed[it]?)));
        let (sources, installed) = ([source("own", 0, Ok(&all))], Vec::from_iter(installed));
        let found = resolve(Problem { sources: &sources, subscriptions: &subscriptions, installed: &installed }).map(|resolution| {
            let mut choice = world.installed;
            for Properties { package, version, .. } in resolution.changes.iter().map(|it| &it.bundle.properties) {
                choice[package[1..].parse::<usize>().unwrap()] = version.as_ref().map(|it| it.major as usize);
            }
            choice
        });
        prop_assert_eq!(found.clone().ok(), world.best());
        match found {
            Ok(choice) => prop_assert!(world.allows(&choice)),
            Err(Failure::Unsatisfiable(why) | Failure::Prevented(why)) => prop_assert!(why.contains("require") || why.contains("may provide"), "{why}"),
        }
    }
}
