//! Headless Chromium, used as a person would: by the words on the page.

use fantoccini::elements::Element;
use fantoccini::error::CmdError;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::server::RUNTIME;
use super::*;

/// No name resolves but `localhost` and `rebound.test`, which stands for a hostile one that points at loopback.
const FLAGS: [&str; 11] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--window-size=1400,1000",
    "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    client: Client,
    /// Of the WebDriver session.
    url: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    /// `None` if a program is missing.
    pub fn start() -> Option<Self> {
        (has("chromium") && has("chromedriver")).then_some(())?;
        let (port, profile) = (free_port(), tempfile::tempdir().unwrap());
        let driver = Process::start(command("chromedriver").arg(format!("--port={port}")));
        driver.logs("started successfully");
        let mut flags = Vec::from_iter(FLAGS.map(String::from));
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let wishes = json!({
            "acceptInsecureCerts": true,
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "goog:chromeOptions": {"binary": sh("command -v chromium").trim(), "args": flags},
        });
        let (mut builder, url) = (ClientBuilder::new(HttpConnector::new()), format!("http://127.0.0.1:{port}"));
        builder.capabilities(serde_json::from_value(wishes).unwrap());
        let client = RUNTIME.block_on(builder.connect(&url)).unwrap();
        let url = format!("{url}/session/{}", RUNTIME.block_on(client.session_id()).unwrap().unwrap());
        Some(Self { client, url, _driver: driver, _profile: profile })
    }

    /// A command that only Chromium's driver has.
    fn extension(&self, path: &str, body: Value) -> Value {
        let request = reqwest::Client::builder().no_proxy().build().unwrap().post(format!("{}/{path}", self.url));
        let text =
            RUNTIME.block_on(async { request.body(body.to_string()).send().await?.error_for_status()?.text().await });
        serde_json::from_str::<Value>(&text.unwrap()).unwrap()["value"].take()
    }

    pub fn limit_uploads(&self, bytes_per_second: u32) {
        let limits = json!({"latency": 0, "download_throughput": 1 << 30, "upload_throughput": bytes_per_second});
        self.extension("chromium/network_conditions", json!({"network_conditions": limits}));
    }

    pub fn set_width(&self, width: u32) {
        let params = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.extension("goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}));
    }

    /// No script has failed, and nothing has broken the content security policy.
    #[track_caller]
    pub fn has_no_complaint(&self) {
        let log = self.extension("se/log", json!({"type": "browser"}));
        assert!(items(&log).iter().all(|entry| entry["source"] == "network"), "{log:#}");
    }

    pub fn go(&self, url: &str) {
        RUNTIME.block_on(self.client.goto(url)).unwrap();
    }

    /// Null while a page loads.
    pub fn eval(&self, expression: &str) -> Value {
        RUNTIME.block_on(self.client.execute(&format!("return {expression}"), Vec::new())).unwrap_or_default()
    }

    /// What shows of everything that matches, with single spaces.
    pub fn text(&self, css: &str) -> String {
        let all = format!("[...document.querySelectorAll({})].filter(it => it.checkVisibility())", json!(css));
        let text = self.eval(&format!("{all}.map(it => it.innerText ?? it.textContent).join(' ')"));
        Vec::from_iter(text.as_str().unwrap_or_default().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn sees(&self, css: &str, text: &str) {
        until(&format!("{css} has {text:?}"), || self.text(css).contains(text));
    }

    #[track_caller]
    pub fn reads(&self, css: &str, text: &str) {
        until(&format!("{css} is {text:?}"), || self.text(css) == text);
    }

    #[track_caller]
    fn with(&self, locator: Locator, act: impl AsyncFn(Element) -> Result<(), CmdError>) {
        let attempt = async || act(self.client.find(locator).await?).await;
        until(&format!("{locator:?} can be used"), || RUNTIME.block_on(attempt()).is_ok());
    }

    #[track_caller]
    pub fn click(&self, css: &str) {
        self.with(Locator::Css(css), async |it| it.click().await);
    }

    /// The button or link with just these words.
    #[track_caller]
    pub fn press(&self, words: &str) {
        let has_words = format!("normalize-space()='{words}' or span[1]='{words}'");
        self.with(Locator::XPath(&format!("//*[self::a or self::button][{has_words}]")), async |it| it.click().await);
    }

    #[track_caller]
    pub fn keys(&self, css: &str, keys: &str) {
        self.with(Locator::Css(css), async |it| it.send_keys(keys).await);
    }

    #[track_caller]
    pub fn fill(&self, css: &str, text: &str) {
        self.with(Locator::Css(css), async |it| it.clear().await);
        self.keys(css, text);
    }

    #[track_caller]
    pub fn choose(&self, name: &str, value: &str) {
        self.with(Locator::Css(&format!("select[name={name}]")), async |it| it.select_by_value(value).await);
    }

    /// Fails if the page is loaded anew meanwhile.
    #[track_caller]
    pub fn without_reload(&self, steps: impl FnOnce()) {
        assert_eq!(self.eval("window.stayed = true"), true);
        steps();
        assert_eq!(self.eval("window.stayed"), true, "the page was loaded anew");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("--- {}\n{}", self.eval("location.href"), waveguide_api::clip(&self.text("main"), 3000));
        }
        _ = RUNTIME.block_on(self.client.clone().close());
    }
}
