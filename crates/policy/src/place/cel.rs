//! A Placement's `celSelector`: standard CEL with its string, list and math extensions.

use std::sync::{Arc, LazyLock};

use cel::{Context, Env, Program, Value};
use waveguide_api::resources::ManagedCluster;

/// The parser recurses, and real expressions are a line long.
const MAX_EXPRESSION_BYTES: usize = 2048;
/// Each of these multiplies the work by the length of a list.
const MAX_LOOPS: usize = 4;
/// Kubernetes' and OCM's own additions to CEL. Unrefused, they would quietly select nothing.
const UNBUILT: [&str; 9] = ["scores", "parseJSON", "semver", "isSemver", "quantity", "isQuantity", "url", "ip", "cidr"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [cel::extensions::strings, cel::extensions::lists, cel::extensions::math] {
        extension(&mut env).expect("the extensions do not clash");
    }
    Arc::new(env)
});

pub fn compile(source: &str) -> Result<Program, String> {
    let loops: usize = [".all", ".exists", ".map", ".filter"].iter().map(|name| source.matches(name).count()).sum();
    if source.len() > MAX_EXPRESSION_BYTES || loops > MAX_LOOPS {
        return Err(format!("an expression may have {MAX_EXPRESSION_BYTES} bytes and {MAX_LOOPS} loops; split it"));
    }
    let program = ENV
        .compile(source)
        .map_err(|error| format!("not valid CEL: {}", error.to_string().lines().next().unwrap_or_default()))?;
    match UNBUILT.into_iter().chain(["range"]).find(|name| program.references().has_function(name)) {
        Some(name) => Err(format!("the CEL function {name} is not supported yet")),
        None => Ok(program),
    }
}

/// Why an expression cannot be used.
pub fn cel_fault(source: &str) -> Option<String> {
    compile(source).err()
}

/// An expression that fails for a cluster, as on a label that it lacks, does not select it.
pub fn all_hold(programs: &[Program], cluster: &ManagedCluster) -> bool {
    if programs.is_empty() {
        return true;
    }
    let mut context = Context::with_env(ENV.clone());
    context.add_variable("managedCluster", cluster).is_ok()
        && programs.iter().all(|program| matches!(program.execute(&context), Ok(Value::Bool(true))))
}
