//! TALM's platform check: whether the release that an upgrade's policies ask for exists.

use waveguide_api::resources::Policy;
use waveguide_policy::operators::text;

use crate::Estate;
use crate::contents::{PLACEHOLDER, wanted};
use crate::sources::{Miss, Source, shown};

const FIELDS: [(&str, &str); 4] = [
    ("upstream", "/spec/upstream"),
    ("channel", "/spec/channel"),
    ("version", "/spec/desiredUpdate/version"),
    ("image", "/spec/desiredUpdate/image"),
];

pub enum Release {
    /// Empty if there is none, or if a template gives it.
    Image(String),
    Listed(Source, String),
}

/// With `is_lenient`, a ClusterVersion that asks for no update passes, as one that only sets the channel.
pub fn release(policies: &[&Policy], precaches: bool, is_lenient: bool) -> Result<Release, String> {
    let objects = policies.iter().flat_map(|policy| wanted(policy));
    let objects = Vec::from_iter(objects.filter(|it| it["kind"] == "ClusterVersion" && it["spec"].is_object()));
    let mut values = [""; 4];
    if objects.iter().all(|it| is_lenient && it["spec"]["desiredUpdate"].is_null()) {
        return Ok(Release::Image(String::new()));
    }
    for object in &objects {
        for ((name, pointer), known) in FIELDS.into_iter().zip(&mut values) {
            match text(object, pointer) {
                "" => {}
                PLACEHOLDER => return Err("templating cluster version fields not supported".into()),
                value if ["", value].contains(known) => *known = value,
                _ => return Err(format!("platform image defined more then once with conflicting {name} values")),
            }
        }
    }
    let [upstream, channel, version, image] = values.map(String::from);
    let deciding = if image.is_empty() { &values[..3] } else { &values[3..] };
    if deciding.contains(&"") {
        Err("policy with ClusterVersion must have upstream, channel, and version when image is not provided".into())
    } else if deciding.iter().any(|value| value.contains("{{")) {
        match precaches {
            true => Err("templatized ClusterVersion fields not supported with precaching".into()),
            false => Ok(Release::Image(String::new())),
        }
    } else if image.is_empty() {
        Ok(Release::Listed(Source::Service { upstream, channel, architecture: String::new() }, version))
    } else {
        Ok(Release::Image(image))
    }
}

/// The release's image. `None` until the graph has been fetched.
pub fn look_up(source: &Source, version: &str, estate: &Estate) -> Option<Result<String, String>> {
    let Source::Service { upstream, channel, .. } = source else { return None };
    let url = format!("{}?channel={channel}", shown(upstream));
    Some(match estate.sources.get(source)?.graph() {
        Err(Miss::Unreachable(why)) => Err(format!("unable to request update graph on url {url}: {why}")),
        Err(Miss::Refused(status)) => Err(format!("error response from update graph url {url}: {status}")),
        Err(Miss::Unreadable(why)) => Err(format!("unable to unmarshal body: {why}")),
        Ok(graph) => (version.parse().ok().and_then(|version| graph.image(&version)).map(String::from))
            .ok_or_else(|| format!("unable to find version {version} on update graph on url {url}")),
    })
}
