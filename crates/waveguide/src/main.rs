//! The `waveguide` program.

/// The hub spends much of its time building and dropping JSON.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    waveguide::main()
}
