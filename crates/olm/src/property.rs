//! What a bundle is, provides and requires, as its properties say.

use std::fmt;

use semver::Version;
use serde_json::{Value, json};

use crate::range::Range;

/// OLM's own limit.
const MAX_CONSTRAINT_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gvk {
    pub group: String,
    pub version: String,
    pub kind: String,
}

/// A test that one bundle must pass.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Requirement {
    Api(Gvk),
    Package(String, Range),
    Label(String),
    Cel(String),
    All(Vec<Requirement>),
    Any(Vec<Requirement>),
    /// None of them.
    Not(Vec<Requirement>),
    /// With its author's `failureMessage`.
    Explained(Box<Requirement>, String),
}

type Test<'a> = Box<dyn Fn(&Properties) -> bool + 'a>;

#[derive(Clone, Debug, Default)]
pub struct Properties {
    pub package: String,
    pub version: Option<Version>,
    pub provides: Vec<Gvk>,
    pub requires: Vec<Requirement>,
    pub labels: Vec<String>,
    /// It may not be chosen.
    pub is_withdrawn: bool,
    /// `{"properties": [...]}`, as a CSV's annotation has it.
    pub json: String,
}

pub(crate) fn word(value: &Value, field: &str) -> Result<String, String> {
    match &value[field] {
        Value::String(text) if !text.is_empty() => Ok(text.clone()),
        Value::String(_) | Value::Null => Err(format!("{field}: is required; add it")),
        other @ (Value::Number(_) | Value::Bool(_)) => Err(format!("{field}: {other} must be text; put it in quotes")),
        _ => Err(format!("{field}: must be text")),
    }
}

pub(crate) fn list<'a>(value: &'a Value, field: &str) -> Result<&'a [Value], String> {
    match &value[field] {
        Value::Array(items) => Ok(items),
        Value::Null => Ok(&[]),
        _ => Err(format!("{field}: must be a list")),
    }
}

impl Gvk {
    fn read(value: &Value) -> Result<Self, String> {
        let group = value["group"].as_str().unwrap_or_default().into();
        Ok(Self { group, version: word(value, "version")?, kind: word(value, "kind")? })
    }
}

impl fmt::Display for Gvk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.kind, self.version, self.group)
    }
}

impl Properties {
    /// The error starts with the field.
    pub fn read(all: &[Value]) -> Result<Self, String> {
        let mut properties = Self::default();
        for (index, property) in all.iter().enumerate() {
            let kind = word(property, "type").map_err(|why| format!("properties[{index}].{why}"))?;
            properties.add(&kind, &property["value"]).map_err(|why| format!("properties[{index}].value.{why}"))?;
        }
        // These two are nearly all of a catalog's bytes, and nothing that is installed needs them.
        let is_kept = |it: &&Value| it["type"] != "olm.bundle.object" && it["type"] != "olm.csv.metadata";
        let kept = serde_json::to_string(&Vec::from_iter(all.iter().filter(is_kept))).unwrap_or_default();
        properties.json = ["{\"properties\":", &kept, "}"].concat();
        Ok(properties)
    }

    fn add(&mut self, kind: &str, value: &Value) -> Result<(), String> {
        match kind {
            "olm.package" if self.version.is_some() => {
                return Err("packageName: a bundle has one olm.package property; remove the others".into());
            }
            "olm.package" => {
                let text = word(value, "version")?;
                let version = Version::parse(&text).map_err(|_| format!("version: {text:?} is not like 1.2.3"))?;
                (self.package, self.version) = (word(value, "packageName")?, Some(version));
            }
            "olm.gvk" => self.provides.push(Gvk::read(value)?),
            "olm.label" => self.labels.push(word(value, "label")?),
            "olm.deprecated" => self.is_withdrawn = true,
            "olm.gvk.required" => self.requires.push(Requirement::Api(Gvk::read(value)?)),
            "olm.package.required" => self.requires.push(Requirement::package(value)?),
            "olm.label.required" => self.requires.push(Requirement::Label(word(value, "label")?)),
            "olm.constraint" if value.to_string().len() > MAX_CONSTRAINT_BYTES => {
                return Err("constraints: are larger than 64 KiB; split them".into());
            }
            "olm.constraint" => self.requires.push(Requirement::constraint(value)?),
            _ => {}
        }
        Ok(())
    }
}

impl Requirement {
    fn package(value: &Value) -> Result<Self, String> {
        let range = Range::parse(&word(value, "versionRange")?).map_err(|why| format!("versionRange: {why}"))?;
        Ok(Self::Package(word(value, "packageName").or_else(|why| word(value, "name").map_err(|_| why))?, range))
    }

