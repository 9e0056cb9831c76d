mod evaluation;
mod placement;
mod templates;

fn parse<T: serde::de::DeserializeOwned>(text: &str) -> T {
    serde_json::from_value(waveguide_api::yaml::parse_value(text).unwrap()).unwrap()
}
