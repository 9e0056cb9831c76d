//! Fetching one commit with the `git` program. Nothing of the repository is run, and no credential is in an argument.

use std::collections::BTreeMap;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use waveguide_api::resources::git::GitSourceSpec;

use crate::program::{self, Failure};

const ASKING: Duration = Duration::from_secs(60);
const FETCHING: Duration = Duration::from_secs(300);
const MAX_CHECKOUT_BYTES: u64 = 1 << 30;

/// Git asks a helper for credentials, and this one answers from the environment.
const HELPER: &str = r#"!f() { test "$1" = get && printf 'username=%s\npassword=%s\n' "$WAVEGUIDE_GIT_USER" "$WAVEGUIDE_GIT_PASSWORD"; }; f"#;

/// The keys of a Secret, decoded.
pub type Credentials = BTreeMap<String, String>;

pub struct Remote<'a> {
    spec: &'a GitSourceSpec,
    is_unwanted: &'a dyn Fn() -> bool,
    folder: TempDir,
    environment: Vec<(&'static str, String)>,
    secrets: Vec<String>,
}

/// The files of a commit. They go when this is dropped.
pub struct Checkout {
    pub commit: String,
    pub root: PathBuf,
    _folder: TempDir,
}

impl<'a> Remote<'a> {
    pub fn new(
        spec: &'a GitSourceSpec,
        credentials: &Credentials,
        is_unwanted: &'a dyn Fn() -> bool,
    ) -> Result<Self, String> {
        let folder = tempfile::Builder::new()
            .prefix("waveguide-git-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir();
        let folder = folder.map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        let file = |name: &str, text: &str| {
            let path = folder.path().join(name);
            let file = std::fs::File::options().create_new(true).write(true).mode(0o600).open(&path);
            let written = file
                .and_then(|mut file| std::io::Write::write_all(&mut file, format!("{}\n", text.trim_end()).as_bytes()));
            written
                .map(|()| path.display().to_string())
                .map_err(|error| format!("cannot write a temporary file: {error}"))
        };
        let value = |keys: &[&str]| keys.iter().find_map(|key| credentials.get(*key)).map(|text| text.trim());
        let (password, key) = (value(&["password", "token"]), value(&["ssh-privatekey", "sshPrivateKey", "identity"]));
        if !credentials.is_empty() && password.or(key).or(value(&["ca.crt"])).is_none() {
            return Err("the Secret has none of the keys password, token, ssh-privatekey and ca.crt".into());
        }
        // The repository may belong to another account of this machine.
        let mut config = "[safe]\ndirectory = *\n[credential]\nhelper =\n".to_owned();
        let mut environment =
            vec![("GIT_ALLOW_PROTOCOL", "https:http:ssh:git:file".into()), ("GIT_TERMINAL_PROMPT", "0".into())];
        if let Some(password) = password {
            // Only this server gets them, wherever it redirects to.
            let server = Vec::from_iter(spec.repository.splitn(4, '/').take(3)).join("/");
            config += &format!("[credential {}]\nhelper = {}\n", quoted(&server), quoted(HELPER));
            environment.push(("WAVEGUIDE_GIT_USER", value(&["username"]).unwrap_or("git").into()));
            environment.push(("WAVEGUIDE_GIT_PASSWORD", password.into()));
        }
        let mut ssh = "ssh -o BatchMode=yes -o StrictHostKeyChecking=yes".to_owned();
        if let Some(key) = key {
            environment.push(("WAVEGUIDE_SSH_KEY", file("key", key)?));
            ssh += r#" -o IdentitiesOnly=yes -i "$WAVEGUIDE_SSH_KEY""#;
        }
        if let Some(hosts) = value(&["known_hosts"]) {
            environment.push(("WAVEGUIDE_SSH_HOSTS", file("known_hosts", hosts)?));
            ssh += r#" -o UserKnownHostsFile="$WAVEGUIDE_SSH_HOSTS""#;
        }
        environment
            .extend(value(&["ca.crt"]).map(|ca| file("ca.crt", ca)).transpose()?.map(|path| ("GIT_SSL_CAINFO", path)));
        environment.extend([("GIT_SSH_COMMAND", ssh), ("GIT_CONFIG_GLOBAL", file("config", &config)?)]);
        let secrets = password.into_iter().map(String::from).collect();
        Ok(Self { spec, is_unwanted, folder, environment, secrets })
    }

    fn git(&self, arguments: &[&str], patience: Duration) -> Result<String, String> {
        let mut git = Command::new("git");
        for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_ASKPASS", "SSH_ASKPASS"] {
            git.env_remove(inherited);
        }
        git.current_dir(&self.folder)
            .envs(self.environment.clone())
            .env("LC_ALL", "C")
            .arg("--git-dir=repository")
            .args(arguments);
        match program::run(&mut git, patience, self.is_unwanted) {
            Ok(output) => Ok(String::from_utf8_lossy(&output).into()),
            Err(Failure::Missing) => Err("the program git is not on the hub's PATH; install it".into()),
            Err(Failure::Failed(said)) if said.contains("could not read Username") => {
                Err("the server asks for credentials; put them in a Secret, and name that in spec.secretRef".into())
            }
            Err(Failure::Failed(said)) => {
                let said = self
                    .secrets
                    .iter()
                    .filter(|it| it.len() > 3)
                    .fold(said, |said, secret| said.replace(secret, "***"));
                Err(format!("git: {}", waveguide_api::clip(&said, 600)))
            }
        }
    }

