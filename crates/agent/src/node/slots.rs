//! The three back ends. Each comes down to a few lines of shell, which the watchdog can run without the agent.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use waveguide_api::node_settings::{SlotCommands, SlotSettings};
use waveguide_api::validate::Problems;

use super::shell::{self, quote};

const PATIENCE: Duration = Duration::from_secs(30);

const RAUC_BOOTED: &str = r#"status=$(rauc status --output-format=shell) && eval "$status" && n=0 &&
for slot in $RAUC_SYSTEM_SLOTS; do
    n=$((n + 1))
    if eval "[ \"\$RAUC_SLOT_STATE_$n\" = booted ]"; then echo "$slot"; fi
done"#;
const RAUC_TRY: &str = r#"rauc status mark-active "$WAVEGUIDE_SLOT""#;
const RAUC_KEEP: &str = r#"rauc status mark-active "$WAVEGUIDE_SLOT" && rauc status mark-good "$WAVEGUIDE_SLOT""#;
/// RAUC goes by a bundle's suffix. Unless told otherwise it also makes the new slot the next to boot, which is undone.
const RAUC_FLASH: &str = r#"bundle=$WAVEGUIDE_IMAGE.raucb
ln -f "$WAVEGUIDE_IMAGE" "$bundle" && rauc install "$bundle"
status=$?
rm -f "$bundle"
{ rauc status mark-active booted && rauc status mark-good; } >/dev/null || status=1
exit $status"#;

const FOLDER_SWITCH: &str = r#"ln -sfn "$WAVEGUIDE_SLOT" ".next.$$" && mv -fT ".next.$$" current"#;
/// tar finds out the compression only of a file, so a payload is cut out first.
const FOLDER_FLASH: &str = r#"archive=$WAVEGUIDE_IMAGE
if [ current -ef "$WAVEGUIDE_SLOT" ]; then echo "the folder $WAVEGUIDE_SLOT is in use" && exit 1; fi
rm -rf "$WAVEGUIDE_SLOT" && mkdir "$WAVEGUIDE_SLOT" && if [ "$WAVEGUIDE_PAYLOAD_OFFSET" != 0 ]; then
    archive=$WAVEGUIDE_IMAGE.payload
    tail -c "+$((WAVEGUIDE_PAYLOAD_OFFSET + 1))" "$WAVEGUIDE_IMAGE" >"$archive"
fi && tar -xf "$archive" -C "$WAVEGUIDE_SLOT" &&
    { [ -n "$(ls -A "$WAVEGUIDE_SLOT")" ] || ! echo "the image is no tar archive, or an empty one"; }
status=$?
rm -f "$WAVEGUIDE_IMAGE.payload"
[ $status = 0 ] || rm -rf "$WAVEGUIDE_SLOT"
exit $status"#;

pub enum BackEnd {
    Rauc,
    Folders(PathBuf),
    Commands,
}

pub struct Slots {
    pub back_end: BackEnd,
    /// RAUC's have no names.
    pub commands: SlotCommands,
    /// Like `keep`, for the old slot when the new one is given up.
    pub fall: String,
}

/// What the back end says of this boot.
#[derive(Clone, Debug, Default)]
pub struct Booted {
    pub slot: String,
    pub spare: String,
    /// Only RAUC knows these three.
    pub version: String,
    pub board: String,
    pub device: String,
}

