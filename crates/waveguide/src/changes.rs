//! Prints what enforcing a template would do to each object.

use waveguide_api::resources::{Policy, TemplateReport};
use waveguide_client::changes::entries;

use crate::output::indented;

pub fn print(template: &TemplateReport, policy: Option<&Policy>, spaces: usize) {
    for entry in entries(template, policy) {
        entry.sentences.iter().for_each(|sentence| indented(sentence, spaces));
        indented(&entry.detail, spaces + 2);
    }
}
