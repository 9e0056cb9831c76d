use super::upkeep;
use crate::harness::*;

on_both_stores!(agents_move_to_a_new_ca_without_joining_again);

fn agents_move_to_a_new_ca_without_joining_again(store: Store) {
    let mut hub = Hub::start(store);
    let ca = |hub: &Hub, words: &str| match store {
        Store::Embedded => upkeep(hub, &format!("ca {words}")),
        Store::Kubernetes => hub.waveguide(&format!("hub ca {words}")),
    };
    let token = hub.token("");
    let start = |hub: &Hub, name: &str| {
        Process::start(&mut hub.sim_command(&token, &format!("--clusters 1 --prefix {name} --state-dir agents")))
    };
    let (mut near, mut dark) = (start(&hub, "near"), start(&hub, "dark"));
    ["near-1", "dark-1"].into_iter().for_each(|name| hub.is(name, "Available"));
    dark.kill();
    ca(&hub, "retire").says(2, "there is only one CA");
    ca(&hub, "rotate").ok();
    ca(&hub, "rotate").says(2, "restart it");
    ca(&hub, "status").says(1, "restart it");

    hub.restart();
    until("near-1 has moved", || ca(&hub, "status -o json").json(1)["moved"] == 1);
    ca(&hub, "retire").says(2, "have not connected under the new CA: dark-1");
    let _dark = start(&hub, "dark");
    until("every agent has moved", || ca(&hub, "status").code == 0);
    ca(&hub, "retire").ok();

    // Its token names the retired CA, and must not be taken for another hub's.
    near.kill();
    hub.restart();
    let _near = start(&hub, "near");
    hub.declare("p", "v", 2);
    assert_eq!(items(&ca(&hub, "status -o json").json(0)["cas"]).len(), 1);
    assert_eq!(hub.audit().matches(r#""verb":"join""#).count(), 2);
    start(&hub, "new").ended().says(2, "not from the CA that the join token names");
}
