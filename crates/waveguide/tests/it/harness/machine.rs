//! A Linux machine with two slots, as a folder and some processes. A reboot kills those, and starts them anew.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::*;

/// `root` is the booted slot. An image with the file `no-agent` starts none. With the file `power-cuts`, the machine
/// goes down with its agent; else the agent is started again.
const BOOT: &str = r#"
ln -sfn "$(readlink -f slots/current)" root
cat /proc/sys/kernel/random/uuid >boot_id
(cd root && cksum <payload | cmp -s - sum && cat version || echo broken) >>boots
echo "this is version $(cat root/version)" >console
[ ! -e state/watchdog ] || sh state/watchdog &
until [ -e root/no-agent ]; do
    sh -c "exec $(cat agent)" >>agent.log 2>&1
    if [ -e power-cuts ]; then touch reboot && exit; fi
    sleep 0.2
done
"#;

/// A boot loader with a default and a one-time choice. The power fails at a `cut` whose file is in `crash`.
const COMMANDS: &str = r#"slots:
  commands:
    names: [a, b]
    booted: basename "$(readlink $MACHINE/root)"
    flash: |
      cd $MACHINE && . ./cut && echo $WAVEGUIDE_VERSION >>flashes && rm -rf slots/$WAVEGUIDE_SLOT/* && cut half-flashed &&
        tail -c +$((WAVEGUIDE_PAYLOAD_OFFSET + 1)) "$WAVEGUIDE_IMAGE" | tar -xC slots/$WAVEGUIDE_SLOT && cut flash-done
    try: cd $MACHINE && . ./cut && cut before-try && ln -sfn $WAVEGUIDE_SLOT slots/once && cut after-try
    keep: cd $MACHINE && . ./cut && cut before-keep && ln -sfn $WAVEGUIDE_SLOT slots/default && rm -f slots/once && cut after-keep
"#;
const CUT: &str = "cut() { if rm crash/$1 2>/dev/null; then touch reboot; sleep 100; fi; }";
const LOADER: &str = r#"ln -sfn "$(readlink slots/once || readlink slots/default)" slots/current; rm -f slots/once"#;

/// An image's files: `version`, a `payload` with its `sum`, and empty ones with these names.
fn fill(folder: &Path, version: &str, marks: &str, bytes: u64) {
    sh(&format!(
        "mkdir -p {0} && cd {0} && echo {version} >version && head -c {bytes} /dev/urandom >payload && cksum <payload >sum
         for mark in {marks}; do touch $mark; done",
        folder.display()
    ));
}

impl Hub {
    pub fn key(&self) -> PathBuf {
        let key = self.file("release.key");
        if !key.exists() {
            self.waveguide(&format!("image keygen {}", self.file("release").display())).ok();
        }
        key
    }

    /// A tar archive, unsigned.
    pub fn archive(&self, name: &str, version: &str, marks: &str, bytes: u64) -> String {
        let (folder, file) = (self.file(name), self.file(&format!("{name}.tar")).display().to_string());
        fill(&folder, version, marks, bytes);
        sh(&format!("tar -cf {file} -C {0} . && rm -r {0}", folder.display()));
        file
    }

    pub fn sign(&self, file: &str, flags: &str) {
        self.waveguide(&format!("image sign {file} --key {} {flags}", self.key().display())).ok();
    }

    /// Signs and adds the Image `v<version>`, and gives its file on the hub.
    pub fn release(&self, version: &str, marks: &str) -> PathBuf {
        self.release_with(&format!("v{version}"), version, marks, "", 600_000)
    }

    pub fn release_with(&self, name: &str, version: &str, marks: &str, flags: &str, bytes: u64) -> PathBuf {
        let file = self.archive(name, version, marks, bytes);
        self.sign(&file, &format!("--version {version} {flags}"));
        let image = self.waveguide(&format!("image add {file} -o json")).json(0);
        self.file(&format!("data/images/{}.bin", image["status"]["file"]["digest"].as_str().unwrap()))
    }

    /// `fields` go into its spec.
    pub fn roll_out(&self, name: &str, image: &str, fields: &str) {
        self.apply(&image_rollout(name, image, fields));
    }

    pub fn node(&self, name: &str) -> Value {
        self.get(&format!("{REPORTS}/{name}"))["observed"]["node"].take()
    }

    #[track_caller]
    pub fn node_shows(&self, name: &str, pointer: &str, value: impl Into<Value>) {
        self.shows(&format!("{REPORTS}/{name}"), &format!("/observed/node/{pointer}"), value);
    }

    /// Waits until a Rollout has ended or halted, and gives its status.
    #[track_caller]
    pub fn ends(&self, rollout: &str, phase: &str) -> Value {
        let status = self.waveguide(&format!("rollout status {rollout} --watch --timeout 150s -o json"));
        let status: Value = serde_json::from_str(&status.out).unwrap_or_else(|_| panic!("{status:?}"));
        assert_eq!(status["phase"], phase, "{status:#}");
        status
    }
}

pub fn image_rollout(name: &str, image: &str, fields: &str) -> String {
    let targets = if fields.contains("targets:") { "" } else { "selector: {}," };
    let steps = if image.is_empty() { String::new() } else { format!("steps: [{{image: {image}}}],") };
    format!(
        "{{apiVersion: waveguide.dev/v1alpha1, kind: Rollout, metadata: {{name: {name}}}, spec: {{{targets} {steps} {fields}}}}}"
    )
}

/// Told whether the machine is up.
pub type Wiring = Arc<dyn Fn(bool) + Send + Sync>;

#[derive(Clone, Default)]
pub struct Build {
    /// Else the slots are two folders behind a link.
    pub has_boot_loader: bool,
    /// Else its agent is `waveguide-node`.
    pub is_whole: bool,
    /// Lines of its settings. They may replace `slots`.
    pub settings: String,
    /// Shell that runs once in its folder, and shell that runs first in each boot.
    pub setup: String,
    pub early_boot: String,
    /// The words before `sh`, to enter a network namespace.
    pub prefix: String,
    pub wiring: Option<Wiring>,
}

impl Build {
    pub fn with(settings: &str) -> Self {
        Self { settings: settings.into(), ..Self::default() }
    }
}

pub struct Machine {
    pub name: String,
    folder: PathBuf,
    is_off: Arc<AtomicBool>,
    supervisor: Option<std::thread::JoinHandle<()>>,
}

/// Every process that a boot has started inherits this variable, and no other has it.
fn processes(folder: &Path) -> Vec<i32> {
    let mark = format!("MACHINE={}", folder.display());
    let is_own = |id: &i32| {
        let environment = std::fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes())
    };
    let ids = std::fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    ids.filter(is_own).collect()
}

fn supervise(folder: &Path, build: &Build, is_off: &AtomicBool) {
    let (loader, pause) = (if build.has_boot_loader { LOADER } else { "" }, Duration::from_millis(30));
    let (words, script) = (format!("{} sh -c", build.prefix), format!("{}\n{loader}{BOOT}", build.early_boot));
    while !is_off.load(Ordering::Relaxed) {
        let mut boot = command("env");
        boot.args(words.split_whitespace()).arg(&script).current_dir(folder).env("MACHINE", folder);
        boot.env("WAVEGUIDE_CRASH_DIR", folder.join("crash")).env("WAVEGUIDE_STATE_DIR", folder.join("state"));
        let mut init = boot.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        build.wiring.iter().for_each(|wiring| wiring(true));
        while !folder.join("reboot").exists() && !is_off.load(Ordering::Relaxed) {
            std::thread::sleep(pause);
        }
        _ = init.kill();
        _ = init.wait();
        // A process shows no environment while it starts another program.
        let mut clean_looks = 0;
        while clean_looks < 3 {
            let ids = processes(folder);
            clean_looks = if ids.is_empty() { clean_looks + 1 } else { 0 };
            ids.into_iter().filter_map(Pid::from_raw).for_each(|id| _ = kill_process(id, Signal::KILL));
            std::thread::sleep(pause / 3);
        }
        _ = std::fs::remove_file(folder.join("reboot"));
        build.wiring.iter().filter(|_| !is_off.load(Ordering::Relaxed)).for_each(|wiring| wiring(false));
    }
}

impl Machine {
    /// It runs version 1, and trusts the hub's key. `flags` are its agent's.
    pub fn start(hub: &Hub, name: &str, flags: &str, build: &Build) -> Self {
        let folder = hub.file(&format!("machines/{name}"));
        fill(&folder.join("slots/a"), "1", "", 1000);
        let slots = match build.has_boot_loader {
            _ if build.settings.contains("slots:") => "",
            true => COMMANDS,
            false => "slots: {folders: slots}\n",
        };
        let settings = format!(
            "{slots}reboot: touch $MACHINE/reboot
health: test ! -e $MACHINE/root/sick || ! echo the radio is silent
log: cat $MACHINE/console
bootIdFile: boot_id
versionFile: root/version
keys: [{}]
{}",
            hub.key().with_extension("pub").display(),
            build.settings
        );
        let program =
            if build.is_whole { env!("CARGO_BIN_EXE_waveguide") } else { env!("CARGO_BIN_EXE_waveguide-node") };
        let agent = format!("{program} agent node --config node.yaml {flags}");
        for (file, text) in [("node.yaml", &*settings), ("agent", &agent), ("cut", CUT)] {
            std::fs::write(folder.join(file), text).unwrap();
        }
        sh(&format!(
            "cd {}; mkdir crash slots/b; ln -s a slots/current; ln -s a slots/default\n{}",
            folder.display(),
            build.setup
        ));
        let is_off = Arc::<AtomicBool>::default();
        let (own, build, flag) = (folder.clone(), build.clone(), is_off.clone());
        let supervisor = Some(std::thread::spawn(move || supervise(&own, &build, &flag)));
        Self { name: name.into(), folder, is_off, supervisor }
    }

    /// Returns once all have reported.
    pub fn join<const N: usize>(hub: &Hub, names: [&str; N], build: &Build) -> [Self; N] {
        let token = hub.token("");
        let machines = names.map(|name| Self::start(hub, name, &format!("--name {name} --join {token}"), build));
        machines.iter().for_each(|machine| hub.node_shows(&machine.name, "running/version", "1"));
        machines
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap_or_default().trim().into()
    }

    pub fn touch(&self, name: &str) {
        std::fs::write(self.file(name), "").unwrap();
    }

    /// The version of each boot so far, or `broken`, with spaces between.
    pub fn boots(&self) -> String {
        self.read("boots").replace('\n', " ")
    }

    /// `waveguide agent ...`, on the machine.
    pub fn agent(&self, words: &str) -> Ran {
        let mut command = waveguide(&format!("agent {words} --state-dir state"));
        run(command.current_dir(&self.folder).env("MACHINE", &self.folder), "")
    }

    /// The processes of this boot that run the program.
    pub fn running(&self, program: &str) -> Vec<i32> {
        let runs =
            |id: &i32| std::fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|it| it.starts_with(program));
        processes(&self.folder).into_iter().filter(runs).collect()
    }

    /// A field of its agent's `/proc/<id>/status`.
    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn megabytes(&self, field: &str) -> f64 {
        megabytes(self.running("waveguide")[0] as u32, field)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.is_off.store(true, Ordering::Relaxed);
        let has_failed = self.supervisor.take().is_some_and(|supervisor| supervisor.join().is_err());
        assert!(!has_failed || std::thread::panicking(), "the supervisor of {} has failed", self.name);
        if std::thread::panicking() {
            let log = self.read("agent.log");
            let lines = Vec::from_iter(log.lines().map(|line| waveguide_api::clip(line, 250)));
            let watchdog = self.read("state/last-trial/watchdog.log") + &self.read("state/trial/watchdog.log");
            println!(
                "--- {}: {}\n{}\n{watchdog}",
                self.name,
                self.boots(),
                lines[lines.len().saturating_sub(3)..].join("\n")
            );
        }
    }
}
