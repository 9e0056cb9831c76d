//! A new rollout: a form or a pasted document, then its plan, and only then the object.

use anyhow::{Context, Result, anyhow, ensure};
use http::Method;
use maud::html;
use serde_json::{Value, json};
use waveguide_api::kinds::Kind;
use waveguide_api::resources::*;
use waveguide_api::selector::Selector;
use waveguide_api::{Key, Object, Time, yaml};
use waveguide_client::plan::Draft;
use waveguide_client::view::View;
use waveguide_client::{Findings, Hub, note, notes, rest};
use waveguide_gitops::Source;
use waveguide_gitops::admit::{Item, Terms};

use super::plan::{self, Plan};
use crate::desk::Desk;
use crate::job::Job;
use crate::params::{Params, link};
use crate::ui;
use crate::visit::{Page, Visit};

const STEPS: [&str; 3] = ["step1", "step2", "step3"];
/// The form's labels, with the paths of what they set.
const FIELDS: [(&str, &str); 11] = [
    ("Name", "metadata.name"),
    ("Namespace", "metadata.namespace"),
    ("Targets by labels", "spec.selector"),
    ("Or by names", "spec.targets"),
    ("Canaries", "spec.canaries"),
    ("Ask for approval after", "spec.stages"),
    ("At once", "spec.maxConcurrency"),
    ("Failures allowed", "spec.maxFailures"),
    ("Each step should take", "spec.expectedDuration"),
    ("Each step may take", "spec.targetTimeout"),
    ("Soak after each step", "spec.soak"),
];
const MAX_SHOWN_BYTES: usize = 50_000;

pub struct Proposal {
    form: Params,
    document: String,
    plan: Job<Plan>,
}

/// The form as a Rollout in YAML.
fn document(form: &Params, namespace: &str) -> Result<String> {
    if form.get("source") == "yaml" {
        return Ok(form.exact("yaml").into());
    }
    let steps =
        STEPS.iter().filter_map(|field| form.get(field).split_once(':')).map(|(kind, name)| json!({kind: name}));
    let mut spec = json!({"steps": Vec::from_iter(steps)});
    ensure!(!spec["steps"][0].is_null(), "First step: choose a policy or an image");
    match (form.names("targets"), form.stated("labels")) {
        (names, None) if !names.is_empty() => spec["targets"] = json!(names),
        (names, labels) => {
            ensure!(names.is_empty(), "give the targets by labels or by names, not both");
            spec["selector"] =
                json!(Selector::parse(labels.unwrap_or_default()).map_err(|why| anyhow!("Labels: {why}"))?);
        }
    }
    for field in ["maxConcurrency", "maxFailures", "onFailure", "expectedDuration", "targetTimeout", "soak"] {
        let Some(text) = form.stated(field) else { continue };
        spec[field] = text.parse::<u32>().ok().filter(|_| field.starts_with("max")).map_or(json!(text), Value::from);
    }
    if form.stated("canaries").is_some() {
        spec["canaries"] = json!(form.names("canaries"));
    }
    if let Some(share) = form.stated("first") {
        ensure!(share.ends_with('%'), "Ask for approval after: give a share such as 10%");
        let first = json!({"name": "first", "percent": share});
        spec["stages"] = json!([first, {"name": "others", "percent": "100%", "approval": "Manual"}]);
    }
    if form.stated("paused").is_some() {
        spec["paused"] = json!(true);
    }
    let metadata = json!({"name": form.get("name"), "namespace": form.stated("namespace").unwrap_or(namespace)});
    let version = Kind::of::<Rollout>().api_version();
    Ok(yaml::write(&json!({"apiVersion": version, "kind": Rollout::KIND, "metadata": metadata, "spec": spec})))
}

fn read(document: &str) -> Result<Vec<Source>> {
    let documents = yaml::read(document.as_bytes()).map_err(|error| anyhow!("YAML: {error}"))?;
    let sources = Vec::from_iter(documents.into_iter().map(|it| Source::new("YAML", it)));
    let is_rollout = |it: &Source| [Rollout::KIND, ClusterGroupUpgrade::KIND].contains(&it.text("/kind"));
    let advice = "give one Rollout or ClusterGroupUpgrade and nothing else; `waveguide apply` takes the other kinds";
    ensure!(sources.len() == 1 && is_rollout(&sources[0]), advice);
    Ok(sources)
}

