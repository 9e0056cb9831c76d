//! Who gets in. A private console hands out links and acts with its own kubeconfig; a shared one has each person sign
//! in, and acts with that person's token.

mod guard;
mod sessions;
mod sign_in;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::response::{Html, IntoResponse, Redirect, Response};
use http::request::Parts;
use http::{HeaderValue, Method, Request, StatusCode, header};
use maud::{Markup, html};
use rustls::pki_types::CertificateDer;
use tokio::sync::watch;
use waveguide_api::digest;
use waveguide_client::{explain, rest};
use waveguide_hub::access::secret;

use self::guard::text;
pub use self::sessions::Session;
use self::sessions::Sessions;
use crate::desk::Desk;
use crate::pages::UPLOAD_PATH;
use crate::params::Params;
use crate::{ui, visit};

/// Above a pasted Rollout that lists 10,000 targets.
const MAX_FORM_BYTES: usize = 2 << 20;
const MAX_SIGN_IN_BYTES: usize = 256 << 10;
const FORM_TIME: Duration = Duration::from_secs(60);
/// A page sends the version that it shows, to hear of a newer one.
pub const REFRESH: &str = "x-console-version";

const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css", include_str!("../../assets/console.css")),
    ("/console.js", "text/javascript", include_str!("../../assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("../../assets/icon.svg")),
];

enum Mode {
    Private(Arc<Desk>),
    Shared(Box<kube::Config>, CertificateDer<'static>),
}

pub struct Door {
    mode: Mode,
    address: watch::Sender<String>,
    /// Browsers send a host's cookies to all its ports, so each console has a name of its own.
    cookie: String,
    sessions: Sessions,
}

fn page(status: StatusCode, markup: Markup) -> Response {
    (status, Html(markup.into_string())).into_response()
}

fn refuse(status: StatusCode, why: &str) -> Response {
    page(status, ui::bare("Refused", html! { p { (why) } }))
}

/// Only a path of this console: `//host` and `/\host` lead elsewhere.
fn own_path(text: &str) -> &str {
    let is_own = text.starts_with('/') && !text.starts_with("//") && text.bytes().all(|it| it.is_ascii_graphic());
    if is_own && !text.contains('\\') { text } else { "/" }
}

async fn read_form(body: Body, most: usize) -> Option<Params> {
    Some(Params::parse(&tokio::time::timeout(FORM_TIME, axum::body::to_bytes(body, most)).await.ok()?.ok()?))
}

impl Door {
    pub fn private(at: SocketAddr, desk: Arc<Desk>) -> Result<Self> {
        let address = watch::Sender::new(format!("http://{at}/enter?key={}", secret()?));
        let cookie = format!("waveguide-{}", &digest(secret()?)[..8]);
        Ok(Self { mode: Mode::Private(desk), address, cookie, sessions: Sessions::default() })
    }

    pub fn shared(at: SocketAddr, server: kube::Config, certificate: CertificateDer<'static>) -> Self {
        let address = watch::Sender::new(format!("https://{}/", guard::own_host(at, &certificate)));
        let cookie = format!("__Host-waveguide-{}", at.port());
        Self { mode: Mode::Shared(server.into(), certificate), address, cookie, sessions: Sessions::default() }
    }

    pub fn address(&self) -> watch::Receiver<String> {
        self.address.subscribe()
    }

    pub async fn answer(&self, request: Request<Body>, from: IpAddr) -> Response {
        let (head, body) = request.into_parts();
        let certificate = if let Mode::Shared(_, certificate) = &self.mode { Some(certificate) } else { None };
        let mut response = match guard::check(&head.method, &head.headers, certificate) {
            Ok(origin) => self.admit(head, body, &origin, from).await,
            Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
        };
        for (name, value) in guard::HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    async fn admit(&self, head: Parts, body: Body, origin: &str, from: IpAddr) -> Response {
        let (path, is_post) = (head.uri.path(), head.method == Method::POST);
        let query = Params::parse(head.uri.query().unwrap_or_default().as_bytes());
        if let Some((_, kind, content)) = ASSETS.iter().find(|asset| asset.0 == path) {
            return ([(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))], *content).into_response();
        }
        let mut cookies = text(&head.headers, header::COOKIE).split(';').filter_map(|it| it.trim().split_once('='));
        let cookie = cookies.find(|(name, _)| *name == self.cookie).map_or("", |(_, value)| value);
        let session = match (self.sessions.find(cookie), &self.mode, path) {
            (Some(_), _, "/enter" | "/sign-in") if !is_post => return Redirect::to("/").into_response(),
            (None, Mode::Private(desk), "/enter") if head.method == Method::GET => {
                return self.enter(desk, query.get("key"));
            }
            (_, Mode::Shared(server, _), "/sign-in") if is_post => return self.sign_in(server, body, from).await,
            (None, Mode::Private(_), _) => return page(StatusCode::UNAUTHORIZED, needs_link("Open your link")),
            (None, Mode::Shared(..), _) => {
                let next = head.uri.path_and_query().filter(|_| !is_post).map_or("/", |it| it.as_str());
                return page(StatusCode::UNAUTHORIZED, sign_in::form(next, None));
            }
            (Some(session), ..) => session,
        };
        // An upload's body is the file, so its fields are in the address.
        let (form, file) = match is_post {
            false => (Params::default(), Body::empty()),
            true if path == UPLOAD_PATH => (query.clone(), body),
            true => match read_form(body, MAX_FORM_BYTES).await {
                Some(form) => (form, Body::empty()),
                None => return refuse(StatusCode::PAYLOAD_TOO_LARGE, "A form may have 2 MiB, and take a minute."),
            },
        };
        if is_post && digest(form.get("csrf")) != digest(&session.csrf) {
            return refuse(StatusCode::FORBIDDEN, "That form is from another session. Reload its page and try again.");
        } else if is_post && path == "/sign-out" {
            self.sessions.close(cookie);
            return self.with_cookie("; Max-Age=0", "/");
        }
        let back = own_path(text(&head.headers, header::REFERER).strip_prefix(origin).unwrap_or_default()).to_owned();
        let shown = Some(text(&head.headers, REFRESH).to_owned()).filter(|version| !version.is_empty());
        visit::answer(session, visit::Asked { is_post, path: path.into(), query, form, file, back, shown }).await
    }

    fn with_cookie(&self, value: &str, next: &str) -> Response {
        let secure = if matches!(self.mode, Mode::Shared(..)) { "; Secure" } else { "" };
        let cookie = format!("{}={value}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie);
        ([(header::SET_COOKIE, cookie)], Redirect::to(own_path(next))).into_response()
    }

    fn enter(&self, desk: &Arc<Desk>, key: &str) -> Response {
        let is_valid = self.address.send_if_modified(|link| {
            let (start, valid) = link.split_once('=').unwrap_or_default();
            let next = secret().ok().filter(|_| digest(key) == digest(valid)).map(|next| format!("{start}={next}"));
            next.map(|next| *link = next).is_some()
        });
        match is_valid.then(|| self.sessions.open(String::new(), desk.clone())) {
            Some(Ok(cookie)) => self.with_cookie(&cookie, "/"),
            _ => page(StatusCode::UNAUTHORIZED, needs_link("This link is used up, or is not this console's")),
        }
    }

    async fn sign_in(&self, server: &kube::Config, body: Body, from: IpAddr) -> Response {
        let form = read_form(body, MAX_SIGN_IN_BYTES).await.unwrap_or_default();
        let again = |status, fault: &str| page(status, sign_in::form(form.get("next"), Some(fault)));
        if !self.sessions.may_try(from) {
            return again(StatusCode::TOO_MANY_REQUESTS, "too many sign-ins from this address failed; wait a minute");
        }
        let opened = async {
            let token = sign_in::token_in(form.get("token"))?;
            let desk = match self.sessions.desk_of(&digest(&token)) {
                Some(desk) => desk,
                None => Desk::open(sign_in::config_for(server, &token)).await?,
            };
            let name = desk.rights().name;
            self.sessions.open(digest(&token), desk).inspect(|_| tracing::info!(name, %from, "signed in"))
        };
        match opened.await {
            Ok(cookie) => {
                self.sessions.forgive(from);
                self.with_cookie(&cookie, form.get("next"))
            }
            Err(error) => {
                tracing::info!(%from, error = explain(&error), "refused a sign-in");
                let is_unknown = error.downcast_ref().is_some_and(|it| rest::code(it) == 401);
                let unknown = "this token is not accepted; it may be mistyped, expired or revoked";
                again(StatusCode::UNAUTHORIZED, &if is_unknown { unknown.into() } else { explain(&error) })
            }
        }
    }
}

fn needs_link(title: &str) -> Markup {
    ui::bare(
        title,
        html! {
            p { "Each link lets one browser in. The terminal in which the console runs shows one that is still good." }
        },
    )
}

#[test]
fn no_redirect_leaves_the_console() {
    assert_eq!(own_path("/rollouts?q=a"), "/rollouts?q=a");
    for text in ["", "//elsewhere.example", "/\\elsewhere.example", "https://elsewhere.example", "/\t/elsewhere"] {
        assert_eq!(own_path(text), "/");
    }
}
