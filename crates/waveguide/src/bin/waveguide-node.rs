//! Only the commands that are run on a node, for machines with little memory or flash.

fn main() -> std::process::ExitCode {
    waveguide::node_main()
}
