//! What is wrong with some documents.

use anyhow::{Result, ensure};
use waveguide_api::validate::{Problems, Severity};
use waveguide_gitops::{Source, admit};

const MAX_SHOWN: usize = 100;

/// Notes each problem with its place, and counts the errors.
#[derive(Default)]
pub struct Findings {
    /// Whether a warning counts as an error.
    pub strict: bool,
    /// Whether the files are for an OCM hub.
    pub is_for_ocm: bool,
    errors: usize,
    warnings: usize,
}

impl Findings {
    pub fn add(&mut self, source: &Source, problems: &Problems) {
        let what = Some(source.title()).filter(|title| !title.is_empty()).map(|title| title + ": ").unwrap_or_default();
        for problem in &problems.0 {
            let (word, count) = match problem.severity {
                Severity::Warning if !self.strict => ("warning", &mut self.warnings),
                _ => ("error", &mut self.errors),
            };
            *count += 1;
            if *count <= MAX_SHOWN {
                note!("{word}: {}: {what}{problem}", source.place(&problem.path));
            }
        }
    }

    pub fn excuse(&self, problems: &mut Problems) {
        if self.is_for_ocm {
            problems.excuse_for_ocm();
        }
    }

    pub fn error(&mut self, source: &Source, path: &str, message: impl Into<String>) {
        let mut problems = Problems::default();
        problems.error(path, message);
        self.add(source, &problems);
    }

    /// Checks documents for a hub, and lists those that it skips.
    pub fn admit<'a>(&mut self, sources: &'a [Source], terms: &admit::Terms) -> admit::Admitted<'a> {
        let admitted = admit::all_with(sources, terms, |problems| self.excuse(problems));
        admitted.problems.iter().for_each(|(source, problems)| self.add(source, problems));
        admitted.skipped.iter().for_each(|source| {
            note!("skipped: {}: {}: Waveguide installs no clusters", source.place(""), source.title())
        });
        admitted
    }

    /// `outcome` says what the errors prevented.
    pub fn conclude(&self, outcome: &str) -> Result<()> {
        ensure!(
            self.errors == 0,
            "{} {}; {outcome}",
            self.errors,
            if self.errors == 1 { "problem" } else { "problems" }
        );
        Ok(())
    }
}