/// With the checks of `apply`. It never replaces an object.
async fn create(hub: &Hub, sources: &[Source], is_trial: bool) -> Result<(&'static Kind, Key)> {
    let (namespace, mut findings) = (hub.namespace(&None), Findings::default());
    (findings.strict, findings.is_for_ocm) = (true, hub.info.is_ocm());
    let terms =
        Terms { namespace: &namespace, is_only_namespace: false, is_on_etcd: !hub.info.is_embedded(), skip_kinds: &[] };
    let mut items = findings.admit(sources, &terms).items;
    findings.conclude("nothing was planned")?;
    let Item { kind, key, body, .. } = items.pop().context("there is no rollout in it")?;
    hub.require(kind).await?;
    let path = kind.path(&key.namespace, "") + if is_trial { "?dryRun=All" } else { "" };
    let created =
        rest::unless(409, rest::text(&hub.client, Method::POST, &path, &waveguide_client::merge::to_send(body)).await)?;
    created
        .map(|_| (kind, key.clone()))
        .with_context(|| format!("there is a {} {key} already; choose another name", kind.kind))
}

fn require(visit: &Visit) -> Result<()> {
    visit.require::<ClusterGroupUpgrade>().or_else(|_| visit.require::<Rollout>())
}

async fn foresee(desk: &Desk, document: Result<String>) -> Result<Plan> {
    let (sources, hub, start) = (read(&document?)?, &desk.cached, Time::now());
    let (kind, key) = create(&desk.hub, &sources, true).await?;
    let mut draft = Draft::new(View::whole(hub).await?, true, &sources, &key.namespace)?;
    draft.is_strict = true;
    let forecast = draft.plan(kind.kind, &key, start, Some(hub)).await?;
    Ok(Plan { forecast, start, updates: draft.updates })
}

/// An error in the YAML that the form stands for, by the label of its field.
fn by_label(note: &str) -> Option<String> {
    let (path, message) = note.strip_prefix("error: ")?.splitn(3, ": ").nth(2)?.split_once(": ")?;
    FIELDS.iter().rfind(|(_, own)| path.starts_with(own)).map(|(label, _)| format!("error: {label}: {message}"))
}

impl Proposal {
    fn new(visit: &Visit, form: Params) -> Self {
        let (made, is_pasted) = (document(&form, &visit.desk.hub.namespace(&None)), form.get("source") == "yaml");
        let document = made.as_ref().cloned().unwrap_or_default();
        let plan = Job::start(&visit.desk, async move |desk| {
            let (plan, all) = notes::collect(foresee(&desk, made)).await;
            all.into_iter().for_each(|note| notes::add(by_label(&note).filter(|_| !is_pasted).unwrap_or(note)));
            plan
        });
        Self { form, document, plan }
    }

    /// Gives its page.
    fn shelve(self, visit: &Visit) -> Result<String> {
        Ok(format!("/rollouts/new/{}", visit.session.proposals.add(self)?))
    }
}

pub fn propose(visit: &Visit) -> Result<String> {
    require(visit)?;
    Proposal::new(visit, visit.form.clone()).shelve(visit)
}

/// It plans once more, so that nobody is changed whom the person has not seen.
pub async fn confirm(visit: &Visit, id: &str) -> Result<String> {
    require(visit)?;
    let proposal = visit.session.proposals.get(id).context("that plan has been confirmed or dropped")?;
    let seen = plan::ready(&proposal.plan).await.context("it has no plan, so nothing was created")?;
    let fresh = Proposal::new(visit, proposal.form.clone());
    let holds = fresh.plan.wait().await.result.as_ref().is_ok_and(|it| it.targets().is_subset(&seen.targets()));
    if seen.is_stale() || !holds {
        let why = if holds { "That plan was old" } else { "The fleet has changed since that plan" };
        note!("warning: {why}, so nothing was created. Here is a new one.");
        return fresh.shelve(visit);
    }
    let (kind, key) = create(&visit.desk.hub, &read(&proposal.document)?, false).await?;
    visit.session.proposals.take(id);
    note!("{key} is created.");
    Ok(format!("/rollouts/{}/{key}", if kind.is::<Rollout>() { "rollout" } else { "cgu" }))
}

