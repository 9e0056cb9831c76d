//! Terragraph's command lines.

use crate::harness::*;

const TOPOLOGY: &str = r#"{"name": "street", "sites": [{"name": "A"}, {"name": "B"}, {"name": "C"}],
"nodes": [
  {"name": "PoP-1.a", "node_type": 2, "mac_addr": "02:00:00:00:00:0A", "pop_node": true, "site_name": "A"},
  {"name": "DN-2", "node_type": 2, "mac_addr": "2:0:0:0:0:b", "pop_node": false, "site_name": "B"},
  {"name": "cn_3", "node_type": 1, "mac_addr": "02:00:00:00:00:0c", "pop_node": false, "site_name": "C"}],
"links": [{"a_node_name": "DN-2", "z_node_name": "PoP-1.a"}, {"a_node_name": "DN-2", "z_node_name": "cn_3"}]}"#;

struct Street {
    machines: Vec<Machine>,
    hub: Hub,
}

impl Street {
    fn start(topology: &str) -> Self {
        Self::start_with(topology, "")
    }

    fn start_with(topology: &str, settings: &str) -> Self {
        let build = Build::with(&format!("board: PUMA\n{settings}"));
        let hub = Hub::start(Store::Embedded);
        hub.apply(&hub.waveguide_with("topology import - --name street", topology).ok());
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_waveguide"), hub.file("tg")).unwrap();
        let (token, nodes) = (hub.token("--nodes"), hub.waveguide("get nodes -o json").json(0));
        let start = |node: &serde_json::Value| {
            let (name, mac) = (
                node["metadata"]["name"].as_str().unwrap(),
                &node["metadata"]["annotations"]["waveguide.dev/mac-address"],
            );
            Machine::start(&hub, name, &format!("--join {token} --mac {mac}"), &build)
        };
        let machines = Vec::from_iter(nodes["items"].as_array().unwrap().iter().map(start));
        machines.iter().for_each(|machine| hub.node_shows(&machine.name, "running/version", "1"));
        Self { machines, hub }
    }

    fn command(&self, words: &str) -> std::process::Command {
        let mut tg = command(self.hub.file("tg").to_str().unwrap());
        tg.arg("upgrade").args(words.split_whitespace()).env("KUBECONFIG", &self.hub.kubeconfig);
        tg
    }

    fn tg(&self, words: &str) -> Ran {
        run(&mut self.command(words), "")
    }