    fn constraint(value: &Value) -> Result<Self, String> {
        let forms = ["gvk", "package", "cel", "all", "any", "not"];
        let [form] = Vec::from_iter(forms.into_iter().filter(|form| !value[form].is_null()))[..] else {
            return Err(format!("constraint: needs exactly one of {}", forms.join(", ")));
        };
        let inner = &value[form];
        let parts = || list(inner, "constraints")?.iter().map(Self::constraint).collect::<Result<Vec<_>, _>>();
        let test = match form {
            "gvk" => Gvk::read(inner).map(Self::Api),
            "package" => Self::package(inner),
            "cel" => word(inner, "rule").and_then(|rule| {
                cel::check(&rule).map_err(|why| format!("rule: {why}"))?;
                Ok(Self::Cel(rule))
            }),
            "all" => parts().map(Self::All),
            "any" => parts().map(Self::Any),
            _ => parts().map(Self::Not),
        };
        let test = test.map_err(|why| format!("{form}.{why}"))?;
        Ok(match word(value, "failureMessage") {
            Ok(message) => Self::Explained(Box::new(test), message),
            Err(_) => test,
        })
    }

    /// The test, ready to be put to many bundles.
    pub fn test(&self) -> Test<'_> {
        fn each(parts: &[Requirement]) -> Vec<Test<'_>> {
            parts.iter().map(Requirement::test).collect()
        }
        match self {
            Self::Api(api) => Box::new(|other| other.provides.contains(api)),
            Self::Package(name, range) => {
                Box::new(|other| other.package == *name && other.version.as_ref().is_some_and(|it| range.holds(it)))
            }
            Self::Label(label) => Box::new(|other| other.labels.contains(label)),
            Self::Cel(rule) => {
                let holds = cel::test(rule);
                Box::new(move |other| holds(&serde_json::from_str(&other.json).unwrap_or(json!({}))["properties"]))
            }
            Self::All(parts) | Self::Any(parts) | Self::Not(parts) => {
                let tests = each(parts);
                Box::new(move |other| match self {
                    Self::All(_) => tests.iter().all(|test| test(other)),
                    _ => tests.iter().any(|test| test(other)) == matches!(self, Self::Any(_)),
                })
            }
            Self::Explained(inner, _) => inner.test(),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |parts: &[Self], by: &str| Vec::from_iter(parts.iter().map(Self::to_string)).join(by);
        match self {
            Self::Api(api) => write!(f, "the API {api}"),
            Self::Package(name, range) => write!(f, "{name} {range}"),
            Self::Label(label) => write!(f, "the label {label}"),
            Self::Cel(rule) => write!(f, "a bundle for which `{rule}` holds"),
            Self::All(parts) => write!(f, "({})", joined(parts, " and ")),
            Self::Any(parts) => write!(f, "({})", joined(parts, " or ")),
            Self::Not(parts) => write!(f, "not ({})", joined(parts, " or ")),
            Self::Explained(inner, message) => write!(f, "{inner} ({message:?})"),
        }
    }
}

/// Rules over a bundle's `properties`, with OLM's one addition to the language.
mod cel {
    use std::sync::Arc;

    use ::cel::{Context, Value};
    use semver::Version;
    use waveguide_policy::place::compile_cel;

    pub fn check(rule: &str) -> Result<(), String> {
        compile_cel(rule).map(drop)
    }

    fn semver_compare(a: Arc<String>, b: Arc<String>) -> Result<i64, ::cel::ExecutionError> {
        let read = |text: &str| {
            let text = text.trim_start_matches('v');
            let padded = ["", ".0", ".0.0"].iter().find_map(|end| Version::parse(&format!("{text}{end}")).ok());
            padded.ok_or_else(|| ::cel::ExecutionError::function_error("semver_compare", "it takes versions"))
        };
        Ok(read(&a)?.cmp_precedence(&read(&b)?) as i64)
    }

    /// A rule that fails for a bundle, as on a field that it lacks, does not hold for it.
    pub fn test(rule: &str) -> impl Fn(&serde_json::Value) -> bool + use<> {
        let (program, mut root) = (compile_cel(rule).ok(), Context::default());
        _ = root.add_function("semver_compare", semver_compare);
        move |properties| {
            let mut context = root.new_inner_scope();
            context.add_variable("properties", properties).is_ok()
                && program.as_ref().is_some_and(|program| matches!(program.execute(&context), Ok(Value::Bool(true))))
        }
    }
}
