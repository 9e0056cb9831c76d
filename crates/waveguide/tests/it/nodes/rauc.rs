//! Real RAUC, with files for slots and a script for a boot loader.

use super::says;
use crate::harness::*;

const LOADER: &str = r#"#!/bin/sh
cd "$MACHINE/loader"
case $1 in
get-primary) cat primary ;;
set-primary) echo "$2" >primary; echo good >"$2" ;;
get-state) cat "$2" ;;
set-state) echo "$3" >"$2" ;;
esac
"#;

/// The system bus of this test's mount namespace is the machine's own. As under systemd, it comes after the watchdog.
const BOOT: &str = r#"
slot=$(cat loader/primary)
rm -rf slots/a && mkdir slots/a && tar -xf "$slot.img" -C slots/a
rm -rf /run/dbus && mkdir /run/dbus && echo unknown >boot_id
{
    until [ ! -e state/trial ] || [ -L "$(ls -d state/trial/leader.*"$(tr -d '\n-' <boot_id)")" ]; do sleep 0.1; done
    dbus-daemon --config-file=bus.conf --fork
    rauc service -c system.conf --mount="$MACHINE/mnt" --override-boot-slot="$slot"
} >>rauc.log 2>&1 &
"#;

const BUS: &str = r#"<busconfig><listen>unix:path=/run/dbus/system_bus_socket</listen><policy context="default">
<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>"#;

#[test]
fn one_upgrade_and_one_revert() {
    let programs = ["rauc", "mksquashfs", "dbus-daemon", "openssl"];
    if !programs.into_iter().all(has) || !is_isolated("test -w /dev/loop-control && grep -q squashfs /proc/filesystems")
    {
        return;
    }
    let hub = Hub::start(Store::Embedded);
    let home = hub.file("").display().to_string();
    let slot = |number, name| format!("[slot.rootfs.{number}]\ndevice={name}.img\ntype=raw\nbootname={name}\n");
    let system = format!(
        "[system]\ncompatible=mast\nbootloader=custom\nstatusfile=$PWD/status.ini\n[handlers]\nbootloader-custom-backend=$PWD/loader.sh\n[keyring]\npath={home}/cert.pem\n{}{}",
        slot(0, "A"),
        slot(1, "B")
    );
    std::fs::write(hub.file("loader.sh"), LOADER).and_then(|()| std::fs::write(hub.file("bus.conf"), BUS)).unwrap();
    sh(&format!(
        "cd {home}; openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test -days 2"
    ));
    let setup = format!(
        "cp {home}/loader.sh {home}/bus.conf .; chmod +x loader.sh; mkdir loader mnt; echo A >loader/primary
         echo good >loader/A; echo bad >loader/B; tar -cf A.img -C slots/a .; truncate -s 2M A.img B.img
         cat >system.conf <<END\n{system}END"
    );
    let [node] = Machine::join(
        &hub,
        ["node"],
        &Build { setup, early_boot: BOOT.into(), ..Build::with("slots: {rauc: true}\ntrial: 15s") },
    );
    node.agent("node check --config node.yaml").says(0, "it runs rootfs.0, and the spare is rootfs.1");
    for (version, marks) in [("2", ""), ("3", "no-agent")] {
        let payload = hub.archive("payload", version, marks, 300_000);
        sh(&format!(
            "cd {home}; mkdir -p bundle; mv {payload} bundle/rootfs.img
             printf '[update]\\ncompatible=mast\\nversion={version}\\n[image.rootfs]\\nfilename=rootfs.img\\n' >bundle/manifest.raucm
             rauc bundle --cert cert.pem --key key.pem bundle v{version}.raucb"
        ));
        hub.sign(&format!("{home}/v{version}.raucb"), "");
        hub.waveguide(&format!("image add {home}/v{version}.raucb")).says(0, &format!("version {version}, Rauc"));
    }
    let loader = || ["primary", "A", "B"].map(|file| node.read(&format!("loader/{file}")));

    hub.roll_out("up", "v2", "images: {transport: BitTorrent, approval: Manual}");
    hub.ends("up", "InProgress");
    assert_eq!(loader()[0], "A");
    hub.waveguide("rollout commit up").ok();
    hub.ends("up", "Complete");
    assert_eq!((node.boots(), loader()), ("1 2".into(), ["B", "good", "good"].map(String::from)));
    hub.roll_out("bad", "v3", "");
    says(&hub.ends("bad", "Halted"), "node", "Failed", "no agent was running on 3");
    assert_eq!((node.boots(), loader()), ("1 2 3 2".into(), ["B", "bad", "good"].map(String::from)));
}
