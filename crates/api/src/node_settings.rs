//! The file that sets up a node's agent. It is part of the node's image, and never reaches the hub.

use crate::time::Span;

shapes! {
    #[schemars(extend("required" = ["slots", "reboot"]))]
    pub struct NodeSettings {
        /// Exactly one back end.
        pub slots: SlotSettings,
        /// A shell command, like the other three.
        pub reboot: String,
        /// It passes by exiting with 0.
        pub health: String,
        /// It prints this boot's log.
        pub log: String,
        /// Its content changes with each reboot.
        pub boot_id_file: String,
        /// It states the running image's version.
        pub version_file: String,
        /// The hardware.
        pub board: String,
        /// Or a file that states it.
        pub board_file: String,
        /// Minisign public keys, or files that hold one.
        pub keys: Vec<String>,
        /// Takes images that have no signature.
        pub allow_unsigned: bool,
        /// No rollout may allow a downgrade or a wrong board.
        pub refuse_overrides: bool,
        /// How long a new image has to be confirmed.
        pub trial: Option<Span>,
        /// Between runs of the health command, outside a trial.
        pub health_interval: Option<Span>,
        /// How long the slot may take to write.
        pub flash_timeout: Option<Span>,
        /// How long the reboot may take to begin.
        pub reboot_timeout: Option<Span>,
        /// What a download leaves free, such as 16MiB.
        pub reserve: String,
        /// For other nodes to connect to. 0 takes any.
        pub torrent_port: u16,
        /// Without this, the agent keeps no config.
        pub config: Option<ConfigSettings>,
        /// Without this, the agent never touches the node's network.
        pub network: Option<NetworkSettings>,
    }

    pub struct NetworkSettings {
        /// By an interface's name in the config, its name on this machine.
        pub interfaces: crate::Labels,
        /// For the daemons' files and sockets.
        pub run_dir: String,
        /// The program.
        pub bird: String,
        /// Likewise.
        pub radvd: String,
        /// The TCP port on which a PoP hears of CPE prefixes.
        pub port: Option<u16>,
        /// The kernel's routing table that BIRD has to itself.
        pub table: Option<u32>,
        /// How long traffic gets to leave a PoP before its reboot.
        pub drain: Option<Span>,
        /// How many addresses and prefixes the relay keeps for each interface.
        pub max_leases: Option<u32>,
    }

    #[schemars(extend("required" = ["file"]))]
    pub struct ConfigSettings {
        /// The node's config, as JSON.
        pub file: String,
        /// By action, a shell command.
        pub actions: crate::Labels,
        /// The folder with the image's own `base_versions` and `config_metadata.json`.
        pub bases: String,
        /// The firmware's version.
        pub firmware: String,
        /// Or a file that states it.
        pub firmware_file: String,
        /// How long a new config has to be confirmed. The default is that for an image.
        pub trial: Option<Span>,
        /// How long it must have been in effect before that.
        pub settle: Option<Span>,
        /// How long each command may take.
        pub action_timeout: Option<Span>,
    }

    pub struct SlotSettings {
        /// RAUC knows the slots.
        pub rauc: bool,
        /// The folder that holds `a`, `b` and the link `current`.
        pub folders: String,
        /// The user's own.
        pub commands: Option<SlotCommands>,
    }

    #[schemars(extend("required" = ["names", "booted", "flash", "try", "keep"]))]
    pub struct SlotCommands {
        /// Of the two slots.
        pub names: Vec<String>,
        /// Prints the running slot's name.
        pub booted: String,
        /// Writes the image to the slot.
        pub flash: String,
        /// Makes the next boot use the slot.
        pub r#try: String,
        /// Makes every boot use the slot.
        pub keep: String,
    }
}
