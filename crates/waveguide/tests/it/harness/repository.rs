use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{command, own, run};

/// A work tree, and a bare repository beside it to push to.
pub struct Repository {
    folder: TempDir,
}

impl Repository {
    pub fn new() -> Self {
        let repository = Self { folder: tempfile::tempdir().unwrap() };
        std::fs::create_dir(repository.path("")).unwrap();
        repository.git("init --quiet --initial-branch=main");
        repository.git("init --quiet --initial-branch=main --bare ../origin.git");
        repository
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("work").join(name)
    }

    pub fn origin(&self) -> PathBuf {
        self.folder.path().join("origin.git")
    }

    pub fn git(&self, words: &str) -> String {
        let mut git = command("git");
        git.current_dir(self.path("")).args(["-c", "user.name=test", "-c", "user.email=test@example.com"]);
        run(git.args(words.split_whitespace()), "").ok().trim().into()
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = std::fs::read_to_string(self.path(name)).unwrap();
        assert!(text.contains(old), "{name} has no {old}");
        self.write(name, &text.replacen(old, new, 1));
    }

    pub fn copy(&self, from: &Path, to: &str) {
        for entry in std::fs::read_dir(from).unwrap().map(Result::unwrap) {
            let name = format!("{to}/{}", entry.file_name().display());
            match entry.path().is_dir() {
                true => self.copy(&entry.path(), &name),
                false => self.write(&name, &std::fs::read_to_string(entry.path()).unwrap()),
            }
        }
    }

    /// Commits everything, and gives the commit.
    pub fn push(&self) -> String {
        self.git("add --all");
        self.git("commit --quiet --allow-empty --message=change");
        self.git("push --quiet ../origin.git main");
        self.git("rev-parse HEAD")
    }

    /// A GitSource that fetches only when it is asked to. `rest` is more of its `spec`.
    pub fn source(&self, name: &str, rest: &str) -> String {
        own(
            "GitSource",
            name,
            &format!("repository: '{}', branch: main, interval: 1h, {rest}", self.origin().display()),
        )
    }
}
