//! One request of a browser that has been let in, and what becomes of its answer.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::body::Body;
use axum::response::{Html, IntoResponse, Redirect, Response};
use http::StatusCode;
use maud::{Markup, html};
use waveguide_api::Object;
use waveguide_client::rights::Rights;
use waveguide_client::{explain, notes, rest};

use crate::access::Session;
use crate::desk::Desk;
use crate::params::Params;
use crate::snapshot::Snapshot;
use crate::{job, pages, ui};

const UNANSWERED: &str = "the hub was lost before it answered, so that may or may not be done; look once it is back";

pub struct Asked {
    pub is_post: bool,
    pub path: String,
    pub query: Params,
    pub form: Params,
    pub file: Body,
    /// The page that it came from.
    pub back: String,
    /// The version of the page that asks for itself again.
    pub shown: Option<String>,
}

pub struct Visit {
    pub path: String,
    pub query: Params,
    pub form: Params,
    /// The form whose refusal has led here, so that nothing has to be typed twice.
    pub refused: Params,
    pub session: Arc<Session>,
    pub desk: Arc<Desk>,
    pub snapshot: Arc<Snapshot>,
    pub rights: Rights,
}

pub struct Page {
    pub title: String,
    pub body: Markup,
    pub status: StatusCode,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, status: StatusCode::OK }
    }

    pub fn missing(advice: &str) -> Self {
        let body = html! { (ui::heading("Not found", html! {})) (ui::empty("There is no such thing here", advice)) };
        Self { status: StatusCode::NOT_FOUND, ..Self::new("Not found", body) }
    }

    fn failed(error: &anyhow::Error) -> Self {
        let (status, title) = match is_forbidden(error) {
            true => (StatusCode::FORBIDDEN, "Not allowed"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "Not available"),
        };
        let why = ui::sentence(&explain(error));
        let cause =
            if is_forbidden(error) { "Your credential does not allow this" } else { "This cannot be shown now" };
        Self { status, ..Self::new(title, html! { (ui::heading(title, html! {})) (ui::empty(cause, &why)) }) }
    }
}

#[derive(Debug)]
pub struct Forbidden(pub String);

impl std::fmt::Display for Forbidden {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Forbidden {}

fn is_forbidden(error: &anyhow::Error) -> bool {
    error.is::<Forbidden>() || error.downcast_ref().is_some_and(|error| [401, 403].contains(&rest::code(error)))
}

impl Visit {
    pub fn may<T: Object>(&self) -> bool {
        self.rights.may_write::<T>()
    }

    /// Before work that the hub would refuse at its end.
    pub fn require<T: Object>(&self) -> Result<()> {
        if self.may::<T>() { Ok(()) } else { Err(Forbidden(format!("you may not change {}", T::PLURAL)).into()) }
    }

    /// The hidden fields of a form that changes something.
    pub fn fields(&self, more: &[(&str, &str)]) -> Markup {
        ui::hidden(&[&[("csrf", self.session.csrf.as_str())], more].concat())
    }

    /// A form that is only a button. A refresh never turns one into another, as their ids differ.
    pub fn button(&self, action: &str, fields: &[(&str, &str)], class: &str, label: &str) -> Markup {
        let id = waveguide_api::digest(format!("{action}{fields:?}"));
        html! {
            form.inline id={ "do-" (id[..8]) } method="post" action=(action) {
                (self.fields(fields))
                button class=(class) { (label) }
            }
        }
    }
}

pub async fn answer(session: Arc<Session>, asked: Asked) -> Response {
    let Asked { is_post, path, query, form, file, back, shown } = asked;
    let (desk, (version, snapshot)) = (session.desk.clone(), session.desk.visit());
    if shown == Some(version.to_string()) {
        return StatusCode::NO_CONTENT.into_response();
    }
    let refused = if shown.is_none() { std::mem::take(&mut *session.refused.lock()) } else { Params::default() };
    let visit = Visit { path, query, form, refused, rights: desk.rights(), session, desk, snapshot };
    let answered = job::aside(async move || {
        let (page, mut notices) = match visit.desk.refusal() {
            Some(why) => (Err(Forbidden(why).into()), Vec::new()),
            None if is_post => match act(&visit, file).await {
                Ok(next) => return leave(&visit, next.unwrap_or(back)),
                Err(error) => (Err(error), Vec::new()),
            },
            None => (notes::collect(pages::show(&visit)).await.0, Vec::new()),
        };
        if shown.is_none() {
            notices.append(&mut visit.session.notices.lock());
        }
        let page = page.unwrap_or_else(|error| Page::failed(&error));
        let markup = ui::frame(&visit, &page, &notices, (!is_post).then_some(version));
        (page.status, Html(markup.into_string())).into_response()
    });
    answered.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

/// Gives where to go next; `None` is back. What the action has to say is shown there, unless it was forbidden.
async fn act(visit: &Visit, file: Body) -> Result<Option<String>> {
    let (result, mut notices) = match visit.desk.loss() {
        Some(why) => (Err(anyhow!("nothing was done, as the hub could not be reached: {why}")), Vec::new()),
        // A large file may itself make the hub slow to answer.
        None if visit.path == pages::UPLOAD_PATH => notes::collect(pages::act(visit, file)).await,
        None => tokio::select! {
            ended = notes::collect(pages::act(visit, file)) => ended,
            () = visit.desk.lost() => (Err(anyhow!(UNANSWERED)), Vec::new()),
        },
    };
    let next = match result {
        Err(error) if is_forbidden(&error) => return Err(error),
        result => result.map_err(|error| notices.push(format!("error: {}", explain(&error)))).ok(),
    };
    *visit.session.notices.lock() = notices;
    if next.is_none() {
        visit.session.refused.lock().clone_from(&visit.form);
    }
    visit.desk.touch();
    Ok(next)
}

/// A script that uploads would follow a redirect itself, and so use up the notices.
fn leave(visit: &Visit, next: String) -> Response {
    if visit.path == pages::UPLOAD_PATH {
        StatusCode::NO_CONTENT.into_response()
    } else {
        Redirect::to(&next).into_response()
    }
}
