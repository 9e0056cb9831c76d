//! A node's report, as text.

use waveguide_api::resources::{NodeReport, SlotContent};

use crate::output::indented;

fn slot(content: &SlotContent) -> String {
    let version = if content.version.is_empty() { "an unknown version" } else { &content.version };
    let image = if content.image.is_empty() { String::new() } else { format!(", from the Image {}", content.image) };
    format!("{version} in the slot {}{image}", content.slot)
}

pub fn print(node: &NodeReport, with_logs: bool) {
    if !node.board.is_empty() {
        say!("Board:    {}", node.board);
    }
    say!("Running:  {}", slot(&node.running));
    say!("Spare:    {}", node.spare.as_ref().map_or("no image that is known to be whole".into(), slot));
    say!("{}", format!("Upgrade:  {} {}", node.status, node.headline()).trim_end());
    if !node.fault.is_empty() {
        say!("Health:   {}", node.fault);
    }
    node.network.iter().for_each(|it| crate::network::print(it));
    node.rejected.iter().for_each(|it| say!("Rejected: {} since {}, because {}", it.version, it.at, it.because));
    let Some(revert) = node.revert.as_ref().filter(|_| with_logs) else { return };
    say!("\nIt {}.", revert.sentence());
    for (title, text) in [("health output", &revert.health_output), ("log", &revert.boot_log)] {
        if !text.is_empty() {
            say!("\nThe failed boot's {title}:");
            indented(text, 2);
        }
    }
}
