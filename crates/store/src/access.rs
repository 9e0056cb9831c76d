//! Who is calling.

use http::StatusCode;
use waveguide_api::kinds::Kind;
use waveguide_api::resources::{Credential, Role};
use waveguide_api::{Key, Time, digest};

use crate::{Error, Store};

#[derive(Clone, Debug)]
pub enum Caller {
    /// The hub's own controllers, in process.
    Hub,
    User {
        name: String,
        role: Role,
        token: String,
    },
}

impl Store {
    /// Finds the Credential behind a bearer token, which is `<name>:<secret>`.
    pub fn authenticate(&self, token: &str) -> Result<Caller, Error> {
        let refuse = |message: String| Error::new(StatusCode::UNAUTHORIZED, message);
        let (name, secret) = token.split_once(':').unwrap_or_default();
        let stored = self.memory.get(Kind::of::<Credential>(), &Key::global(name));
        let credential = stored.and_then(|stored| serde_json::from_slice::<Credential>(&stored.packed.json()).ok());
        let spec = credential.map(|credential| credential.spec).filter(|spec| spec.secret_hash == digest(secret));
        match spec.and_then(|spec| Some((spec.role?, spec.expires_at))) {
            None => Err(refuse("the credential is missing, unknown or revoked; ask an admin for a new one".into())),
            Some((_, Some(end))) if end <= Time::now() => {
                Err(refuse(format!("the credential expired at {end}; ask an admin for a new one")))
            }
            Some((role, _)) => Ok(Caller::User { name: name.into(), role, token: token.into() }),
        }
    }

    /// Checks the credential afresh, so that a long request notices its revocation.
    pub(crate) fn authorize(&self, caller: &Caller, kind: &Kind, write: bool, status: bool) -> Result<(), Error> {
        let Caller::User { token, .. } = caller else { return Ok(()) };
        match self.authenticate(token)? {
            Caller::User { name, role, .. } if !role.allows(kind, write, status) => {
                let (verb, part) = (if write { "change" } else { "read" }, if status { "the status of " } else { "" });
                let message = format!("{name:?} has the role {role}, which may not {verb} {part}{}", kind.plural);
                Err(Error::new(StatusCode::FORBIDDEN, message))
            }
            _ => Ok(()),
        }
    }
}