pub async fn page(visit: &Visit, id: &str) -> Page {
    let Some(proposal) = visit.session.proposals.get(id) else {
        return Page::missing("That plan has been confirmed or dropped.");
    };
    let actions = html! {
        a.button href=(link("/rollouts/new", &[("from", id)])) { "Edit" }
        @if plan::ready(&proposal.plan).await.is_some() {
            (visit.button(&visit.path, &[], "primary", "Confirm and create"))
        }
    };
    Page::new(
        "Plan",
        html! {
            (ui::subheading(
                ("/rollouts", "Rollouts"),
                "Plan of a new rollout",
                html! { span.chip { "nothing has started" } },
                actions,
            ))
            (plan::view(&proposal.plan).await)
            @if !proposal.document.is_empty() { (ui::panel("YAML", html! {
                pre.numbered tabindex="0" {
                    @for line in ui::short(&proposal.document, MAX_SHOWN_BYTES).lines() { span { (line) "\n" } }
                }
            })) }
        },
    )
}

pub fn form(visit: &Visit) -> Result<Page> {
    require(visit)?;
    let (view, earlier) = (&visit.snapshot.view, visit.session.proposals.get(visit.query.get("from")));
    let form = earlier.as_ref().map_or(&visit.query, |it| &it.form);
    let policies =
        view.policies.values().filter(|it| !it.spec.disabled && it.spec.remediation_action != Some(Action::Enforce));
    let policies = policies.take(500).map(|it| (format!("policy:{}", it.key()), format!("Policy {}", it.key())));
    let images = view.estate.images.values().filter(|it| it.usable().is_ok()).take(100);
    let images = images.map(|it| (format!("image:{}", it.name()), format!("Image {}", it.name())));
    let steps = Vec::from_iter([(String::new(), "None".into())].into_iter().chain(policies).chain(images));
    let field = |label, name, hint| ui::field(label, name, form.get(name), hint);
    let namespace = visit.desk.hub.namespace(&None);
    Ok(Page::new(
        "New rollout",
        html! {
            (ui::subheading(("/rollouts", "Rollouts"), "New rollout", html! {}, html! {}))
            form.panel #fields method="post" data-keep {
                (visit.fields(&[]))
                fieldset { legend { "What" } .grid {
                    (field("Name", "name", "")) (field("Namespace", "namespace", &namespace))
                } .grid {
                    @for (name, label) in STEPS.iter().zip(["First step", "Second step", "Third step"]) {
                        (ui::choice(label, name, form.get(name), steps.clone()))
                    }
                } }
                fieldset { legend { "Where" } .grid {
                    (field("Targets by labels", "labels", "every target")) (field("Or by names", "targets", "a, b"))
                    (field("Canaries, which go first", "canaries", "none"))
                    (field("Ask for approval after", "first", "never, or a share such as 10%"))
                } }
                fieldset { legend { "How carefully" } .grid {
                    (field("At once", "maxConcurrency", "1, or a share such as 10%"))
                    (field("Failures allowed", "maxFailures", "0"))
                    (ui::choice(
                        "After more failures",
                        "onFailure",
                        form.get("onFailure"),
                        [("", "Halt"), ("Rollback", "Roll back")],
                    ))
                    (field("Each step should take", "expectedDuration", "10m"))
                    (field("Each step may take", "targetTimeout", "30m"))
                    (field("Soak after each step", "soak", "0s"))
                } }
                .actions {
                    button.primary { "Show the plan" }
                    (ui::tick("Create it paused", "paused", form.stated("paused").is_some()))
                }
            }
            form.panel.stack #pasted method="post" data-keep {
                (visit.fields(&[("source", "yaml")]))
                label {
                    h2 { "Or paste a Rollout or a ClusterGroupUpgrade" }
                    textarea name="yaml" rows="8" required spellcheck="false" {
                        "\n" (earlier.as_ref().map_or("", |it| &it.document))
                    }
                }
                .actions { button { "Show the plan of this YAML" } }
            }
        },
    ))
}
