//! A console, and a client of it that is no browser.

use std::path::PathBuf;

use super::server::RUNTIME;
use super::*;

pub struct Console {
    pub process: Process,
    /// Without a path.
    pub origin: String,
}

/// The last link that a process has printed.
pub fn link_of(process: &Process) -> String {
    let last = || process.log().split_whitespace().rfind(|word| word.contains("/enter?key=")).map(String::from);
    until("a link is printed", || last().is_some());
    last().unwrap()
}

impl Console {
    /// It acts with this kubeconfig.
    pub fn private(server: &Server) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let process =
            Process::start(waveguide(&format!("console --listen {address}")).env("KUBECONFIG", &server.kubeconfig));
        link_of(&process);
        Self { process, origin: format!("http://{address}") }
    }

    /// With a certificate for `localhost`, saved as Windows would. Its own kubeconfig is an admin's.
    pub fn shared(hub: &Hub) -> Self {
        let (port, made) = (free_port(), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let [chain, key]: [PathBuf; 2] = ["console.crt", "console.key"].map(|name| hub.file(name));
        std::fs::write(&chain, format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n"))).unwrap();
        std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        let mut command = waveguide(&format!("console --listen 127.0.0.1:{port}"));
        command.arg("--tls-cert").arg(chain).arg("--tls-key").arg(key).env("KUBECONFIG", &hub.kubeconfig);
        let process = Process::start(&mut command);
        let origin = format!("https://localhost:{port}");
        process.logs(&format!("The console is at {origin}/"));
        Self { process, origin }
    }

    /// Not yet let in.
    pub fn stranger(&self) -> Visitor {
        let builder = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = builder.danger_accept_invalid_certs(true).build().unwrap();
        Visitor { client, origin: self.origin.clone(), cookie: String::new() }
    }

    /// Uses up the link, and waits for the next.
    pub fn enter(&self) -> Visitor {
        let (link, stranger) = (link_of(&self.process), self.stranger());
        let answer = stranger.get(link.strip_prefix(&self.origin).unwrap());
        until("a new link is printed", || link_of(&self.process) != link);
        stranger.with_cookie_of(&answer)
    }

    pub fn sign_in(&self, user: &Server) -> Visitor {
        let (stranger, pasted) = (self.stranger(), std::fs::read_to_string(&user.kubeconfig).unwrap());
        let answer = stranger.send("/sign-in", &[("origin", &self.origin)], Some(&[("token", &pasted)]));
        stranger.with_cookie_of(&answer)
    }
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    headers: http::HeaderMap,
    pub body: String,
}

impl Answer {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// The value of the first form field of this name.
    #[track_caller]
    pub fn field(&self, name: &str) -> &str {
        let rest = self.body.split_once(&format!("name=\"{name}\" value=\"")).unwrap_or_else(|| panic!("no {name}")).1;
        &rest[..rest.find('"').unwrap()]
    }
}

pub struct Visitor {
    client: reqwest::Client,
    origin: String,
    cookie: String,
}

impl Visitor {
    fn with_cookie_of(self, answer: &Answer) -> Self {
        assert_eq!(answer.code, 303, "{answer:?}");
        Self { cookie: answer.header("set-cookie").split(';').next().unwrap().into(), ..self }
    }

    /// With a form, it is a POST.
    pub fn send(&self, path: &str, headers: &[(&str, &str)], form: Option<&[(&str, &str)]>) -> Answer {
        let url = format!("{}{path}", self.origin);
        let encode = |form| form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request = form.map_or(self.client.get(&url), |form| self.client.post(&url).body(encode(form)));
        let request =
            headers.iter().fold(request.header("cookie", &self.cookie), |it, (name, value)| it.header(*name, *value));
        RUNTIME.block_on(async {
            let response = request.send().await.unwrap();
            let (code, headers) = (response.status().as_u16(), response.headers().clone());
            Answer { code, headers, body: response.text().await.unwrap() }
        })
    }

    pub fn get(&self, path: &str) -> Answer {
        self.send(path, &[], None)
    }

    /// Waits until a page has this markup, and gives it.
    #[track_caller]
    pub fn sees(&self, path: &str, text: &str) -> String {
        let mut page = String::new();
        until(&format!("{path} has {text:?}"), || {
            page = self.get(path).body;
            page.contains(text)
        });
        page
    }

    /// As a form of the page `from` would, with that page's token.
    pub fn post(&self, from: &str, path: &str, fields: &[(&str, &str)]) -> Answer {
        let page = self.get(from);
        let headers = [("origin", &*self.origin), ("referer", &format!("{}{from}", self.origin))];
        self.send(path, &headers, Some(&[&[("csrf", page.field("csrf"))], fields].concat()))
    }
}
