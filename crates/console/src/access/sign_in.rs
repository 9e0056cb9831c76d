//! From what a person pastes to a connection with that person's rights.

use anyhow::{Context, Result, ensure};
use kube::Config;
use kube::config::AuthInfo;
use maud::{Markup, html};
use waveguide_api::yaml;

use crate::ui;

/// A token, or a kubeconfig that has one. Nothing else in a kubeconfig is used: it could name files and programs.
pub fn token_in(pasted: &str) -> Result<String> {
    let pasted = pasted.trim_start_matches('\u{feff}').trim();
    let token = if pasted.contains(char::is_whitespace) || pasted.starts_with('{') {
        let file = yaml::read(pasted.as_bytes()).ok().and_then(|mut all| all.pop()).map(|it| it.value);
        let file = file.filter(|it| it["users"].is_array()).context("that is neither a token nor a kubeconfig")?;
        let named = |list: &str, name: &_| file[list].as_array()?.iter().find(|it| it["name"] == *name);
        let user = named("contexts", &file["current-context"]).and_then(|it| named("users", &it["context"]["user"]));
        let token = user.and_then(|it| it["user"]["token"].as_str());
        token.context("the current user of that kubeconfig has no token; paste a token instead")?.to_owned()
    } else {
        pasted.into()
    };
    ensure!(!token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic()), "paste a token or a kubeconfig");
    Ok(token)
}

/// The console's server, with none of the console's own credentials.
pub fn config_for(server: &Config, token: &str) -> Config {
    let mut config = server.clone();
    config.auth_info = AuthInfo { token: Some(token.to_owned().into()), ..AuthInfo::default() };
    config
}

/// `next` is where the person wanted to go.
pub fn form(next: &str, fault: Option<&str>) -> Markup {
    ui::bare(
        "Sign in",
        html! {
            @if let Some(fault) = fault { (ui::notice(&format!("error: {fault}"))) }
            form method="post" action="/sign-in" .stack {
                input type="hidden" name="next" value=(next);
                label {
                    "Token or kubeconfig"
                    textarea #token name="token" rows="5" required autofocus autocomplete="off" spellcheck="false" {}
                }
                p.muted {
                    "The console acts with your own rights. An admin makes your kubeconfig with "
                    code { "waveguide credential create NAME --role operator" }
                    ". On Kubernetes, any token of its API server works."
                }
                button.primary { "Sign in" }
            }
        },
    )
}

#[test]
fn only_the_current_users_token_is_taken() {
    let file = "\u{feff}# mine\r\ncurrent-context: b\r\ncontexts: [{name: b, context: {user: kim}}]\r\n\
        users: [{name: other, user: {token: no}}, {name: kim, user: {token: 'kim:1'}}]\r\n";
    assert_eq!([file, " kim:1\n"].map(|text| token_in(text).unwrap()), ["kim:1"; 2]);
    for text in ["", "two words", "{", "é", &file.replace("token: 'kim:1'", "tokenFile: /etc/token")] {
        assert!(token_in(text).is_err(), "{text}");
    }
}
