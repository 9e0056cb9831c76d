//! `token create`.

use anyhow::Result;
use waveguide_api::resources::{JoinToken, JoinTokenSpec};
use waveguide_api::token::Token;
use waveguide_api::{Key, Object, Time, digest};
use waveguide_client::Hub;
use waveguide_hub::{access, rest};

use crate::cli::NewToken;
use crate::output;

/// Stores the token's hash, and gives the token.
pub async fn issue(hub: &Hub, spec: JoinTokenSpec) -> Result<Token> {
    let secret = access::secret()?;
    let secret_hash = digest(&secret);
    let id = format!("join-{}", &secret_hash[..10]);
    rest::save(
        &hub.client,
        &JoinToken { spec: JoinTokenSpec { secret_hash, ..spec }, ..JoinToken::at(&Key::global(&id)) },
    )
    .await?;
    Ok(Token { hubs: hub.info.addresses.clone(), ca: hub.info.ca_fingerprint.clone(), id, secret })
}

pub async fn run(hub: &Hub, flags: NewToken) -> Result<()> {
    let expires_at = Some(Time::now().plus(flags.ttl.as_secs() as i64));
    let uses = flags.uses.map(u64::from).or(flags.name.is_some().then_some(1));
    let spec = JoinTokenSpec {
        expires_at,
        uses,
        name: flags.name.unwrap_or_default(),
        replace: flags.replace,
        ztp: flags.ztp,
        by_mac: flags.nodes,
        ..Default::default()
    };
    let token = issue(hub, spec).await?;
    match flags.output.is_json() {
        true => output::json(&serde_json::json!({"token": token.encode(), "name": token.id, "expiresAt": expires_at})),
        false => say!("{}", token.encode()),
    }
    Ok(())
}
