//! Agents that are as small as can be, since they count in the memory of the hub's process. They obey their grants by
//! the real agent's rules, and repeat the verdicts that one real evaluator gave.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tokio::sync::OnceCell;
use waveguide_agent::grant::{Inbox, settled};
use waveguide_api::Time;
use waveguide_api::protocol::*;
use waveguide_api::resources::*;
use waveguide_api::token::Token;
use waveguide_hub::{Door, Line};
use waveguide_policy::{Assigned, Evaluator, Leave, MemoryCluster};

/// On the fleet's one policy: before it is enforced, and after.
static VERDICTS: OnceCell<[Vec<PolicyReport>; 2]> = OnceCell::const_new();

async fn evaluate(policy: PolicyCopy) -> [Vec<PolicyReport>; 2] {
    let (mut evaluator, mut cluster, mut all) =
        (Evaluator::default(), MemoryCluster::default(), [Vec::new(), Vec::new()]);
    evaluator.assign(&[Assigned { copy: Arc::new(policy), action: Some(Action::Inform) }]);
    for (verdicts, is_granted) in all.iter_mut().zip([false, true]) {
        evaluator.pass(&mut cluster, &Leave { read_only: false, granted: &|_| is_granted }, Time::now()).await;
        *verdicts = evaluator.reports();
    }
    all
}

pub async fn start(door: &Door, token: &Token, name: String) {
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let csr = rcgen::CertificateParams::default().serialize_request(&key).unwrap().pem().unwrap();
    let (token_id, secret) = (token.id.clone(), token.secret.clone());
    let request = JoinRequest { versions: VERSIONS.into(), token_id, secret, name, mac_addresses: Vec::new(), csr };
    let issued = loop {
        match door.join(&request).await {
            Ok(issued) => break issued,
            Err(refusal) => assert_eq!(refusal.reason, RefusalReason::Unavailable, "{refusal}"),
        }
    };
    tokio::spawn(obey(door.connect(&issued.certificate).await.unwrap()));
}

async fn obey(mut line: Line) {
    let (mut agent, hello) = (Agent::default(), || FromAgent::Hello { versions: VERSIONS.into(), content: Vec::new() });
    line.send(serde_json::to_string(&hello()).unwrap());
    while let Some(text) = line.receive().await {
        Box::pin(agent.hear(&text)).await.into_iter().for_each(|report| line.send(report));
    }
}

#[derive(Default)]
struct Agent {
    begun: String,
    last_grant: Option<GrantReport>,
    is_fixed: bool,
    /// The hash of its last report.
    said: u64,
    hasher: RandomState,
}

impl Agent {
    /// Gives its report, if that has changed.
    async fn hear(&mut self, text: &str) -> Option<String> {
        let Envelope { body, now, .. } = serde_json::from_str::<Envelope>(text).unwrap();
        let inbox = match body {
            FromHub::Content { policy, .. } => {
                VERDICTS.get_or_init(|| evaluate(policy)).await;
                return None;
            }
            FromHub::Orders { orders } => Inbox { orders, ..Inbox::default() },
            _ => return None,
        };
        inbox.beginning(&self.begun, false, now).into_iter().for_each(|turn| self.begun = turn);
        let policy = inbox.orders.policies.first();
        self.is_fixed |= policy.is_some_and(|it| inbox.enforced(&it.name, &self.begun, now).is_some());
        let observed = Observed {
            agent_version: env!("CARGO_PKG_VERSION").into(),
            cluster: ClusterFacts { version: "simulated".into(), ..ClusterFacts::default() },
            grant: settled(inbox.report(&self.begun, now), &mut self.last_grant),
            policies: policy.and(VERDICTS.get()).map(|all| all[usize::from(self.is_fixed)].clone()).unwrap_or_default(),
            undoes: true,
            ..Observed::default()
        };
        let report = serde_json::to_string(&FromAgent::Report { observed }).unwrap();
        (std::mem::replace(&mut self.said, self.hasher.hash_one(&report)) != self.said).then_some(report)
    }
}
