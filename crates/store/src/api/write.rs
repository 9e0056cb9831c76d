//! Create, update, patch and delete. Each works from the committed object, and starts over if that changes first.

use axum::response::Response;
use http::{HeaderValue, StatusCode, header};
use serde_json::{Value, json};
use waveguide_api::kinds::{Class, Kind};
use waveguide_api::resources::{CHECKED_TOGETHER, Credential, Namespace, NodeConfig};
use waveguide_api::validate::{Problems, Severity, admit, shape};
use waveguide_api::yaml::MAX_DEPTH;
use waveguide_api::{Key, Time, clip};

use super::body::{self, Patch};
use super::route::Call;
use super::{Attempt, json};
use crate::form::Form;
use crate::writer::Write;
use crate::{Caller, Error, Store, rules};

enum Verb {
    Create(Value),
    Update(Value),
    Patch(Patch),
    /// With its DeleteOptions.
    Delete(Value),
}

impl Store {
    pub(super) async fn write(
        &self,
        caller: &Caller,
        call: &Call,
        body: &[u8],
        attempt: &mut Attempt,
    ) -> Result<Response, Error> {
        let (kind, mut key) = (call.kind, call.key.clone());
        let form = match (caller, attempt.verb) {
            (Caller::Hub, "create" | "update") if call.text("dryRun").is_empty() => Form::for_hub(kind, call.to_status),
            _ => Form::Whole,
        };
        let sent = || match form {
            Form::Whole => body::object(call, body),
            Form::Shallow => form.read(body).map_err(|error| Error::bad(error.to_string())),
        };
        let verb = match attempt.verb {
            "create" => Verb::Create(sent()?),
            "update" => Verb::Update(sent()?),
            "patch" => Verb::Patch(Patch::parse(call, body)?),
            _ => Verb::Delete(if body.is_empty() { Value::Null } else { body::object(call, body)? }),
        };
        attempt.dry_run = !call.text("dryRun").is_empty()
            || matches!(&verb, Verb::Delete(options) if options["dryRun"][0].is_string());
        if let Verb::Create(object) = &verb {
            key.name = new_name(&object["metadata"]);
            attempt.name = clip(&key.name, 253).into();
            self.check_namespace(kind, &key.namespace)?;
        }
        loop {
            let stored = self.memory.get(kind, &key);
            let old = match &stored {
                None => Value::Null,
                // The hub replaces these only when they differ, so comparing would be wasted.
                Some(stored) if form == Form::Shallow && !call.to_status && !stored.deleting => stored.stub(),
                Some(stored) => form.read(&stored.packed.json()).unwrap_or_default(),
            };
            let (object, mut problems) = propose(caller, call, &key, &verb, &old)?;
            let is_checked = matches!(caller, Caller::Hub) || call.text(CHECKED_TOGETHER.0) == CHECKED_TOGETHER.1;
            if kind.is::<NodeConfig>() && !is_checked && object["spec"] != old["spec"] {
                self.check_layer(&object, &mut problems);
                if problems.first_error().is_some() {
                    return Err(Error::invalid(kind, clip(&key.name, 253), &problems));
                }
            }
            if matches!((caller, &verb), (Caller::User { .. }, Verb::Update(_) | Verb::Patch(_))) {
                attempt.changed = rules::changed_paths(&old, &object);
            }
            attempt.credential_role =
                object["spec"]["role"].as_str().filter(|_| kind.is::<Credential>()).map(String::from);
            let based_on = stored.as_ref().map(|stored| stored.revision);
            let unchanged = stored.filter(|_| object == old);
            drop(old);
            let mut response = match unchanged {
                Some(unchanged) => json(unchanged.packed.json()),
                None if attempt.dry_run => json(object.to_string()),
                None => {
                    // A namespace goes only once the collector has emptied it.
                    let remove = rules::is_released(&object) && !kind.is::<Namespace>();
                    match self.writer.write(Write { kind, key: key.clone(), based_on, object, form, remove }).await? {
                        Some(written) => json(written.packed.json()),
                        None => continue,
                    }
                }
            };
            if based_on.is_none() {
                *response.status_mut() = StatusCode::CREATED;
            }
            for problem in problems.0.iter().filter(|_| matches!(caller, Caller::User { .. })) {
                let text = clip(&problem.to_string(), 1024).replace(|c: char| !(' '..='~').contains(&c), "?");
                response
                    .headers_mut()
                    .extend(HeaderValue::try_from(format!("299 - {text:?}")).map(|value| (header::WARNING, value)));
            }
            return Ok(response);
        }
    }