    fn reference(&self) -> String {
        match (self.spec.branch.as_str(), self.spec.tag.as_str()) {
            ("", "") => "HEAD".into(),
            ("", tag) => format!("refs/tags/{tag}"),
            (branch, _) => format!("refs/heads/{branch}"),
        }
    }

    /// The commit that the branch or tag is at.
    pub fn head(&self) -> Result<String, String> {
        let plain = self.reference();
        let peeled = format!("{plain}^{{}}");
        let listed = self.git(&["ls-remote", "--", &self.spec.repository, &plain, &peeled], ASKING)?;
        let find = |name: &String| listed.lines().find_map(|line| line.split_once('\t').filter(|(_, it)| it == name));
        find(&peeled).or(find(&plain)).map(|(commit, _)| commit.into()).ok_or_else(|| match plain.as_str() {
            "HEAD" => "the repository's default branch has no commit; name a branch in spec.branch".into(),
            _ => format!("the repository has no {plain}"),
        })
    }

    /// `head` is what [`Remote::head`] gave. The branch may have moved on since.
    pub fn check_out(self, head: &str) -> Result<Checkout, String> {
        let (reference, root) = (self.reference(), self.folder.path().join("files"));
        let format = if head.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
        self.git(&["init", "--quiet", "--bare", "--template=", format], ASKING)?;
        let fetch = |depth: &str| {
            self.git(&["fetch", "--quiet", "--no-tags", depth, "--", &self.spec.repository, &reference], FETCHING)
        };
        // A server of plain files cannot leave the history out.
        fetch("--depth=1")
            .or_else(|error| if error.contains("shallow") { fetch("--no-recurse-submodules") } else { Err(error) })?;
        let commit = self.git(&["rev-parse", "FETCH_HEAD^{commit}"], ASKING)?.trim().to_owned();
        let sizes = self.git(&["ls-tree", "-r", "-l", &commit], FETCHING)?;
        let size = |line: &str| line.split_whitespace().nth(3)?.parse::<u64>().ok().map(|size| size.max(4096));
        if sizes.lines().filter_map(size).sum::<u64>() > MAX_CHECKOUT_BYTES {
            return Err("the commit's files take more than 1 GiB".into());
        }
        std::fs::create_dir(&root).map_err(|error| format!("cannot make a temporary folder: {error}"))?;
        self.git(&["--work-tree=files", "read-tree", "--reset", "-u", &commit], FETCHING)?;
        Ok(Checkout { commit, root, _folder: self.folder })
    }
}

impl Checkout {
    /// A folder of the commit, unless it is absent or a link leads out.
    pub fn folder(&self, path: &Path) -> Option<PathBuf> {
        self.root
            .join(path)
            .canonicalize()
            .ok()
            .filter(|found| self.root.canonicalize().is_ok_and(|root| found.starts_with(root)))
    }
}

/// For a Git config file.
fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
