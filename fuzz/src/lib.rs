//! What each target does with its input. A panic, an overflow, a hang or runaway memory is a finding.

mod api;
mod files;
#[allow(dead_code, reason = "the command uses the rest")]
#[path = "../../crates/waveguide/src/import/mod.rs"]
mod import;
mod texts;

/// Each has a folder of that name in `seeds`.
pub fn target(name: &str) -> Option<fn(&[u8])> {
    Some(match name {
        "yaml" => texts::yaml,
        "words" => texts::words,
        "objects" => texts::objects,
        "templates" => texts::templates,
        "layers" => texts::layers,
        "topologies" => texts::topologies,
        "messages" => texts::messages,
        "requests" => api::request,
        "kustomize" => files::kustomization,
        "catalogs" => files::catalog,
        "images" => files::image,
        "archives" => files::archive,
        "node" => files::node,
        "dhcp" => waveguide_agent::node::fuzz::datagram,
        _ => return None,
    })
}