impl Slots {
    pub fn new(stated: &SlotSettings, locate: impl Fn(&str) -> PathBuf, problems: &mut Problems) -> Self {
        if u8::from(stated.rauc) + u8::from(!stated.folders.is_empty()) + u8::from(stated.commands.is_some()) != 1 {
            problems.error("slots", "needs exactly one of `rauc: true`, `folders: PATH` and `commands`");
        }
        if let Some(commands) = &stated.commands {
            let is_word = |name: &String| !name.is_empty() && !name.contains(char::is_whitespace);
            if !matches!(&commands.names[..], [a, b] if a != b && is_word(a) && is_word(b)) {
                problems.error("slots.commands.names", "must be two different words, such as [a, b]");
            }
            let SlotCommands { booted, flash, r#try, keep, .. } = commands;
            for (field, command) in [("booted", booted), ("flash", flash), ("try", r#try), ("keep", keep)] {
                if command.trim().is_empty() {
                    problems.error(format!("slots.commands.{field}"), "is empty; write a shell command");
                }
            }
            Self { back_end: BackEnd::Commands, commands: commands.clone(), fall: keep.clone() }
        } else if stated.rauc {
            let [booted, flash, r#try, keep] = [RAUC_BOOTED, RAUC_FLASH, RAUC_TRY, RAUC_KEEP].map(String::from);
            let fall = format!(r#"{keep} && rauc status mark-bad "$WAVEGUIDE_NEW_SLOT""#);
            Self {
                back_end: BackEnd::Rauc,
                commands: SlotCommands { names: Vec::new(), booted, flash, r#try, keep },
                fall,
            }
        } else {
            let folder = locate(&stated.folders);
            let [booted, flash, keep] =
                [r#"link=$(readlink current) && basename "$link""#, FOLDER_FLASH, FOLDER_SWITCH]
                    .map(|script| format!("cd {} || exit\n{script}", quote(&folder.to_string_lossy())));
            let commands =
                SlotCommands { names: vec!["a".into(), "b".into()], booted, flash, r#try: keep.clone(), keep };
            Self { back_end: BackEnd::Folders(folder), fall: commands.keep.clone(), commands }
        }
    }

    pub fn is_rauc(&self) -> bool {
        matches!(self.back_end, BackEnd::Rauc)
    }

    pub fn link(&self) -> Option<PathBuf> {
        if let BackEnd::Folders(folder) = &self.back_end { folder.join("current").read_link().ok() } else { None }
    }

    /// Makes every boot use this slot.
    pub async fn keep(&self, slot: &str) -> Result<()> {
        let kept = shell::run(&self.commands.keep, slot, PATIENCE).await.result();
        kept.map(drop).map_err(|why| anyhow!("the boot loader cannot be set to the running slot: {why}"))
    }

    pub async fn booted(&self) -> Result<Booted> {
        let script = if self.is_rauc() { "rauc status --detailed --output-format=json" } else { &self.commands.booted };
        let output = shell::run(script, "", PATIENCE).await.result().map_err(|why| match &self.back_end {
            BackEnd::Folders(folder) => anyhow!("{}/current must be a link to a or to b: {why}", folder.display()),
            BackEnd::Rauc => anyhow!("`rauc status` failed: {why}"),
            BackEnd::Commands => anyhow!("the command `booted` failed: {why}"),
        })?;
        if self.is_rauc() {
            return rauc_status(output.lines().rfind(|line| line.starts_with('{')).unwrap_or_default());
        }
        let (slot, names) = (output.lines().last().unwrap_or_default().trim().to_owned(), &self.commands.names);
        ensure!(names.contains(&slot), "the booted slot is said to be {:?}, not one of {names:?}", shell::gist(&slot));
        Ok(Booted {
            spare: names.iter().find(|it| **it != slot).cloned().unwrap_or_default(),
            slot,
            ..Booted::default()
        })
    }

    /// A boot loader under RAUC counts the boots of a slot, and gives it up unless each is marked good.
    pub async fn bless(&self) -> Result<()> {
        if self.is_rauc() {
            let marked = shell::run("rauc status mark-good", "", PATIENCE).await.result();
            marked.map_err(|why| anyhow!("`rauc status mark-good` failed: {why}"))?;
        }
        Ok(())
    }

    /// Fails if the state folder is known to be inside a slot.
    pub fn check_state_dir(&self, state_dir: &Path, booted: &Booted) -> Result<()> {
        let real = state_dir.canonicalize().with_context(|| format!("cannot use {}", state_dir.display()))?;
        let is_inside = match &self.back_end {
            BackEnd::Folders(folder) => {
                ["a", "b"].iter().flat_map(|it| folder.join(it).canonicalize()).any(|it| real.starts_with(it))
            }
            _ => std::fs::metadata(&booted.device)
                .is_ok_and(|device| real.metadata().is_ok_and(|it| it.dev() == device.rdev())),
        };
        ensure!(
            !is_inside,
            "the state folder {} is inside a slot, so an upgrade would lose it; give one that both slots share",
            state_dir.display()
        );
        Ok(())
    }
}

pub(super) fn rauc_status(json: &str) -> Result<Booted> {
    let status: Value = serde_json::from_str(json).context("cannot read what `rauc status` printed")?;
    let slots = Vec::from_iter(status["slots"].as_array().into_iter().flatten().filter_map(Value::as_object).flatten());
    let (slot, booted) =
        slots.iter().find(|(_, it)| it["state"] == "booted").context("RAUC knows of no booted slot")?;
    let others =
        slots.iter().filter(|(name, it)| name != slot && it["class"] == booted["class"] && it["bootname"].is_string());
    let [(spare, _)] = Vec::from_iter(others)[..] else {
        bail!("RAUC must have exactly one other bootable slot of the class of {slot}")
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Ok(Booted {
        slot: (*slot).clone(),
        spare: (*spare).clone(),
        version: text(&booted["slot_status"]["bundle"]["version"]),
        board: text(&status["compatible"]),
        device: text(&booted["device"]),
    })
}
