//! The image library.

use std::io::{Read, Write};

use crate::harness::*;

/// Answers every request with this head, and then with zeros: so many, or without end.
fn faulty_server(head: &'static str, bytes: Option<usize>) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/image.bin", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            _ = stream.read(&mut [0; 4096]).and_then(|_| write!(stream, "HTTP/1.1 {head}\r\n\r\n"));
            _ = std::io::copy(&mut std::io::repeat(0).take(bytes.map_or(u64::MAX, |it| it as u64)), &mut stream);
        }
    });
    url
}

#[test]
fn a_bad_url_or_file_is_named_and_leaves_nothing_behind() {
    let hub = Hub::start_with(Store::Embedded, "127.0.0.1", "--max-image-size 2MiB");
    let altered = format!("--digest {}", "0".repeat(64));
    for (head, bytes, flags, text) in [
        ("404 Not Found\r\ncontent-length: 0", Some(0), "", "NotFound"),
        ("200 OK\r\ncontent-length: 9000", Some(100), "", "Truncated"),
        ("200 OK", None, "", "TooLarge"),
        ("200 OK\r\ncontent-length: 100", Some(100), &*altered, "DigestMismatch"),
    ] {
        hub.waveguide(&format!("image add {} --version 2 {flags}", faulty_server(head, bytes))).says(2, text);
    }
    let big = hub.archive("big", "2", "", 3 << 20);
    hub.waveguide(&format!("image add {big}")).says(2, "states no version");
    hub.waveguide(&format!("image add {big} --version 2")).says(2, "--max-image-size");
    hub.comes_to_say("image list", "There is no image");
    assert_eq!(sh(&format!("find {} -type f", hub.file("data/images").display())), "");
}

#[test]
fn only_operators_add_and_only_agents_fetch() {
    let hub = Hub::start(Store::Embedded);
    let file = hub.archive("v2", "2", "", 1000);
    for (role, code) in [("viewer", 2), ("operator", 0)] {
        let user = Server { kubeconfig: hub.file(role) };
        hub.waveguide(&format!("credential create {role} --role {role} --file {}", user.kubeconfig.display())).ok();
        assert_eq!(user.waveguide(&format!("image add {file} --version 2")).code, code);
    }
    hub.sign(&file, "--version 2");
    let digest = sh(&format!("sha256sum <{file}"))[..64].to_owned();
    let stored = hub.file(&format!("data/images/{digest}.bin"));
    hub.waveguide(&format!("image add {file}")).says(0, "was there already: version 2, Raw, 10.0 KiB, signed");
    std::fs::write(&stored, "rot").unwrap();
    hub.waveguide(&format!("image add {file}")).ok();
    until("its copy is mended", || std::fs::read(&stored).unwrap() == std::fs::read(&file).unwrap());
    hub.waveguide(&format!("image add {file} --name twin")).says(2, "the Image v2 has this very file");
    let none = serde_json::Value::Null;
    assert!(matches!(hub.raw("GET", &format!("/agent/v1/images/{digest}.bin"), &none).0, 401 | 403));
    assert_eq!(hub.raw("PUT", "/library/v1/images/v2?size=4", &none).0, 403);
    // A twin that is on its way out keeps no file.
    hub.apply(&format!("{{apiVersion: waveguide.dev/v1alpha1, kind: Image, metadata: {{name: leaving, finalizers: [example.net/slow]}}, spec: {{digest: '{digest}', version: '2'}}}}"));
    let leaving = "/apis/waveguide.dev/v1alpha1/images/leaving";
    hub.shows(leaving, "/status/duplicateOf", "v2");
    hub.call("DELETE", leaving, serde_json::json!({}), 200);
    hub.waveguide("image delete v2").says(0, "deleted");
    assert!(!stored.exists());
}

#[test]
fn aria2_fetches_an_image_from_its_magnet_link() {
    if !has("aria2c") {
        return;
    }
    let hub = Hub::start(Store::Embedded);
    let stored = hub.release("2", "");
    let images = hub.waveguide("tg upgrade torrent list_images -o json").json(0);
    let mut aria2 = command("aria2c");
    aria2.args([
        "--no-conf",
        "--enable-dht=false",
        "--enable-dht6=false",
        "--bt-enable-lpd=false",
        "--interface=127.0.0.1",
    ]);
    aria2.args(["--seed-time=0", "--bt-stop-timeout=90", "--disable-ipv6", &format!("--listen-port={}", free_port())]);
    run(aria2.arg("--dir").arg(hub.file("fetched")).arg(images["images"][0]["magnetUri"].as_str().unwrap()), "").ok();
    let fetched = hub.file("fetched").join(stored.file_name().unwrap());
    assert!(std::fs::read(fetched).unwrap() == std::fs::read(stored).unwrap());
}

#[test]
fn minisign_itself_makes_and_checks_signatures() {
    if !has("minisign") {
        return;
    }
    let hub = Hub::start(Store::Embedded);
    let (file, folder) = (hub.archive("v2", "2", "", 1000), hub.file("").display().to_string());
    std::fs::write(hub.file("statement"), hub.waveguide(&format!("image statement {file} --version 2")).ok()).unwrap();
    sh(&format!("cd {folder}; printf 'pw\\npw\\n' | minisign -G -s release.key -p release.pub"));
    let mut sign = waveguide(&format!("image sign {file} --key {folder}/release.key --version 2"));
    run(sign.env("WAVEGUIDE_KEY_PASSWORD", "pw"), "").ok();
    sh(&format!("cd {folder}; minisign -V -p release.pub -m statement -x {file}.minisig"));
    sh(&format!("cd {folder}; minisign -G -W -s bare.key -p bare.pub"));
    hub.waveguide(&format!("image sign {file} --key {folder}/bare.key --version 2")).ok();
    sh(&format!(
        "cd {folder}; minisign -V -p bare.pub -m statement -x {file}.minisig; minisign -S -s bare.key -m {file}"
    ));
    hub.waveguide(&format!("image add {file} --version 2")).says(2, "no node would take it");
    sh(&format!(
        r#"cd {folder}; echo pw | minisign -S -s release.key -m statement -t "$(cat statement)" -x {file}.minisig"#
    ));
    hub.waveguide(&format!("image add {file} --version 2")).ok();
    let [node] = Machine::join(&hub, ["node"], &Build::default());
    hub.roll_out("up", "v2", "");
    hub.ends("up", "Complete");
    assert_eq!(node.boots(), "1 2");
}
