//! Who may join the fleet and who may call the API. Both kinds keep only a hash of their secret.

use super::WAVEGUIDE_GROUP;
use crate::Time;

resource! {
    /// Lets agents join. Make one with `waveguide token create`; delete it to revoke it.
    #[schemars(extend("required" = ["spec"]))]
    pub struct JoinToken(WAVEGUIDE_GROUP, "v1alpha1", "jointokens", Cluster) {
        /// What it allows.
        pub spec: JoinTokenSpec,
        /// How much of a limited token has been used.
        pub status: JoinTokenStatus,
    }
}

resource! {
    /// Lets a person or program call the embedded store. Make one with `waveguide credential create`.
    #[schemars(extend("required" = ["spec"]))]
    pub struct Credential(WAVEGUIDE_GROUP, "v1alpha1", "credentials", Cluster) {
        /// What it allows.
        pub spec: CredentialSpec,
    }
}

words! {
    #[serde(rename_all = "lowercase")]
    pub enum Role {
        /// Reads everything but Secrets, nodes' config layers, join tokens and credentials.
        Viewer,
        /// Also changes what users declare, and makes join tokens.
        Operator,
        /// Does everything.
        Admin,
    }
}

shapes! {
    #[schemars(extend("required" = ["secretHash", "expiresAt"]))]
    pub struct JoinTokenSpec {
        /// SHA-256 of the token's secret.
        pub secret_hash: String,
        /// When it stops working.
        pub expires_at: Option<Time>,
        /// How many targets may join with it. Absent: any number.
        #[schemars(range(min = 1))]
        pub uses: Option<u64>,
        /// The only name that may join with it.
        pub name: String,
        /// Whether it may take over that name from an agent that has joined.
        pub replace: bool,
        /// Whether what joins with it is a new site, to be configured at once.
        pub ztp: bool,
        /// Whether only nodes may join with it, and only by their MAC addresses.
        pub by_mac: bool,
    }

    pub struct JoinTokenStatus {
        /// How many targets have joined with it.
        pub used: u64,
        /// The last few keys that joined, so that an interrupted join can be repeated for free.
        pub recent_keys: Vec<String>,
    }

    #[schemars(extend("required" = ["role", "secretHash"]))]
    pub struct CredentialSpec {
        /// viewer, operator or admin.
        pub role: Option<Role>,
        /// SHA-256 of the credential's secret.
        pub secret_hash: String,
        /// When it stops working. Absent: when it is revoked.
        pub expires_at: Option<Time>,
    }
}