    fn check_namespace(&self, kind: &Kind, namespace: &str) -> Result<(), Error> {
        let namespaces = Kind::of::<Namespace>();
        match self.memory.get(namespaces, &Key::global(namespace)) {
            _ if !kind.is_namespaced() => Ok(()),
            None => Err(Error::not_found(namespaces, namespace)),
            Some(home) if home.deleting => {
                Err(Error::new(StatusCode::FORBIDDEN, format!("the namespace {namespace} is being deleted")))
            }
            Some(_) => Ok(()),
        }
    }
}

fn new_name(meta: &Value) -> String {
    match (meta["name"].as_str().unwrap_or_default(), meta["generateName"].as_str().unwrap_or_default()) {
        ("", prefix) if !prefix.is_empty() => {
            let suffix: String =
                (0..8).filter_map(|_| fastrand::choice(*b"bcdfghjklmnpqrstvwxz2456789")).map(char::from).collect();
            format!("{}{suffix}", clip(prefix, 55))
        }
        (name, _) => name.into(),
    }
}

/// What the object would become, and the warnings about that.
fn propose(caller: &Caller, call: &Call, key: &Key, verb: &Verb, old: &Value) -> Result<(Value, Problems), Error> {
    let (kind, name) = (call.kind, clip(&key.name, 253));
    let is_stale = |stated: &Value| {
        let differs =
            |field| stated[field].as_str().is_some_and(|text| !text.is_empty() && text != old["metadata"][field]);
        !old.is_null() && (differs("resourceVersion") || differs("uid"))
    };
    let mut sent = match verb {
        Verb::Create(_) if !old.is_null() => return Err(Error::exists(kind, name)),
        Verb::Create(object) => object.clone(),
        _ if old.is_null() => return Err(Error::not_found(kind, name)),
        Verb::Update(object) => object.clone(),
        Verb::Patch(patch) => patch.apply(old.clone())?,
        Verb::Delete(options) if is_stale(&options["preconditions"]) => return Err(Error::conflict(kind, name)),
        Verb::Delete(options) => {
            check_deletion(call, options)?;
            return Ok((rules::mark_deleted(kind, old.clone(), Time::now()), Problems::default()));
        }
    };
    if is_stale(&sent["metadata"]) {
        return Err(Error::conflict(kind, name));
    }
    identify(kind, key, &mut sent)?;
    if call.to_status {
        sent = rules::with_status(old, &sent);
    }
    let mut problems = match caller {
        // The hub builds these from the very types that the schema comes from.
        Caller::Hub if kind.class == Class::Internal || call.to_status && matches!(verb, Verb::Update(_)) => {
            Problems::default()
        }
        _ if call.to_status => shape(kind, &mut sent),
        _ => admit(kind, &mut sent),
    };
    if problems.first_error().is_none() && !call.to_status {
        sent = rules::next(kind, old, sent, Time::now(), &mut problems);
    }
    match problems.at_least(Severity::Error).count() {
        0 => Ok((sent, problems)),
        _ => Err(Error::invalid(kind, name, &problems)),
    }
}

fn check_deletion(call: &Call, options: &Value) -> Result<(), Error> {
    let cascade = options["propagationPolicy"].as_str().unwrap_or(call.text("propagationPolicy"));
    if !["", "Background"].contains(&cascade) || options["orphanDependents"] == true {
        Err(Error::bad("the embedded hub deletes in the background only; leave out --cascade"))
    } else if call.kind.is::<Namespace>() && call.key.name == "default" {
        Err(Error::new(StatusCode::FORBIDDEN, "the namespace default cannot be deleted"))
    } else {
        Ok(())
    }
}

/// Fills in what the URL says of the object, and refuses a body that says otherwise.
fn identify(kind: &Kind, key: &Key, object: &mut Value) -> Result<(), Error> {
    if !object["metadata"].is_object() {
        return Err(Error::bad(format!("the body must be a {} with metadata", kind.kind)));
    } else if rules::is_deeper_than(object, MAX_DEPTH) {
        return Err(body::too_deep());
    }
    let settle = |holder: &mut Value, field: &str, expected: &str| {
        let stated = holder.as_object_mut().and_then(|fields| fields.remove(field)).unwrap_or_default();
        if !expected.is_empty() {
            if !stated.is_null() && stated != "" && stated != expected {
                return Err(Error::bad(format!("the {field} in the body must be {expected:?}, as in the URL")));
            }
            holder[field] = json!(expected);
        }
        Ok(())
    };
    settle(object, "apiVersion", &kind.api_version())?;
    settle(object, "kind", kind.kind)?;
    settle(&mut object["metadata"], "name", &key.name)?;
    settle(&mut object["metadata"], "namespace", &key.namespace)
}