    /// Its header would leave a file behind if anything ran it.
    fn serve(&self, version: &str, marks: &str) -> (Process, String) {
        let (payload, file) =
            (self.hub.archive("payload", version, marks, 900_000), self.hub.file(&format!("tg-{version}.bin")));
        let md5 = sh(&format!("md5sum <{payload}"));
        let metadata =
            format!(r#"{{"md5":"{}","version":"{version}","model":"m","hardwareBoardIds":["PUMA"]}}"#, &md5[..32]);
        let mut bytes = format!(
            "#!/bin/sh\nHDRSIZE=32768\nPREAMBLE_BLOCK_SIZE=16384\nMETASIZE={}\ntouch {}\nexit\n",
            metadata.len(),
            self.hub.file("ran").display()
        )
        .into_bytes();
        bytes.resize(16_384, 0);
        bytes.extend(metadata.as_bytes());
        bytes.resize(32_768, 0);
        std::fs::write(&file, [bytes, std::fs::read(payload).unwrap()].concat()).unwrap();
        self.hub.sign(file.to_str().unwrap(), "");
        let server =
            Process::start(&mut self.command(&format!("launch_server -g lo -s {} -i {}", free_port(), file.display())));
        server.logs("Serving");
        let url = server.log().split_whitespace().last().unwrap().into();
        (server, url)
    }

    /// Waits until the queue is empty, or has halted.
    fn settle(&self) -> String {
        self.tg("state current_batch -r 1").ok();
        self.tg("state all").ok()
    }

    fn boots(&self) -> Vec<String> {
        self.machines.iter().map(Machine::boots).collect()
    }

    fn sent(&self, transport: &str) -> usize {
        self.hub.metric(&format!("image_sent_bytes_total{{transport=\"{transport}\"}}"))
    }
}

#[test]
fn a_network_upgrades_over_http_and_then_over_bittorrent() {
    let street = Street::start(TOPOLOGY);
    let (_server, url) = street.serve("RELEASE_M80", "");
    street.tg("network commit").says(2, "prepare them first");
    street.tg(&format!("network prepare -i {url}")).says(0, "a prepare is queued");
    street.settle();
    let status = street.tg("status").ok();
    assert!(
        status.matches("FLASHED").count() == 3 && status.contains("PoP-1.a") && status.contains("127.0.0.1"),
        "{status}"
    );
    street.tg("network commit --dry_run").says(0, "Batches: 3");
    assert_eq!(street.boots(), ["1"; 3]);
    street.tg("network commit").says(0, "RELEASE_M80 is flashed on cn-3, dn-2, pop-1-a");
    assert!(street.settle().contains("Current request: none"));
    assert_eq!((street.boots(), street.sent("bittorrent")), (vec!["1 RELEASE_M80".into(); 3], 0));

    let ((_server, url), by_https) = (street.serve("RELEASE_M81", ""), street.sent("https"));
    street.tg(&format!("torrent add_image -u {url}")).says(0, "RELEASE_M81");
    let images = street.tg("torrent list_images -o json").json(0);
    let [magnet, md5] = ["magnetUri", "md5"].map(|field| images["images"][1][field].as_str().unwrap());
    street.tg("torrent list_images").says(0, magnet);
    street.tg(&format!("network prepare_torrent -m {magnet} --md5 00")).says(2, md5);
    street.tg(&format!("node -n DN-3 prepare_torrent -m {magnet}")).says(2, "did you mean DN-2");
    // The commit is queued behind both.
    street.tg(&format!("node -n DN-2,cn_3 prepare_torrent -m {magnet} --md5 {md5}")).ok();
    street.tg(&format!("network prepare_torrent -m {magnet} --md5 {md5}")).ok();
    street.tg("network commit --skip_links link-DN-2-cn_3 --batch_size 2").ok();
    street.tg("torrent del_image -n RELEASE_M81").says(2, "in use");
    street.settle();
    assert_eq!(street.boots(), ["1 RELEASE_M80 RELEASE_M81"; 3]);
    assert!(street.sent("bittorrent") > 900_000 && street.sent("https") < by_https + 10_000);
    street.tg("torrent del_image -n RELEASE_M80").says(0, "deleted");
    assert!(!street.hub.file("ran").exists());
}

#[test]
fn a_request_can_be_aborted_and_a_status_reset() {
    let street = Street::start(TOPOLOGY);
    let (_server, url) = street.serve("2", "");
    street.tg(&format!("network -e PoP-1.a full_upgrade -m {url} --download_limit 16384")).ok();
    street.hub.node_shows("dn-2", "status", "DOWNLOADING_IMAGE");
    street.tg("state current_batch").says(0, "DN-2");
    street.tg("state pending_requests").says(0, "commit");
    street.tg(&format!("node -n cn_3 prepare -i {url}")).says(0, "was there already");
    let id = street.tg("state current_request -o json").json(0)["curReq"][0]["requestId"].take();
    street.tg(&format!("abort -r {} --reset_status", id.as_str().unwrap())).says(0, "is aborted");
    street.hub.node_shows("dn-2", "status", serde_json::Value::Null);
    assert!(street.settle().contains("Failed nodes: none"));
    street.hub.node_shows("cn-3", "status", "FLASHED");
    street.tg("node -n cn_3 reset_status").ok();
    street.hub.node_shows("cn-3", "status", serde_json::Value::Null);
    street.tg("network commit").says(2, "prepare them first");
    street.tg("network commit --dry_run").says(0, "Batches: 3");

    let (_server, older) = street.serve("0.9", "");
    street.tg(&format!("network full_upgrade -m {older} -v 3")).says(2, "has the version 0.9");
    street.tg(&format!("network full_upgrade -m {older}")).ok();
    assert_eq!(street.settle().matches("DOWNLOAD_FAILED: Downgrade").count(), 3);
    assert_eq!(street.boots(), ["1"; 3]);
}

#[test]
fn a_commit_warns_of_two_images_for_one_board_and_can_take_one() {
    let street = Street::start(TOPOLOGY);
    for (node, version) in [("cn_3", "2"), ("DN-2", "3")] {
        let (_server, url) = street.serve(version, "");
        street.tg(&format!("node -n {node} prepare -i {url}")).ok();
    }
    street.settle();
    street.tg("network commit --dry_run").says(0, "nodes of one board may get different images");
    street.tg("network commit -v 2").says(0, "2 is flashed on cn-3");
    street.settle();
    assert_eq!(street.boots(), ["1 2", "1", "1"]);
}

#[test]
fn a_failed_pop_halts_a_commit_unless_that_is_skipped_too() {
    let street =
        Street::start_with(&TOPOLOGY.replace(r#"false, "site_name": "B""#, r#"true, "site_name": "B""#), "trial: 2s");
    let reverts = || street.boots().iter().filter(|it| it.ends_with(" 1")).count();
    for (version, flags, phase, reverted) in [("2", "", "Halted", 1), ("3", "--skip_pop_failure", "Failed", 2)] {
        let (_server, url) = street.serve(version, "no-agent");
        street.tg(&format!("node -n PoP-1.a,DN-2 full_upgrade -m {url} --skip_failure {flags}")).ok();
        street.settle();
        let rollouts = street.hub.waveguide("get rollouts -o json").json(0);
        assert!(items(&rollouts["items"]).iter().any(|it| it["status"]["phase"] == phase), "{rollouts:#}");
        assert_eq!(reverts(), reverted);
        street.tg("abort -a");
    }
}

#[test]
fn one_of_terragraphs_own_topologies_upgrades() {
    let Some(samples) = samples() else { return };
    let street = Street::start(
        &std::fs::read_to_string(samples.join("terragraph/topologies/topology_half_butterfly.conf")).unwrap(),
    );
    let (_server, url) = street.serve("2", "");
    street.tg(&format!("network prepare -i {url}")).ok();
    street.tg("network commit").ok();
    street.settle();
    assert_eq!(street.boots(), ["1 2"; 4]);
}
